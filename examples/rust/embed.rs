//! The engine inside a program, with no agent beside it: `cargo run --example embed`.

use polaris_agent::{ConfigKey, Engine, Liveness, Registration, Request, ServiceKey};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // With a Polaris cluster: `Engine::connect("polaris.example.com:8091")`.
    let engine = Engine::standalone().await?;

    let instance = Registration::new("orders", 9000).namespace("shop");
    let id = engine.register(instance.liveness(Liveness::connection())).await?.id;
    let _alive = engine.hold(&id)?;
    println!("registered");

    let orders = ServiceKey::new("shop", "orders");
    let mut request = Request::default();
    request.path = Some("/pay".into());
    println!("picked {}", engine.pick(&orders, &request).await?.instance.address);

    let quota = engine.quota(&orders, &request, 1).await?;
    tokio::time::sleep(quota.wait).await;
    println!("quota {}", if quota.allowed() { "allowed" } else { "refused" });

    let file = ConfigKey::new("shop", "orders", "app.yaml");
    engine.publish_config(&file, "pool: 10").await?;
    // A real program goes on reading this stream.
    if let Some(config) = engine.watch_config(&file)?.next().await {
        println!("config {}", config?.content);
    }

    engine.deregister(&id, None).await?;
    engine.shutdown().await;
    Ok(())
}
