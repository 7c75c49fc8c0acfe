//! The engine of polaris-agent: a Polaris SDK with an embedded registry.

mod agent;
mod api;
mod cli;
mod dns;
mod engine;
mod files;
mod model;
mod policy;
mod probe;
mod registry;
mod settings;
mod store;
#[cfg(test)]
mod testing;
mod upstream;
mod wire;

pub use agent::Options;
#[doc(hidden)]
pub use cli::main;
pub use engine::{
    Engine, ServiceFilter, Services, Watch, breakers::public::*, config::public::*,
    lookup::public::*, provider::public::*, quota::public::*,
};
pub use model::{
    Balancer, Degraded, Error, ErrorCode, Freshness, Instance, Location, Metadata, Pairs, Request,
    Revision, ServiceInfo, ServiceKey,
};
