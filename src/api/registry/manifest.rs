//! Applying and exporting manifests.

use http::HeaderValue;

use super::admin;
use crate::{
    api::{Answer, Call, reply},
    registry::{Applied, Mode},
};

/// Apply a manifest
///
/// Creates or replaces the entries that it lists: all of them, or on an error none.
#[utoipa::path(
    post, path = "/v1/registry/apply", tag = "registry",
    params(
        ("dry_run" = Option<bool>, Query, description = "Only say what would change"),
        ("prune" = Option<bool>, Query, description = "Delete the declared entries that it does not list"),
    ),
    request_body(description = "A manifest", content((Object = "application/json"), (Object = "application/yaml"))),
    responses((status = 200, description = "What changed", body = Applied)),
)]
pub(super) async fn apply(call: Call) -> Answer {
    let admin = admin(&call)?;
    let (mut dry_run, mut prune) = (false, false);
    call.query(|param| {
        match &*param.name {
            "dry_run" => dry_run = param.flag()?,
            "prune" => prune = param.flag()?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let mode = if prune { Mode::Prune } else { Mode::Upsert };
    let applied = admin.apply(call.body.clone(), mode, dry_run).await?;
    if !dry_run {
        call.engine().catch_up().await;
    }
    Ok(reply::json(&applied))
}

/// Export a manifest
///
/// It holds no token hashes, and no instances that registered themselves.
#[utoipa::path(
    get, path = "/v1/registry/export", tag = "registry",
    params(("format" = Option<String>, Query, description = "`json` (the default) or `yaml`", pattern = "^(json|yaml)$")),
    responses((status = 200, description = "The manifest", content((Object = "application/json"), (Object = "application/yaml")))),
)]
pub(super) async fn export(call: Call) -> Answer {
    let admin = admin(&call)?;
    let mut yaml = false;
    call.query(|param| {
        if param.name == "format" {
            yaml = param.one_of(&[("json", false), ("yaml", true)])?;
        }
        Ok(param.name == "format")
    })?;
    let content_type =
        if yaml { HeaderValue::from_static("application/yaml") } else { reply::JSON };
    Ok(reply::bytes(content_type, admin.export(yaml).await?))
}
