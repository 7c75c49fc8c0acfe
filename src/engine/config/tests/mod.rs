//! On a paused clock, against a server with Polaris's habits.

mod bounds;
mod outage;
mod publishing;
mod watching;

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::{
    ConfigFile, ConfigKey, Engine, Watch,
    model::ErrorCode,
    testing::{
        engine_on,
        scripted::{Method, Scripted},
    },
    wire::code,
};

const NAME: [&str; 3] = ["shop", "orders", "app.yaml"];
const SECOND: Duration = Duration::from_secs(1);

fn key() -> ConfigKey {
    named(NAME[2])
}

fn named(name: impl ToString) -> ConfigKey {
    ConfigKey::new(NAME[0], NAME[1], name.to_string())
}

async fn start(toml: &str) -> (Scripted, Engine) {
    let server = Scripted::new();
    let engine = engine_on(server.transport(), toml).await;
    (server, engine)
}

/// A watch of the file, which has had its first content, "a".
async fn watched(toml: &str) -> (Scripted, Engine, Watch<ConfigFile>) {
    let (server, engine) = start(toml).await;
    server.publish(NAME, "a");
    let mut watch = engine.watch_config(&key()).unwrap();
    assert_eq!(next(&mut watch, SECOND).await, "a");
    (server, engine, watch)
}

/// The next content, marked if it is stale; or an error's code; or "nothing".
async fn next(watch: &mut Watch<ConfigFile>, limit: Duration) -> String {
    match timeout(limit, watch.next()).await.map(Option::unwrap) {
        Ok(Ok(file)) if file.freshness.stale => format!("stale {}", file.content),
        Ok(Ok(file)) => file.content.to_string(),
        Ok(Err(error)) => format!("{:?}", error.code()),
        Err(_) => "nothing".into(),
    }
}
