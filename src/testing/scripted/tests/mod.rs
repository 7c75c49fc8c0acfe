//! The scripted server keeps the traps that other tests rely on.

mod config;
mod faults;
mod naming;

use std::time::Duration;

use serde_json::json;

use super::Scripted;
use crate::{
    model::ServiceKey,
    wire::{self, DiscoverType, Transport, v1, v1::polaris_grpc_client::PolarisGrpcClient},
};

const SECOND: Duration = Duration::from_secs(1);

fn start() -> (Scripted, PolarisGrpcClient<Transport>) {
    let server = Scripted::new();
    let client = PolarisGrpcClient::new(server.transport());
    (server, client)
}

fn orders() -> ServiceKey {
    ServiceKey::new("shop", "orders")
}

/// An instance of [`orders`] with a TTL of 5 s.
fn instance() -> v1::Instance {
    wire::from_json(json!({"namespace": "shop", "service": "orders", "host": "127.0.0.1",
        "port": 9000, "health_check": {"heartbeat": {"ttl": 5}}}))
    .unwrap()
}

fn request(kind: DiscoverType, revision: Option<String>) -> v1::DiscoverRequest {
    let service = Some(v1::Service { revision, ..(&orders()).into() });
    v1::DiscoverRequest { r#type: kind.into(), service, ..Default::default() }
}

async fn ask(server: &Scripted, request: v1::DiscoverRequest) -> v1::DiscoverResponse {
    let mut client = PolarisGrpcClient::new(server.transport());
    let replies = client.discover(tokio_stream::once(request)).await.unwrap();
    replies.into_inner().message().await.unwrap().unwrap()
}

fn code_of(reply: Result<tonic::Response<v1::Response>, tonic::Status>) -> u32 {
    reply.unwrap().into_inner().code.unwrap()
}
