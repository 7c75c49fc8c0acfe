//! What an app asks to be registered as, and its checked form.

use std::{
    fmt::Display,
    net::{IpAddr, Ipv4Addr},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use humantime::format_duration;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Liveness, LivenessKind,
    liveness::Probe,
    shown::{MARK, Values},
};
use crate::model::{
    Error, Location, Metadata, Secret, ServiceKey, check_name, instance_id,
    lenient::optional_duration,
};

/// Polaris takes 64, and the agent's mark needs one.
const MOST_PAIRS: usize = 63;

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
    namespace: Option<String>,
    #[schema(example = "orders")]
    service: String,
    /// The agent's advertised address by default, or that of a caller on another host.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    #[schema(minimum = 1, maximum = 65535, example = 9000)]
    port: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// 100 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 65535)]
    weight: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 4294967295_u32)]
    priority: Option<i64>,
    /// Starts out of rotation, until an operator or another registration lifts that.
    #[serde(skip_serializing_if = "Option::is_none")]
    isolated: Option<bool>,
    /// A Polaris user token, in place of the agent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    token: Option<Secret>,
    /// The longest time between heartbeats: 1 to 60 whole seconds, 5 by default.
    #[serde(default, with = "optional_duration", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "5s")]
    ttl: Option<Duration>,
    /// How long after its death the instance is removed: `1m` by default.
    #[serde(default, with = "optional_duration", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "1m")]
    deregister_after: Option<Duration>,
    /// Names one of several processes that share the port.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    metadata: Metadata,
    /// The agent's by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<Location>,
    /// `heartbeat` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    liveness: Option<Liveness>,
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

    /// As a registration from the settings.
    pub(crate) fn check_configured(&self) -> Result<(), Error> {
        self.check(true, Ipv4Addr::LOCALHOST.into(), &Location::default()).map(drop)
    }

    pub(super) fn names_its_host(&self) -> bool {
        given(&self.host).is_some()
    }

    pub(super) fn owner_name(&self) -> Option<&str> {
        given(&self.owner)
    }

    /// Checks every field, and fills in the defaults.
    pub(super) fn check(
        &self,
        configured: bool,
        host: IpAddr,
        location: &Location,
    ) -> Result<Spec, Error> {
        let service = ServiceKey::new(given(&self.namespace).unwrap_or("default"), &self.service);
        service.check()?;
        let host = given(&self.host).map_or_else(|| Ok(host.to_string()), check_host)?;
        let port = check_number("port", self.port, 1..=u16::MAX)?;
        check_text("owner", self.owner_name().unwrap_or_default(), 128)?;

        let usual = if configured { Liveness::tcp() } else { Liveness::heartbeat() };
        let liveness = self.liveness.as_ref().unwrap_or(&usual);
        if liveness.kind == LivenessKind::Always && !configured {
            return Err(Error::invalid(
                "`liveness.type` may be `always` only in the agent's settings and --register",
            ));
        }
        let second = Duration::from_secs(1);
        let ttl = self.ttl.unwrap_or(5 * second);
        if ttl.subsec_nanos() != 0 || !(1..=60).contains(&ttl.as_secs()) {
            return Err(Error::invalid(format!(
                "`ttl` must be 1 to 60 whole seconds, not {} seconds",
                ttl.as_secs_f64()
            )));
        }
        let deregister_after = self.deregister_after.unwrap_or(60 * second);
        check_duration("deregister_after", deregister_after, second..=7 * 86_400 * second)?;

        let token = self.token.clone().filter(|token| !token.expose().is_empty());
        let printable =
            |text: &str| text.len() <= 1024 && text.bytes().all(|b| b.is_ascii_graphic());
        if !token.as_ref().is_none_or(|token| printable(token.expose())) {
            return Err(Error::invalid(
                "`token` must be up to 1024 printable ASCII characters, with no space",
            ));
        }
        Ok(Spec {
            values: Arc::new(self.values(location)?),
            isolated: self.isolated.unwrap_or_default(),
            liveness: liveness.kind,
            probe: liveness.probe(port)?.map(Box::new),
            service,
            host,
            port,
            ttl,
            deregister_after,
            configured,
            token,
        })
    }

    fn values(&self, usual_location: &Location) -> Result<Values, Error> {
        let location = self.location.as_ref().filter(|given| **given != Location::default());
        let location = location.unwrap_or(usual_location).clone();
        check_text("location.region", &location.region, 128)?;
        check_text("location.zone", &location.zone, 128)?;
        check_text("location.campus", &location.campus, 128)?;
        let fits = |(key, value): (&str, &str)| {
            (1..=128).contains(&key.chars().count()) && value.chars().count() <= 4096
        };
        if self.metadata.len() > MOST_PAIRS || !self.metadata.iter().all(fits) {
            return Err(Error::invalid(format!(
                "`metadata` holds at most {MOST_PAIRS} pairs, with keys of 1 to 128 characters and \
                 values of up to 4096"
            )));
        }
        if self.metadata.get(MARK).is_some() {
            return Err(Error::invalid(format!("`metadata`: the key {MARK} is the agent's own")));
        }
        Ok(Values {
            protocol: check_text("protocol", given(&self.protocol).unwrap_or_default(), 32)?.into(),
            version: check_text("version", given(&self.version).unwrap_or_default(), 32)?.into(),
            weight: check_number("weight", self.weight.unwrap_or(100), 0..=65_535)?,
            priority: check_number("priority", self.priority.unwrap_or(0), 0..=u32::MAX)?,
            metadata: self.metadata.clone(),
            location,
        })
    }
}

