//! What polaris-go answered, replayed through its own settings file.

use std::collections::BTreeMap;

use super::*;
use crate::{
    Engine, ErrorCode, Request,
    api::describe::{NothingElse, from_object},
    testing::{engine_on, file},
};

async fn replay(topic: &str) {
    let path = format!("{}/tests/fixtures/answers/{topic}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let mut differences = Vec::new();
    for line in std::fs::read_to_string(path).unwrap().lines() {
        let scenario: Value = serde_json::from_str(line).unwrap();
        let server = Scripted::new();
        for response in scenario["responses"].as_array().unwrap() {
            server.answer(response.clone());
        }
        server.know_all_rule_types();
        let yaml = file(&scenario["sdk_config"].to_string());
        let engine =
            engine_on(server.transport(), &format!("sdk_config = {:?}", yaml.path())).await;
        for case in scenario["cases"].as_array().unwrap() {
            let ours = answer(&engine, case).await;
            if ours != case["expect"] {
                differences.push(format!("{}: {case}\n  we gave {ours}", scenario["name"]));
            }
        }
        engine.shutdown().await;
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// Our answer, in the form of the case's `expect`.
async fn answer(engine: &Engine, case: &Value) -> Value {
    let service =
        ServiceKey::new(case["namespace"].as_str().unwrap(), case["service"].as_str().unwrap());
    let mut request = Request::default();
    from_object::<NothingElse>(case["request"].clone(), &mut request).unwrap();
    let expect = &case["expect"];

    let pick = match engine.pick(&service, &request).await {
        Ok(pick) => pick,
        Err(error) => {
            let listed = engine.instances(&service, &request).await.unwrap().instances;
            assert!(error.code() == ErrorCode::NoInstance && listed.is_empty(), "{error}");
            return json!({"error": "no_instance"});
        }
    };
    if let Some(keys) = expect["picks"].as_object() {
        let mut picks = BTreeMap::new();
        for key in keys.keys() {
            request.key = Some(key.into());
            picks.insert(key, engine.pick(&service, &request).await.unwrap().instance.id.clone());
        }
        json!({"picks": picks})
    } else if expect["pick"].is_string() {
        let backups = pick.backups.iter().flatten().map(|backup| &backup.id);
        json!({"pick": pick.instance.id, "backups": Vec::from_iter(backups)})
    } else if expect["shares"].is_object() {
        let expected = serde_json::from_value(expect["shares"].clone()).unwrap();
        let differing = differing_shares(engine, &service, &request, &expected).await;
        differing.map_or(expect.clone(), |shares| json!({"shares": shares}))
    } else {
        let list = json!(engine.instances(&service, &request).await.unwrap());
        for _ in 0..20 {
            assert_eq!(json!(engine.instances(&service, &request).await.unwrap()), list);
        }
        json!({"instances": ids(&list)})
    }
}

type Shares = BTreeMap<String, f64>;

/// Picks until the shares are well within the allowance of 0.03, or until chance cannot be to blame.
async fn differing_shares(
    engine: &Engine,
    service: &ServiceKey,
    request: &Request<'_>,
    expected: &Shares,
) -> Option<Shares> {
    let mut counts: Shares = expected.keys().map(|id| (id.clone(), 0.0)).collect();
    for total in (500..=50_000).step_by(500) {
        for _ in 0..500 {
            let pick = engine.pick(service, request).await.unwrap();
            *counts.entry(pick.instance.id.clone()).or_default() += 1.0;
        }
        let near = |(id, count): (&String, &f64)| {
            expected.get(id).is_some_and(|share| (count / f64::from(total) - share).abs() < 0.02)
        };
        if counts.iter().all(near) {
            return None;
        }
    }
    Some(counts.into_iter().map(|(id, count)| (id, count / 50_000.0)).collect())
}

macro_rules! replays {
    ($($topic:ident),*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $topic() {
            replay(stringify!($topic)).await;
        }
    )*};
}

replays!(rule, nearby, metadata, set, canary, lane, health, chain, ring_hash, maglev, hash, l5cst);
