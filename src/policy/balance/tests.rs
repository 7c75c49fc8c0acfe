use super::*;

const SIZES: Sizes = Sizes { ring_points: 10, maglev_slots: 7 };

fn list(name: &str, weights: &[u32]) -> Vec<Arc<Instance>> {
    let one = |(n, weight): (usize, &u32)| {
        Arc::new(Instance { id: format!("{name}-{n}"), weight: *weight, ..Instance::default() })
    };
    weights.iter().enumerate().map(one).collect()
}

fn turns(table: &Table, count: usize) -> Vec<usize> {
    (0..count).map(|_| table.choose("", &mut rand::rng()).unwrap()).collect()
}

#[test]
fn a_cursor_outlives_its_table_and_other_lists_do_not_move_it() {
    let cursors = Cursors::default();
    let turn = |name| {
        turns(&Table::new(Balancer::RoundRobin, &list(name, &[5; 4]), SIZES, &cursors), 1)[0]
    };
    let first = turn("a");
    for step in 1..9 {
        turn("b");
        assert_eq!(turn("a"), (first + step) % 4);
    }
}

#[test]
fn unused_cursors_are_forgotten() {
    let cursors = Cursors::default();
    for n in 0..10_000 {
        cursors.of(&list(&n.to_string(), &[1]));
    }
    assert!(cursors.len() <= 4096);
}

#[test]
fn round_robin_interleaves_unequal_weights() {
    let table =
        Table::new(Balancer::RoundRobin, &list("a", &[100, 100, 101]), SIZES, &Cursors::default());
    assert!(turns(&table, 602).chunk_by(|a, b| a == b).all(|run| run.len() <= 2));
}

#[test]
fn maglev_passes_over_weight_zero() {
    let table = Maglev::new(&list("a", &[0, 1]), 7);
    assert!((0..7).all(|hash| table.index(hash) == Some(1)));
    assert_eq!(Maglev::new(&list("a", &[0]), 7).index(0), None);
}
