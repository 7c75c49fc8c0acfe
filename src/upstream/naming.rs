//! Client reports, and what the naming service's codes mean.

use std::net::IpAddr;

use super::Link;
use crate::{
    model::{Error, ErrorCode, Location},
    wire::v1::{Client, client::ClientType, polaris_grpc_client::PolarisGrpcClient},
};

/// A result code other than success, as an error that keeps the server's words.
pub(super) fn refusal(code: u32, info: Option<String>) -> Error {
    let kind = match code {
        403_003 | 429_000..=429_999 => ErrorCode::Overloaded,
        401_000..=401_999 | 403_000..=403_999 => ErrorCode::Forbidden,
        400_201 | 409_000..=409_999 => ErrorCode::Conflict,
        400_000..=400_999 => ErrorCode::InvalidRequest,
        _ => ErrorCode::UpstreamUnavailable,
    };
    Error::new(kind, format!("the registry refused with code {code}: {}", info.unwrap_or_default()))
}

/// Announces this agent, and returns its location if the registry knows one.
pub(crate) async fn report_client(
    link: &Link,
    id: &str,
    host: Option<IpAddr>,
) -> Result<Option<Location>, Error> {
    let client = Client {
        id: Some(id.into()),
        host: host.map(|host| host.to_string()),
        r#type: ClientType::Agent.into(),
        version: Some(env!("CARGO_PKG_VERSION").into()),
        ..Default::default()
    };
    let report = |transport| {
        let request = link.request(client.clone(), None);
        async move { PolarisGrpcClient::new(transport).report_client(request).await }
    };
    let reply = link.call(link.timeout(), report).await?;
    let location = reply.client.and_then(|client| client.location).map(Location::from);
    Ok(location.filter(|location| *location != Location::default()))
}
