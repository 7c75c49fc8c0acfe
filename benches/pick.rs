//! The cost of a pick in process, in nanoseconds.
//!
//! `python3 -m benches in-process` starts a registry with the workload, and runs this beside
//! polaris-go.

use std::{
    env,
    error::Error,
    hint::black_box,
    time::{Duration, Instant},
};

use polaris_agent::{Balancer, Engine, LookupError, Request, ServiceKey};

const ROUND: Duration = Duration::from_millis(500);
const BATCH: u32 = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [registry, service] = arguments.as_slice() else {
        eprintln!("this needs a registry: run `python3 -m benches in-process`");
        return Ok(());
    };
    let (engine, service) = (Engine::connect(registry).await?, service.parse()?);

    let mut routed = Request::default();
    routed.headers.insert("x-group", "g9");
    routed.timeout = Some(Duration::from_secs(30));
    let group =
        engine.pick(&service, &routed).await?.instance.metadata.get("group").map(Into::into);
    assert_eq!(group, Some(String::from("g9")), "the route is not in force");
    println!("routed {}", nanoseconds_per_pick(&engine, &service, &routed).await?);

    let mut hashed = Request::default();
    hashed.lb = Some(Balancer::RingHash);
    hashed.key = Some("user-17".into());
    println!("hashed {}", nanoseconds_per_pick(&engine, &service, &hashed).await?);

    engine.shutdown().await;
    Ok(())
}

async fn nanoseconds_per_pick(
    engine: &Engine,
    service: &ServiceKey,
    request: &Request<'_>,
) -> Result<f64, LookupError> {
    // The first pick builds the subset and its table.
    engine.pick(service, request).await?;
    let (start, mut picks) = (Instant::now(), 0);
    while start.elapsed() < ROUND {
        for _ in 0..BATCH {
            black_box(engine.pick(black_box(service), black_box(request)).await?);
        }
        picks += BATCH;
    }
    Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(picks))
}
