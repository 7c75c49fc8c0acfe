//! Whatever a registry may send: rules and instances with odd values, and then calls that use them.

use std::time::Duration;

use proptest::{prelude::*, sample::Index};
use serde_json::Value;

use super::{fuzz, mutate, runtime, scenarios};
use crate::{
    CallResult, Engine, ErrorCode, Request, ServiceKey,
    model::RuleKind,
    policy::{Compile, breaker::Detectors},
    testing::{engine_on, file, scripted::Scripted},
    wire::{self, v1::DiscoverResponse},
};

fn responses(scenario: &Value) -> impl Iterator<Item = &Value> {
    scenario["responses"].as_array().unwrap().iter()
}

fn is_detector(response: &Value) -> bool {
    response["type"] == "FAULT_DETECTOR"
}

#[test]
fn no_rule_stops_the_engine() {
    let mut scenarios = scenarios();
    scenarios.retain(|it| responses(it).count() > 1 || it["steps"].is_array());
    // A detector would probe whatever host an edit has left.
    scenarios.retain(|it| responses(it).count() > 0 && !responses(it).any(is_detector));
    let runtime = runtime(true);
    fuzz(150, (any::<Index>(), mutate::edits()), |(which, edits)| {
        let (scenario, server) = (which.get(&scenarios), Scripted::new());
        runtime.block_on(async {
            server.know_all_rule_types();
            for response in responses(scenario) {
                let can_be_sent = |edited: &Value| {
                    ["code", "type", "service"].iter().all(|key| edited[key] == response[key])
                        && wire::from_json::<DiscoverResponse>(edited.clone()).is_ok()
                };
                server.answer(edits.apply(response, can_be_sent));
            }
            let yaml = file(&scenario["sdk_config"].to_string());
            let toml = format!("sdk_config = {:?}", yaml.path());
            let engine = engine_on(server.transport(), &toml).await;
            let cases = scenario["cases"].as_array().or(scenario["steps"].as_array()).unwrap();
            for case in cases.iter().filter(|case| case["service"].is_string()).take(8) {
                call_everything(&engine, case).await;
            }
            engine.shutdown().await;
        });
    });
}

async fn call_everything(engine: &Engine, case: &Value) {
    let text = |value: &Value| value.as_str().map(|text| text.to_owned().into());
    let service =
        ServiceKey::new(case["namespace"].as_str().unwrap(), case["service"].as_str().unwrap());
    let given = if case["result"].is_object() { &case["result"] } else { &case["request"] };
    let mut request = Request {
        caller_namespace: text(&given["caller_namespace"]),
        caller_service: text(&given["caller_service"]),
        method: text(&given["method"]),
        path: text(&given["path"]),
        lane: text(&given["lane"]),
        explain: true,
        ..Request::default()
    };
    for (name, pairs) in [("labels", &mut request.labels), ("headers", &mut request.headers)] {
        for (key, value) in given[name].as_object().into_iter().flatten() {
            pairs.insert(key.clone(), text(value).unwrap_or_default());
        }
    }
    let failure = CallResult {
        request: request.clone(),
        instance_id: given["instance_id"].as_str().map(String::from),
        address: None,
        success: false,
        code: Some("500".into()),
        delay: Duration::from_secs(1),
    };
    engine.report(&service, &vec![failure; 20]).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    engine.check_breaker(&service, &request).await.unwrap();
    engine.authorize(&service, &request).await.unwrap();
    assert!(!engine.quota(&service, &request, 2).await.unwrap().freshness.stale);
    if let Err(error) = engine.pick(&service, &request).await {
        let usual = [ErrorCode::NoInstance, ErrorCode::ServiceNotFound, ErrorCode::CircuitOpen];
        assert!(usual.contains(&error.code()), "{error}");
    }
}

#[test]
fn a_detector_is_compiled_or_skipped_with_a_reason() {
    let reply = include_str!("../../../tests/fixtures/console/fault-detect.reply.json");
    let reply = wire::from_json(serde_json::from_str(reply).unwrap()).unwrap();
    let document = wire::rule_document(RuleKind::FaultDetector, &reply);
    assert!(document["rules"].is_array());
    fuzz(500, mutate::json(vec![document]), |document| {
        let mut skipped = Vec::new();
        Detectors::compile(&document, &mut skipped);
        assert!(skipped.iter().all(|it| !it.rule.is_empty() && !it.reason.is_empty()));
    });
}
