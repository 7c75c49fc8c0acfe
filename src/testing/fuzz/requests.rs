//! Queries, bodies, manifests and a proxy's headers.

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::{fuzz, mutate, runtime};
use crate::{policy::admission::forwarded, testing::TestAgent};

const DEMO: &str = include_str!("../../../config/demo.yaml");
const NOT_IN_A_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'#');

/// Each call gets an answer or a problem with its cause, and the agent goes on serving.
fn fuzz_api(cases: u32, method: &str, calls: impl Strategy<Value = (String, String)>) {
    let runtime = runtime(false);
    let agent = runtime.block_on(TestAgent::seeded(DEMO, "cache.timeout = '60s'"));
    fuzz(cases, calls, |(target, body)| {
        let target = utf8_percent_encode(&target, NOT_IN_A_URI).to_string();
        let reply = runtime.block_on(agent.call(method, &target, body));
        let is_problem = reply.json["detail"].as_str().is_some_and(|detail| !detail.is_empty())
            && (reply.status < 500 || reply.json["code"] == "no_instance");
        assert!(reply.status < 400 || is_problem || reply.json["allowed"] == false, "{reply:?}");
    });
    assert_eq!(runtime.block_on(agent.get("/v1/services/shop/orders/pick")).status, 200);
}

#[test]
fn paths_and_queries() {
    let targets = mutate::text(&[
        "shop/orders/pick?header.x-beta=1&label.a=b&meta.env=prod&explain=true&format=text",
        "shop/orders/pick?lb=l5cst&key=ada&backups=2&timeout=30s&degraded=reject",
        "shop/orders/instances?caller_service=web&caller_ip=127.0.0.1&lane=a/b&canary=1&path=/pay",
        "shop/orders/rules",
    ]);
    fuzz_api(300, "GET", targets.prop_map(|it| (format!("/v1/services/{it}"), String::new())));
}

#[test]
fn bodies() {
    let instance =
        json!({"host": "127.0.0.1", "port": 1, "weight": 5, "metadata": {"env": "beta"}});
    let instances = json!([instance, {"host": "127.0.0.1", "port": 2, "healthy": false}]);
    let samples = [
        ("services/shop/orders/quota", json!({"path": "/pay", "tokens": 1, "labels": {"a": 1}})),
        ("services/shop/orders/authorize", json!({"caller_ip": "127.0.0.1", "query": []})),
        (
            "services/shop/orders/results",
            json!([{"address": "127.0.0.1:1", "code": 1, "delay_ms": 1}]),
        ),
        ("route", json!({"service": "orders", "instances": instances, "headers": {"x-beta": "1"}})),
        ("balance", json!({"instances": instances, "lb": "hash", "key": "ada", "backups": 1})),
        ("balance", json!({"instances": instances, "lb": "round_robin"})),
    ];
    let call = |((path, body), edits): ((&str, Value), mutate::Edits)| {
        (format!("/v1/{path}"), edits.apply(&body, |_| true).to_string())
    };
    fuzz_api(300, "POST", (select(samples.to_vec()), mutate::edits()).prop_map(call));
}

#[test]
fn manifests() {
    let body = |text| serde_json::from_str::<Value>(text).unwrap();
    macro_rules! console {
        ($name:literal) => {
            body(include_str!(concat!("../../../tests/fixtures/console/", $name, ".json")))
        };
    }
    let documents = mutate::json(vec![
        serde_saphyr::from_str(DEMO).unwrap(),
        json!({"routing": console!("routing"), "rate_limits": console!("rate-limit")}),
        json!({"circuit_breakers": console!("circuit-breaker")}),
        json!({"fault_detectors": console!("fault-detect"), "lanes": console!("lane-group")}),
    ]);
    let manifests = prop_oneof![mutate::text(&[DEMO]), documents.prop_map(|it| it.to_string())];
    fuzz_api(200, "POST", manifests.prop_map(|it| ("/v1/registry/apply?dry_run=1".into(), it)));
}

#[test]
fn a_forwarded_path_is_absolute_and_resolved() {
    let targets = mutate::text(&["/a/b/../c/%2e%2e/pay?x=1#top", "http://shop//a/./%2Fpay/"]);
    fuzz(1000, targets, |target| {
        let Ok(target) = HeaderValue::from_bytes(target.as_bytes()) else { return };
        let headers = HeaderMap::from_iter([(HeaderName::from_static("x-original-uri"), target)]);
        let path = forwarded(&headers, [].into_iter()).unwrap().path.unwrap();
        assert!(path.starts_with('/') && !path.contains("//"), "{path}");
        assert!(path.split('/').all(|segment| !matches!(segment, "." | "..")), "{path}");
    });
}
