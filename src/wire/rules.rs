//! From Discover replies to rule documents.

use prost::Name;
use serde_json::Value;

use super::{DiscoverType, to_json, v1};
use crate::model::RuleKind;

/// The Discover type that asks for rules of `kind`.
pub(crate) fn discover_type(kind: RuleKind) -> DiscoverType {
    match kind {
        RuleKind::Routing => DiscoverType::Routing,
        RuleKind::RateLimit => DiscoverType::RateLimit,
        RuleKind::CircuitBreaker => DiscoverType::CircuitBreaker,
        RuleKind::FaultDetector => DiscoverType::FaultDetector,
        RuleKind::Lanes => DiscoverType::Lane,
        RuleKind::Nearby => DiscoverType::NearbyRouteRule,
        RuleKind::Lossless => DiscoverType::Lossless,
        RuleKind::BlockAllowLists => DiscoverType::BlockAllowRule,
    }
}

/// The document that [`RuleKind`] describes: `null` when the reply holds no rules.
///
/// The revision and times of the whole change without its content, so they are left out; each
/// rule keeps its own. Service tokens are secrets, and are left out too.
pub(crate) fn rule_document(kind: RuleKind, reply: &v1::DiscoverResponse) -> Value {
    let document = match kind {
        RuleKind::Routing => reply.routing.clone().and_then(routing),
        RuleKind::RateLimit => reply.rate_limit.clone().and_then(rate_limit),
        RuleKind::CircuitBreaker => reply.circuit_breaker.clone().and_then(circuit_breaker),
        RuleKind::FaultDetector => reply.fault_detector.clone().and_then(fault_detector),
        RuleKind::Lanes => list(&reply.lanes),
        RuleKind::Nearby => list(&reply.nearby_route_rules),
        RuleKind::Lossless => {
            list(&reply.lossless_rule_list).or_else(|| list(reply.lossless.as_slice()))
        }
        RuleKind::BlockAllowLists => list(&reply.block_allow_list_rule),
    };
    document.unwrap_or_default()
}

fn routing(all: v1::Routing) -> Option<Value> {
    let all = v1::Routing { revision: None, ctime: None, mtime: None, service_token: None, ..all };
    let empty = all.inbounds.is_empty() && all.outbounds.is_empty() && all.rules.is_empty();
    (!empty).then(|| to_json(&all))
}

fn rate_limit(mut all: v1::RateLimit) -> Option<Value> {
    all.revision = None;
    for rule in &mut all.rules {
        rule.service_token = None;
    }
    (!all.rules.is_empty()).then(|| to_json(&all))
}

fn circuit_breaker(all: v1::CircuitBreaker) -> Option<Value> {
    let all = v1::CircuitBreaker { revision: None, ctime: None, mtime: None, ..all };
    (!all.rules.is_empty()).then(|| to_json(&all))
}

fn fault_detector(mut all: v1::FaultDetector) -> Option<Value> {
    all.revision.clear();
    (!all.rules.is_empty()).then(|| to_json(&all))
}

fn list<M: Name>(rules: &[M]) -> Option<Value> {
    (!rules.is_empty()).then(|| rules.iter().map(to_json).collect())
}
