//! Routes for operators.

use std::sync::atomic::Ordering::Relaxed;

use http::Method;
use utoipa::OpenApi;

use super::{Answer, Call, Route, reply, router::Access};
use crate::model::{Error, ErrorCode};

#[derive(OpenApi)]
#[openapi(paths(healthz, readyz))]
pub(super) struct Doc;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/healthz", healthz).access(Access::Ops),
        Route::new(Method::GET, "/readyz", readyz).access(Access::Ops),
    ]
}

/// Whether the process serves
///
/// It never depends on the registry.
#[utoipa::path(
    get, path = "/healthz", tag = "operations",
    responses((status = 200, description = "It serves", body = String, content_type = "text/plain")),
)]
async fn healthz(call: Call) -> Answer {
    call.no_query()?;
    Ok(reply::bytes(reply::TEXT, "ok\n"))
}

/// Whether it can answer what it was told to preload
#[utoipa::path(
    get, path = "/readyz", tag = "operations",
    responses((status = 200, description = "It is ready", body = String, content_type = "text/plain")),
)]
async fn readyz(call: Call) -> Answer {
    call.no_query()?;
    readiness(call.door())?;
    Ok(reply::bytes(reply::TEXT, "ready\n"))
}

fn readiness(door: &super::Door) -> Result<(), Error> {
    if door.stopping.load(Relaxed) {
        return Err(Error::new(ErrorCode::Unavailable, "the agent is stopping"));
    }
    let awaited: Vec<_> = door.engine.awaited_preloads().iter().map(ToString::to_string).collect();
    if awaited.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::UpstreamUnavailable,
        format!("not yet loaded: {}", awaited.join(", ")),
    ))
}
