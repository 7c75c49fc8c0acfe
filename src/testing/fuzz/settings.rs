//! Settings, a `polaris.yaml`, registrations and durations.

use proptest::prelude::*;
use serde_json::json;

use super::{fuzz, mutate, scenarios};
use crate::{
    Error, ErrorCode, Registration,
    model::lenient::parse_duration,
    testing::{file, settings},
};

const TOML: &str = "listen = ['127.0.0.1:8095', 'unix:agent.sock']
upstream = '127.0.0.1:8091,[::1]:8091'
advertise = '127.0.0.0/8'
preload = 'shop/orders'
log_level = 'info,polaris_agent=debug'
dns_suffix = 'polaris'
grace = '5s'
cache = {timeout = '1s', max_unknown = 50}
registrations = [{service = 'orders', port = 9000, liveness = {type = 'http', interval = 2}}]
";
const YAML: &str = "global:
  api: {timeout: 1m30s}
  serverConnector:
    addresses: ['127.0.0.1:8091', '${UNSET}127.0.0.2:8091']
  location: {providers: [{type: local, options: {region: $REGION, zone: 1.10, campus: no}}]}
consumer:
  serviceRouter:
    chain:
      - ruleBasedRouter
  circuitBreaker: {enable: true, sleepWindow: 30s}
";

#[track_caller]
fn passes_or_is_invalid<T>(outcome: Result<T, Error>) {
    if let Err(error) = outcome {
        assert!(error.code() == ErrorCode::InvalidRequest && !error.detail().is_empty(), "{error}");
    }
}

#[test]
fn toml_settings() {
    settings(TOML).unwrap();
    fuzz(200, mutate::text(&[TOML]), |toml| passes_or_is_invalid(settings(&toml)));
}

#[test]
fn a_polaris_yaml() {
    let import = |yaml: &str| {
        let yaml = file(yaml);
        settings(&format!("sdk_config = {:?}", yaml.path()))
    };
    import(YAML).unwrap();
    let recorded = scenarios().into_iter().map(|mut scenario| scenario["sdk_config"].take());
    let recorded = mutate::json(recorded.filter(|it| *it != json!({})).collect());
    let inputs = prop_oneof![mutate::text(&[YAML]), recorded.prop_map(|it| it.to_string())];
    fuzz(200, inputs, |yaml| passes_or_is_invalid(import(&yaml)));
}

#[test]
fn a_registration_that_is_read_can_be_printed_and_read_again() {
    let sample = json!({
        "namespace": "shop", "service": "orders", "host": "[::1]", "port": 9000, "weight": 5,
        "priority": 1, "version": "v1", "metadata": {"env": "prod"}, "location": {"zone": "a"},
        "ttl": 5, "deregister_after": "1m", "owner": "old", "isolated": false,
        "liveness": {"type": "http", "path": "/", "interval": 1, "timeout": "1s", "failures": 3},
    });
    fuzz(500, mutate::json(vec![sample]), |json| {
        let Ok(read) = serde_json::from_value::<Registration>(json) else { return };
        let again: Registration = serde_json::from_value(json!(read)).unwrap();
        assert_eq!(again.check_configured(), read.check_configured());
        passes_or_is_invalid(read.check_configured());
    });
}

#[test]
fn a_duration_is_at_most_a_year_and_reads_back() {
    fuzz(1000, mutate::text(&["500ms", "1m30s", "2.5", "365days"]), |text| {
        let Ok(duration) = parse_duration(&text) else { return };
        assert!(duration.as_secs() <= 365 * 86_400);
        assert_eq!(parse_duration(&humantime::format_duration(duration).to_string()), Ok(duration));
    });
}
