use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::model::Instance;

fn compile(rules: Value) -> Lossless {
    Lossless::compile(&rules, &mut Vec::new())
}

/// Instances of weight 100 and of these ages, all with `app=a` and `tier=b`.
fn weights(rules: Value, ages: &[i64]) -> Option<Vec<u32>> {
    let metadata: Metadata = [("app", "a"), ("tier", "b")].into_iter().collect();
    let aged = |age: &i64| Instance {
        weight: 100,
        created: Some(-age),
        metadata: metadata.clone(),
        ..Instance::default()
    };
    let all: Vec<_> = ages.iter().map(aged).map(Arc::new).collect();
    compile(rules).warm_weights(all.iter(), &all, 0)
}

fn warm_up(metadata: Value, mut warmup: Value) -> Value {
    (warmup["enable"], warmup["intervalSecond"]) = (json!(true), json!(100));
    json!({"metadata": metadata, "losslessOnline": {"warmup": warmup}})
}

#[test]
fn the_first_rule_gives_the_delay() {
    let delay =
        |spec| compile(json!([{"losslessOnline": {"delayRegister": spec}}, {}])).delay().cloned();
    assert_eq!(delay(json!({"intervalSecond": 3})), None);
    let by_time = delay(json!({"enable": true, "intervalSecond": 3}));
    assert_eq!(by_time, Some(Delay::Time(Duration::from_secs(3))));
    assert_eq!(
        delay(
            json!({"enable": true, "strategy": "DELAY_BY_HEALTH_CHECK", "healthCheckPath": "up"})
        ),
        Some(Delay::HealthCheck {
            method: "GET".into(),
            path: "/up".into(),
            interval: CHECK_INTERVAL
        })
    );
}

#[test]
fn weights_climb_along_the_curve() {
    let rules = || json!([warm_up(json!({}), json!({}))]);
    assert_eq!(
        weights(rules(), &[-8 * 3600, -1, 0, 1, 50, 100]),
        Some(vec![100, 0, 0, 1, 25, 100])
    );
    assert_eq!(weights(rules(), &[100, 500]), None);
    assert_eq!(weights(rules(), &[0, 0]), None);
}

#[test]
fn of_several_matching_rules_the_first_counts() {
    let rule = |metadata, curvature: u32| warm_up(metadata, json!({"curvature": curvature}));
    let rules = [(json!({"app": "z"}), 4), (json!({"tier": "b"}), 1), (json!({"app": "a"}), 3)];
    assert_eq!(weights(json!(rules.map(|(pair, n)| rule(pair, n))), &[50]), Some(vec![50]));
}

#[test]
fn overload_protection_leaves_the_weights_alone() {
    let protected = |metadata| {
        json!([warm_up(
            metadata,
            json!({"enableOverloadProtection": true, "overloadProtectionThreshold": 50})
        )])
    };
    assert_eq!(weights(protected(json!({})), &[50, 500, 500]), Some(vec![25, 100, 100]));
    assert_eq!(weights(protected(json!({})), &[50, 500]), None);
    assert_eq!(weights(protected(json!({"app": "a"})), &[50, 500]), Some(vec![25, 100]));
    assert_eq!(weights(protected(json!({"app": "a"})), &[50, 50, 500]), None);
}
