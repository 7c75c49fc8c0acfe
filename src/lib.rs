//! A service-discovery agent for Polaris.

mod model;
mod policy;
mod registry;
#[cfg(test)]
mod testing;
mod wire;

pub use model::{
    Balancer, Degraded, Error, ErrorCode, Freshness, Instance, Location, Metadata, Pairs, Request,
    Revision, ServiceInfo, ServiceKey,
};
