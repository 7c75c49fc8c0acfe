//! The kinds of rule that a registry serves for a service.
//!
//! Rules leave `wire` as a *document*: their proto3 JSON form, with proto field names and defaults
//! left out. That one form is compiled by `policy`, shown by the API and kept on disk.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A kind of rule. Its document is `null` when there are none, and else as each variant says.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RuleKind {
    /// A `Routing` message.
    Routing,
    /// A `RateLimit` message.
    RateLimit,
    /// A `CircuitBreaker` message.
    CircuitBreaker,
    /// A `FaultDetector` message.
    FaultDetector,
    /// A list of `LaneGroup`.
    Lanes,
    /// A list of `RouteRule`.
    Nearby,
    /// A list of `LosslessRule`.
    Lossless,
    /// A list of `BlockAllowListRule`.
    BlockAllowLists,
}

impl RuleKind {
    pub(crate) const ALL: [Self; 8] = [
        Self::Routing,
        Self::RateLimit,
        Self::CircuitBreaker,
        Self::FaultDetector,
        Self::Lanes,
        Self::Nearby,
        Self::Lossless,
        Self::BlockAllowLists,
    ];
}

/// A rule that is not in force, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Skipped {
    pub kind: RuleKind,
    /// Its name, else its id, else its place in the document.
    pub rule: String,
    pub reason: String,
}
