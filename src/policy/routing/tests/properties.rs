use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

const BALANCERS: &[&str] =
    &["weighted_random", "round_robin", "ring_hash", "maglev", "hash", "l5cst"];

fn weighted(weights: &[u32]) -> Vec<Instance> {
    let one = |(port, weight): (u16, &u32)| Instance {
        port,
        weight: *weight,
        ..instance(&format!("i{port}-"))
    };
    (0..).zip(weights).map(one).collect()
}

fn with_small_tables(instances: Vec<Instance>) -> Scene {
    let mut scene = Scene::new(instances);
    (scene.options.maglev_slots, scene.options.ring_points) = (1009, 100);
    scene
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_shares_follow_weights(weights in vec(1..1000u32, 1..8)) {
        let share = Scene::new(weighted(&weights)).share("", "i0-");
        let expected = f64::from(weights[0]) / f64::from(weights.iter().sum::<u32>());
        prop_assert!((share - expected).abs() < 0.03, "{share} for {expected}");
    }

    #[test]
    fn a_round_gives_each_its_weight(weights in vec(1..30u32, 1..8)) {
        let (scene, request) = (Scene::new(weighted(&weights)), request("lb=round_robin"));
        let round: Vec<_> = (0..weights.iter().sum()).flat_map(|_: u32| scene.pick(&request, 0)).collect();
        for (n, weight) in weights.iter().enumerate() {
            prop_assert_eq!(round.iter().filter(|id| **id == format!("i{n}-")).count(), *weight as usize);
        }
    }

    #[test]
    fn few_keys_move_when_one_instance_leaves(count in 4..12usize, gone in 0..4usize) {
        let mut instances = weighted(&vec![100; count]);
        let before = with_small_tables(instances.clone());
        let gone = instances.remove(gone).id;
        let after = with_small_tables(instances);
        for (lb, allowed) in [("ring_hash", 0), ("l5cst", 0), ("maglev", 20)] {
            let moved = (0..200).filter(|key| {
                let text = format!("lb={lb} key={key}");
                let owner = before.pick(&request(&text), 0);
                owner[0] != gone && owner != after.pick(&request(&text), 0)
            });
            prop_assert!(moved.count() <= allowed, "{lb}");
        }
    }

    #[test]
    fn picks_and_backups_are_distinct_and_never_isolated(
        states in vec((any::<bool>(), any::<bool>(), select(&[0, 50, 100][..])), 1..10),
    ) {
        let mut instances = weighted(&Vec::from_iter(states.iter().map(|state| state.2)));
        for (instance, state) in instances.iter_mut().zip(&states) {
            (instance.healthy, instance.isolated) = (state.0, state.1);
        }
        let scene = with_small_tables(instances);
        let usable = scene.reach("").split_whitespace().count();
        for (lb, seed) in BALANCERS.iter().flat_map(|lb| (0..20).map(move |seed| (lb, seed))) {
            let text = format!("lb={lb} key={seed}");
            let ids = scene.pick(&Request { backups: 3, ..request(&text) }, seed);
            prop_assert_eq!([ids.len(), BTreeSet::from_iter(&ids).len()], [usable.min(4); 2]);
            for id in ids {
                let instance = scene.pool.list().by_id(&id).unwrap();
                prop_assert!(!instance.isolated && instance.weight > 0);
            }
        }
    }
}
