//! The answers to quota and admission checks.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use crate::model::{Error, Freshness};

/// The answer to [`Engine::quota`](crate::Engine::quota).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// Why the call may not go; `None` for a grant.
    pub refusal: Option<Refusal>,
    /// How long a granted call must wait before it goes.
    pub wait: Duration,
    /// With a grant under a concurrency rule: give it back once the call is done.
    pub permit: Option<Permit>,
    /// `stale` if the rules could not be confirmed, `degraded` if a global limit had no limiter.
    pub freshness: Freshness,
}

impl Quota {
    /// Whether the call may go, after [`Self::wait`].
    pub fn allowed(&self) -> bool {
        self.refusal.is_none()
    }
}

/// Why a quota was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The rule's name; `None` when no rules could be had and the settings say to deny.
    pub rule: Option<Arc<str>>,
    /// The earliest time at which asking again may help.
    pub retry_after: Duration,
    /// The rule's custom response, for the caller to send on.
    pub body: Option<Arc<str>>,
}

/// A call's place under concurrency rules. As text it is 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permit(pub(super) u128);

impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Permit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        number.map(Self).ok_or_else(|| {
            Error::invalid("`permit` must be the 32 hexadecimal digits that a grant carried")
        })
    }
}

/// The answer to [`Engine::authorize`](crate::Engine::authorize).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Admission {
    /// Whether the service should take the request.
    pub allowed: bool,
    /// The rule whose entry matched or, for a request on no list, whose allow list keeps it out.
    pub rule: Option<Arc<str>>,
    /// `stale` if the lists could not be confirmed.
    pub freshness: Freshness,
}