/// A checked registration.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Spec {
    pub service: ServiceKey,
    pub host: String,
    pub port: u16,
    pub values: Arc<Values>,
    pub isolated: bool,
    pub ttl: Duration,
    pub liveness: LivenessKind,
    pub probe: Option<Box<Probe>>,
    pub deregister_after: Duration,
    /// From the settings, and so kept for good.
    pub configured: bool,
    /// A spec is written only to the private state file.
    #[serde(serialize_with = "expose")]
    pub token: Option<Secret>,
}

impl Spec {
    pub fn id(&self) -> String {
        instance_id(&self.service, &self.host, self.port)
    }

    /// Whether `caller` may see it and act on it. `None` is a caller on the agent's own host.
    pub fn is_open_to(&self, caller: Option<IpAddr>) -> bool {
        caller.is_none_or(|caller| self.host.parse() == Ok(caller))
    }
}

fn expose<S: serde::Serializer>(token: &Option<Secret>, to: S) -> Result<S::Ok, S::Error> {
    token.as_ref().map(Secret::expose).serialize(to)
}

/// Some languages send empty text for what is not set.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// An address has one spelling, so that it has one id.
fn check_host(host: &str) -> Result<String, Error> {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    match bare.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) if !address.is_unspecified() => Ok(address.to_string()),
        Err(_) if !host.contains([':', '/']) && check_name("host", host, 128).is_ok() => {
            Ok(host.into())
        }
        _ => Err(Error::invalid(format!(
            "`host` must be an IP address that others can call, or a host name of up to 128 \
             characters, with no port; not {host:?}"
        ))),
    }
}

fn check_text<'a>(field: &str, text: &'a str, longest: usize) -> Result<&'a str, Error> {
    if text.chars().count() <= longest {
        return Ok(text);
    }
    Err(Error::invalid(format!("`{field}` must have at most {longest} characters")))
}

pub(super) fn check_number<T: TryFrom<i64> + PartialOrd + Display>(
    field: &str,
    number: i64,
    range: RangeInclusive<T>,
) -> Result<T, Error> {
    T::try_from(number).ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (least, most) = range.into_inner();
        Error::invalid(format!("`{field}` must be {least} to {most}, not {number}"))
    })
}

pub(super) fn check_duration(
    field: &str,
    duration: Duration,
    range: RangeInclusive<Duration>,
) -> Result<(), Error> {
    if range.contains(&duration) {
        return Ok(());
    }
    let [least, most, given] = [*range.start(), *range.end(), duration].map(format_duration);
    Err(Error::invalid(format!(
        "`{field}` must be {least} to {most}, not {given} (a bare number counts seconds)"
    )))
}
