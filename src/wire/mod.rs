//! Generated protobuf, and its conversion to and from `model`.

pub(crate) mod code;
mod generated;
mod instances;
mod json;
mod rules;
#[cfg(test)]
mod tests;

pub(crate) use generated::{hints, limiter, v1};
pub(crate) use instances::{instance, instance_list, instance_message};
pub(crate) use json::{from_json, to_json};
pub(crate) use rules::{discover_type, rule_document};
pub(crate) use v1::discover_request::DiscoverRequestType as DiscoverType;

/// What a gRPC client speaks through: a channel, or a server in this process.
pub(crate) type Transport = tower::util::BoxCloneSyncService<
    http::Request<tonic::body::Body>,
    http::Response<tonic::body::Body>,
    tower::BoxError,
>;
