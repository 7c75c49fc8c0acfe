//! What routing needs to know of breakers.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The state of a circuit breaker.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    /// Calls go.
    #[default]
    Closed,
    /// A few trial calls go.
    HalfOpen,
    /// Calls are refused.
    Open,
}

/// The instances of one service whose breakers are not closed, by address.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ejections(pub HashMap<String, BreakerState>);

impl Ejections {
    pub(crate) fn state(&self, address: &str) -> BreakerState {
        self.0.get(address).copied().unwrap_or_default()
    }
}
