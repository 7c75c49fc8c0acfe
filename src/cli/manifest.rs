//! `apply` and `export`.

use std::path::PathBuf;

use clap::Args;
use http::{HeaderName, Method};
use serde_json::Value;

use super::{
    Outcome,
    client::{Client, Connection},
    names::{Query, read_input},
    output::{self, Format, items, table, text},
};
use crate::settings::read_token;

#[derive(Args)]
struct Registry {
    #[command(flatten)]
    connection: Connection,
    /// Holds a registry user's token, such as admin.token in the data directory
    #[arg(long, value_name = "FILE", help_heading = "Agent")]
    #[arg(env = "POLARIS_AGENT_REGISTRY_TOKEN_FILE")]
    registry_token_file: Option<PathBuf>,
}

impl Registry {
    fn client(&self) -> Outcome<Client> {
        let client = self.connection.client()?;
        let Some(path) = &self.registry_token_file else { return Ok(client) };
        client.with_secret(HeaderName::from_static("x-polaris-token"), read_token(path)?.expose())
    }
}

/// Make a standalone agent's registry match a manifest, all or nothing
#[derive(Args)]
pub(super) struct Apply {
    /// The manifest, YAML or JSON; - is standard input
    file: PathBuf,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete what the manifest lacks, but for instances that registered themselves
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    registry: Registry,
}

impl Apply {
    pub async fn run(self) -> Outcome {
        let query = Query::default().flag("dry_run", self.dry_run).flag("prune", self.prune);
        let (client, manifest) = (self.registry.client()?, read_input(&self.file)?);
        let answer = client.json(Method::POST, &query.on("/v1/registry/apply"), manifest).await;
        self.format.show(answer, |answer| {
            for warning in items(&answer["warnings"]) {
                output::note(format!("warning: {}", text(warning)));
            }
            let changes = items(&answer["changes"]);
            let row = |it: &Value| {
                let entry = if it["instance"].is_null() { "id" } else { "instance" };
                ["action", "kind", entry, "fields"].map(|key| text(&it[key]))
            };
            let listed = match changes {
                [] => String::new(),
                _ => table(["ACTION", "KIND", "ENTRY", "FIELDS"], changes.iter().map(row)),
            };
            let changed = if self.dry_run { "would change" } else { "changed" };
            format!("{listed}{} {changed}, {} unchanged\n", changes.len(), answer["unchanged"])
        })
    }
}

/// Print a standalone agent's registry as a YAML manifest, without secrets
#[derive(Args)]
pub(super) struct Export {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    registry: Registry,
}

impl Export {
    pub async fn run(self) -> Outcome {
        let client = self.registry.client()?;
        if self.format.json {
            return self.format.show(client.get("/v1/registry/export").await, Value::to_string);
        }
        let yaml = client.bytes(Method::GET, "/v1/registry/export?format=yaml", "").await?;
        output::document(&String::from_utf8_lossy(&yaml))
    }
}
