//! What an app asks to be registered as.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Liveness;
use crate::model::{
    Location, Metadata, Secret,
    lenient::{optional_duration, optional_text},
};

/// An instance to register. Only the service and the port are needed.
///
/// ```
/// use polaris_agent::{Liveness, Registration};
///
/// let orders = Registration::new("orders", 9000)
///     .namespace("shop")
///     .metadata([("env", "prod")])
///     .liveness(Liveness::http("/healthz"));
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    /// `default` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) namespace: Option<String>,
    #[schema(example = "orders")]
    pub(super) service: String,
    /// The agent's advertised address by default, or that of a caller on another host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) host: Option<String>,
    #[schema(minimum = 1, maximum = 65535, example = 9000)]
    pub(super) port: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) protocol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<String>,
    /// 100 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 65535)]
    pub(super) weight: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 4294967295_u32)]
    pub(super) priority: Option<i64>,
    /// Starts out of rotation, until an operator or another registration lifts that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) isolated: Option<bool>,
    /// A Polaris user token, in place of the agent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub(crate) token: Option<Secret>,
    /// The longest time between heartbeats: 1 to 60 whole seconds, 5 by default.
    #[serde(default, with = "optional_duration", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "5s")]
    pub(super) ttl: Option<Duration>,
    /// How long after its death the instance is removed: `1m` by default.
    #[serde(default, with = "optional_duration", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "1m")]
    pub(super) deregister_after: Option<Duration>,
    /// Names one of several processes that share the port.
    #[serde(default, deserialize_with = "optional_text", skip_serializing_if = "Option::is_none")]
    pub(super) owner: Option<String>,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub(super) metadata: Metadata,
    /// The agent's by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) location: Option<Location>,
    /// `heartbeat` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) liveness: Option<Liveness>,
}

impl Registration {
    /// An instance of `service`, in the namespace `default`, on `port` of this host.
    pub fn new(service: impl Into<String>, port: u16) -> Self {
        Self { service: service.into(), port: port.into(), ..Self::default() }
    }

    /// The service's namespace.
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// The IP address or name that callers dial, in place of the advertised address.
    #[must_use]
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// What it speaks, such as `http`.
    #[must_use]
    pub fn protocol(self, protocol: impl Into<String>) -> Self {
        Self { protocol: Some(protocol.into()), ..self }
    }

    /// The app's version.
    #[must_use]
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Its share of traffic: 100 by default.
    #[must_use]
    pub fn weight(self, weight: u16) -> Self {
        Self { weight: Some(weight.into()), ..self }
    }

    /// Its priority, which Polaris stores.
    #[must_use]
    pub fn priority(self, priority: u32) -> Self {
        Self { priority: Some(priority.into()), ..self }
    }

    /// What routers match on: up to 63 pairs.
    #[must_use]
    pub fn metadata<K: AsRef<str>, V: AsRef<str>>(
        self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        Self { metadata: pairs.into_iter().collect(), ..self }
    }

    /// Where it runs, in place of the engine's location.
    #[must_use]
    pub fn location(self, location: Location) -> Self {
        Self { location: Some(location), ..self }
    }

    /// Whether it starts out of rotation, until an operator or another registration lifts that.
    #[must_use]
    pub fn isolated(self, isolated: bool) -> Self {
        Self { isolated: Some(isolated), ..self }
    }

    /// A Polaris user token, in place of the engine's.
    #[must_use]
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(Secret::new(token)), ..self }
    }

    /// The longest time between heartbeats: 1 to 60 whole seconds, 5 by default.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// How the engine knows that the app lives: by heartbeats, by default.
    #[must_use]
    pub fn liveness(self, liveness: Liveness) -> Self {
        Self { liveness: Some(liveness), ..self }
    }

    /// How long after its death the instance is removed: a minute by default.
    #[must_use]
    pub fn deregister_after(self, after: Duration) -> Self {
        Self { deregister_after: Some(after), ..self }
    }

    /// Names one of several processes that share the port, such as an old and a new master.
    #[must_use]
    pub fn owner(self, owner: impl Into<String>) -> Self {
        Self { owner: Some(owner.into()), ..self }
    }
}
