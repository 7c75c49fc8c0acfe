//! How far a cached answer can be trusted.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The safety net that shaped an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Degraded {
    /// Too few instances are healthy, so unhealthy ones are offered.
    AllUnhealthy,
    /// The registry came back empty after an outage, so the last list is kept for a while.
    HeldAfterEmpty,
    /// A global limit is being counted by this agent alone.
    LocalQuota,
}

impl Degraded {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::AllUnhealthy => "all_unhealthy",
            Self::HeldAfterEmpty => "held_after_empty",
            Self::LocalQuota => "local_quota",
        }
    }
}

/// Carried by every cached answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Freshness {
    /// True while the registry cannot confirm the answer.
    pub stale: bool,
    /// When stale: milliseconds since the registry last confirmed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age_ms: Option<u64>,
    /// Present when a safety net shaped the answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub degraded: Option<Degraded>,
}

impl Freshness {
    pub(crate) fn stale_for(age: std::time::Duration) -> Self {
        Self { stale: true, age_ms: Some(age.as_millis() as u64), degraded: None }
    }

    /// An answer made of two parts is as stale as the staler one.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            stale: self.stale || other.stale,
            age_ms: self.age_ms.max(other.age_ms),
            degraded: self.degraded.or(other.degraded),
        }
    }
}
