mod global;
mod local;
mod recorded;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{counters::Outcome, *};
use crate::model::Request;

/// The start of an hour.
const START: Duration = Duration::from_secs(500_000 * 3600);

fn at(millis: u64) -> Duration {
    START + Duration::from_millis(millis)
}

fn compile(rules: Value) -> (RateLimits, Vec<Skipped>) {
    let mut skipped = Vec::new();
    (RateLimits::compile(&json!({"rules": rules}), &mut skipped), skipped)
}

/// A rule of `amount` a second, with the fields of `more`.
fn rule(id: &str, amount: u32, more: Value) -> Value {
    let mut rule = json!({
        "id": id, "namespace": "default", "service": "orders", "type": "LOCAL",
        "amounts": [{"maxAmount": amount, "validDuration": "1s"}],
    });
    rule.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    rule
}

fn each_user() -> Value {
    json!([{"type": "HEADER", "key": "x-user", "value": {"type": "REGEX", "value": ".+"}}])
}

fn user(name: &str) -> Request<'_> {
    let mut request = Request::default();
    request.headers.insert("x-user", name);
    request
}

struct Checker {
    limits: RateLimits,
    counters: Counters,
}

impl Checker {
    fn new(rules: Value) -> Self {
        let (limits, skipped) = compile(rules);
        assert_eq!(skipped, []);
        Self { limits, counters: Counters::new(3, Duration::from_secs(1)) }
    }

    fn check(&self, request: &Request, tokens: u32, millis: u64) -> Outcome {
        self.counters.check(&self.limits, request, tokens, at(millis), |_, _| {})
    }

    /// How many of `times` calls pass.
    fn grants(&self, request: &Request, times: usize, millis: u64) -> usize {
        (0..times).filter(|_| self.check(request, 1, millis).refusal.is_none()).count()
    }

    /// Makes a call, and gives the counters that it asks to have reported.
    fn reports(&self, request: &Request, millis: u64) -> Vec<Arc<SharedCounter>> {
        let mut all = Vec::new();
        let keep = |counter: &Arc<SharedCounter>, _| all.push(counter.clone());
        self.counters.check(&self.limits, request, 1, at(millis), keep);
        all
    }
}
