//! What polaris-go answered to the same rules and calls.

use std::collections::VecDeque;

use super::*;
use crate::{model::lenient::parse_duration, policy::admission::Lists, wire};

fn scenarios(lines: &str) -> impl Iterator<Item = Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

/// The scenario's rules, by the way that a registry's answer takes.
fn rules<T: Compile>(scenario: &Value, enabled: &Value) -> T {
    let served = scenario["responses"].get(0).filter(|_| *enabled != false);
    served.map_or_else(T::default, |response| {
        let response = wire::from_json(response.clone()).unwrap();
        T::compile(&wire::rule_document(T::KIND, &response), &mut Vec::new())
    })
}

fn request(step: &Value) -> Request<'_> {
    let fields = &step["request"];
    let text = |name: &str| fields[name].as_str().map(Into::into);
    let pairs = |name: &str| {
        let mut pairs = crate::model::Pairs::default();
        for (key, value) in fields[name].as_object().into_iter().flatten() {
            pairs.insert(key, value.as_str().unwrap());
        }
        pairs
    };
    Request {
        caller_namespace: text("caller_namespace"),
        caller_service: text("caller_service"),
        caller_ip: text("caller_ip"),
        method: text("method"),
        path: text("path"),
        labels: pairs("labels"),
        headers: pairs("headers"),
        query: pairs("query"),
        ..Request::default()
    }
}

#[test]
fn quota() {
    for scenario in scenarios(include_str!("../../../../tests/fixtures/answers/quota.jsonl")) {
        let settings = &scenario["sdk_config"]["provider"]["rateLimit"];
        let longest_wait = settings["plugin"]["unirate"]["maxQueuingTime"].as_str().unwrap_or("1s");
        let checker = Checker {
            limits: rules(&scenario, &settings["enable"]),
            counters: Counters::new(100, parse_duration(longest_wait).unwrap()),
        };
        let (mut millis, mut held) = (0, VecDeque::new());
        for step in scenario["steps"].as_array().unwrap() {
            let times = step["times"].as_u64().unwrap_or_default() as usize;
            match step["do"].as_str().unwrap() {
                "sleep" => millis += step["ms"].as_u64().unwrap(),
                "release" => drop(held.drain(..times)),
                _ => {
                    let outcomes = (0..times).map(|_| checker.check(&request(step), 1, millis));
                    let grants: Vec<_> = outcomes.filter(|each| each.refusal.is_none()).collect();
                    assert_eq!(
                        step["expect"]["allowed"],
                        grants.len(),
                        "{}: {step}",
                        scenario["name"]
                    );
                    held.extend(grants);
                }
            }
            checker.counters.sweep(at(millis));
        }
    }
}

#[test]
fn authorize() {
    for scenario in scenarios(include_str!("../../../../tests/fixtures/answers/authorize.jsonl")) {
        let lists: Lists = rules(&scenario, &scenario["sdk_config"]["provider"]["auth"]["enable"]);
        for step in scenario["steps"].as_array().unwrap() {
            let (allowed, _) = lists.admit(&request(step), |_| None);
            assert_eq!(step["expect"]["allowed"], allowed, "{}: {step}", scenario["name"]);
        }
    }
}
