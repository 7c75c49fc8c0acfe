//! The client of polaris-limiter.
