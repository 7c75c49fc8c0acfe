//! The routing keys of a `polaris.yaml`.

use serde_json::{Map, Value, json};

use super::{Import, text};
use crate::model::{Balancer, Error};

const ROUTER: &str = "consumer.serviceRouter";
const NEARBY: &str = "consumer.serviceRouter.plugin.nearbyBasedRouter";
const BALANCER: &str = "consumer.loadbalancer";

/// The two filters are no routers here: one of them always ends the chain.
const ROUTERS: [(&str, &str); 8] = [
    ("laneRouter", "lane"),
    ("ruleBasedRouter", "rule"),
    ("dstMetaRouter", "metadata"),
    ("setDivisionRouter", "set"),
    ("nearbyBasedRouter", "nearby"),
    ("canaryRouter", "canary"),
    ("filterOnlyRouter", "threshold"),
    ("zeroProtectRouter", "zero_protect"),
];

pub(super) fn import(sdk: &mut Import) -> Result<(), Error> {
    import_chain(sdk)?;
    import_balancer(sdk)?;
    import_services(sdk);
    for (table, theirs, ours) in [
        (ROUTER, "enableRecoverAll", "recover_all"),
        (ROUTER, "percentOfMinInstances", "min_healthy_share"),
        (ROUTER, "plugin.ruleBasedRouter.failoverType", "failover"),
        (NEARBY, "matchLevel", "nearby.level"),
        (NEARBY, "maxMatchLevel", "nearby.max_level"),
        (NEARBY, "enableDegradeByUnhealthyPercent", "nearby.degrade"),
        (NEARBY, "unhealthyPercentToDegrade", "nearby.unhealthy_percent"),
        (BALANCER, "plugin.ringHash.vnodeCount", "ring_points"),
        (BALANCER, "plugin.maglev.tableSize", "maglev_slots"),
        ("consumer", "weightAdjust.enable", "warm_up"),
    ] {
        if let Some(value) = sdk.take(&format!("{table}.{theirs}")).filter(is_set) {
            sdk.set(&format!("routing.{ours}"), value);
        }
    }
    let key = format!("{ROUTER}.plugin.laneRouter.baseLaneMode");
    match sdk.take(&key).as_ref().map(text).as_deref() {
        None | Some("0") => {}
        Some("1") => sdk.set("routing.baseline", "unclaimed"),
        Some(other) => return Err(Error::invalid(format!("`{key}` must be 0 or 1, not {other}"))),
    }
    if let Some(Value::Object(variables)) = sdk.take("global.system.variables") {
        let variables = variables.into_iter().map(|(name, value)| (name, text(&value).into()));
        sdk.set("routing.variables", variables.collect::<Map<_, _>>());
    }
    Ok(())
}

/// polaris-go reads zero and empty text as "the default".
fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != 0 && *value != ""
}

fn import_chain(sdk: &mut Import) -> Result<(), Error> {
    let mut chain = Vec::new();
    for (list, default) in [
        ("beforeChain", &["laneRouter"][..]),
        ("chain", &["ruleBasedRouter", "nearbyBasedRouter"]),
        ("afterChain", &[]),
    ] {
        let key = format!("{ROUTER}.{list}");
        let names = match sdk.take(&key) {
            Some(Value::Array(names)) if !names.is_empty() => names.iter().map(text).collect(),
            Some(Value::Array(_)) | None => Vec::from_iter(default.iter().map(ToString::to_string)),
            Some(_) => return Err(Error::invalid(format!("`{key}` must be a list of routers"))),
        };
        for name in names {
            match ROUTERS.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours) {
                Some("threshold") => {}
                Some(net @ "zero_protect") => sdk.set("routing.safety_net", net),
                Some(router) if chain.contains(&router) => {}
                Some(router) => chain.push(router),
                None => {
                    let known = ROUTERS.map(|(theirs, _)| theirs).join(", ");
                    return Err(Error::invalid(format!(
                        "`{key}` may name {known}, but not {name:?}"
                    )));
                }
            }
        }
    }
    sdk.set("routing.chain", chain);
    Ok(())
}

fn import_balancer(sdk: &mut Import) -> Result<(), Error> {
    if let Some(name) = sdk.take(&format!("{BALANCER}.type")).filter(is_set) {
        let balancer: Balancer = text(&name).parse().map_err(|_| {
            Error::invalid(format!(
                "`{BALANCER}.type` must be weightedRandom, ringHash, maglev, hash or l5cst, not {name}"
            ))
        })?;
        sdk.set("routing.balancer", json!(balancer));
    }
    for plugin in ["ringHash", "maglev", "hash"] {
        let key = format!("{BALANCER}.plugin.{plugin}.hashFunction");
        if let Some(other) = sdk.take(&key).filter(|name| is_set(name) && *name != "murmur3") {
            return Err(Error::invalid(format!("`{key}` must be murmur3, not {other}")));
        }
    }
    Ok(())
}

/// polaris-go applies nothing of an entry but its nearby levels.
fn import_services(sdk: &mut Import) {
    let Some(Value::Array(entries)) = sdk.take("consumer.servicesSpecific") else { return };
    let levels = |entry: &Value| {
        let nearby = &entry["serviceRouter"]["plugin"]["nearbyBasedRouter"];
        let level = |key: &str| Some(&nearby[key]).filter(|level| is_set(level)).map(text);
        let mut ours = json!({
            "namespace": text(&entry["namespace"]),
            "service": text(&entry["service"]),
            "level": level("matchLevel").unwrap_or_else(|| "zone".into()),
        });
        if let Some(widest) = level("maxMatchLevel") {
            ours["max_level"] = widest.into();
        }
        ours
    };
    sdk.set("routing.nearby.services", Vec::from_iter(entries.iter().map(levels)));
}
