//! Whole engines that share a limit through this limiter, on a paused clock.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

use crate::{
    Degraded, Engine, Quota, Request, ServiceKey,
    registry::limiter::service,
    testing::{engine_on, eventually, scripted::Scripted},
    wire::Transport,
};

/// A scripted registry, and beside it a limiter that can be stopped.
#[derive(Clone)]
struct Cluster {
    registry: Scripted,
    limiter: Arc<Mutex<(Transport, CancellationToken)>>,
    delay: Arc<Delay>,
    dials: Arc<AtomicUsize>,
}

/// For each message, each way. Each half of an open stream holds a clone of the `Arc`.
struct Delay(Arc<Mutex<Duration>>);

fn fresh_limiter() -> (Transport, CancellationToken) {
    (
        Transport::new(ServiceExt::<http::Request<Body>>::map_err(service(), BoxError::from)),
        CancellationToken::new(),
    )
}

impl Cluster {
    fn new(amount: u32, duration: &str) -> Self {
        let cluster = Self {
            registry: Scripted::new(),
            limiter: Arc::new(Mutex::new(fresh_limiter())),
            delay: Arc::new(Delay(Arc::new(Mutex::new(Duration::from_millis(1))))),
            dials: Arc::default(),
        };
        cluster.registry.answer(json!({
            "type": "INSTANCE", "service": {"namespace": "Polaris", "name": "polaris.limiter"},
            "instances": [{"id": "1", "host": "127.0.0.1", "port": 1, "weight": 100, "healthy": true,
                "metadata": {"protocol": "grpc", "embedded": "true"}}],
        }));
        cluster.limit(json!([{"maxAmount": amount, "validDuration": duration}]));
        cluster
    }

    fn limit(&self, amounts: Value) {
        self.registry.answer(json!({
            "type": "RATE_LIMIT", "service": {"namespace": "shop", "name": "orders"},
            "rateLimit": {"rules": [{"id": "qps", "namespace": "shop", "service": "orders", "amounts": amounts}]},
        }));
    }

    fn stop_limiter(&self) {
        self.limiter.lock().1.cancel();
    }

    fn start_limiter(&self) {
        *self.limiter.lock() = fresh_limiter();
    }

    fn open_streams(&self) -> usize {
        (Arc::strong_count(&self.delay.0) - 1).div_ceil(2)
    }

    fn carry(&self, body: Body, life: &CancellationToken) -> Body {
        let delay = self.delay.0.clone();
        let frames =
            BodyStream::new(body).take_until(life.clone().cancelled_owned()).then(move |frame| {
                let delay = *delay.lock();
                async move {
                    sleep(delay).await;
                    frame
                }
            });
        Body::new(StreamBody::new(frames))
    }

    async fn serve(self, request: http::Request<Body>) -> Result<http::Response<Body>, BoxError> {
        if !request.uri().path().starts_with("/polaris.metric") {
            return Ok(self.registry.transport().oneshot(request).await?);
        }
        self.dials.fetch_add(1, Relaxed);
        let (limiter, life) = self.limiter.lock().clone();
        if life.is_cancelled() {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        let response = limiter.oneshot(request.map(|body| self.carry(body, &life))).await?;
        Ok(response.map(|body| self.carry(body, &life)))
    }

    /// Engines that have each made a call, and have joined the limiter.
    async fn engines(&self, count: usize) -> Vec<Engine> {
        let mut engines = Vec::new();
        for _ in 0..count {
            let cluster = self.clone();
            let transport = tower::service_fn(move |request| cluster.clone().serve(request));
            let engine = engine_on(Transport::new(transport), "").await;
            ask(&engine).await;
            engines.push(engine);
        }
        sleep(Duration::from_secs(1)).await;
        engines
    }
}

async fn ask(engine: &Engine) -> Quota {
    engine.quota(&ServiceKey::new("shop", "orders"), &Request::default(), 1).await.unwrap()
}

async fn is_shared(engine: &Engine) -> bool {
    ask(engine).await.freshness.degraded != Some(Degraded::LocalQuota)
}

/// Asks each engine every 5 ms, all at the same instant, and counts each one's grants.
async fn load(engines: &[Engine], seconds: u32) -> Vec<u32> {
    let mut grants = vec![0; engines.len()];
    for _ in 0..seconds * 200 {
        for (engine, grants) in engines.iter().zip(&mut grants) {
            *grants += u32::from(ask(engine).await.allowed());
        }
        sleep(Duration::from_millis(5)).await;
    }
    grants
}

#[tokio::test(start_paused = true)]
async fn three_busy_agents_grant_within_three_percent_of_the_limit() {
    for delay in [0, 5] {
        let cluster = Cluster::new(100, "1s");
        *cluster.delay.0.lock() = Duration::from_millis(delay);
        let engines = cluster.engines(3).await;
        load(&engines, 2).await;
        let grants = load(&engines, 10).await;
        assert!((970..=1030).contains(&grants.iter().sum::<u32>()), "{delay} ms: {grants:?}");
        assert!(grants.iter().all(|each| *each > 300), "{delay} ms: {grants:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_busy_agent_among_idle_ones_gets_the_whole_limit() {
    let engines = Cluster::new(100, "1s").engines(5).await;
    load(&engines[..1], 2).await;
    assert_eq!(load(&engines[..1], 10).await, [1000]);

    sleep(Duration::from_secs(3)).await;
    let mut burst = 0;
    for _ in 0..200 {
        burst += u32::from(ask(&engines[1]).await.allowed());
    }
    assert_eq!(burst, 100);
}

#[tokio::test(start_paused = true)]
async fn a_long_window_outlasts_idleness_and_a_restart_of_the_limiter() {
    let cluster = Cluster::new(50, "31536000s");
    let engines = cluster.engines(2).await;
    for _ in 0..20 {
        assert!(ask(&engines[0]).await.allowed());
        sleep(Duration::from_millis(100)).await;
    }
    sleep(Duration::from_secs(120)).await;
    assert!(is_shared(&engines[0]).await);
    sleep(Duration::from_secs(1)).await;

    cluster.stop_limiter();
    cluster.start_limiter();
    sleep(Duration::from_secs(5)).await;
    let late = cluster.engines(1).await;
    // The second agent is idle, so its one grant is lost with the limiter.
    assert_eq!(load(&late, 1).await, [50 - 22 - 1]);
}

#[tokio::test(start_paused = true)]
async fn an_edited_amount_reaches_the_limiter_and_stays() {
    let cluster = Cluster::new(100, "1s");
    let engines = cluster.engines(1).await;
    cluster.limit(json!([{"maxAmount": 150, "validDuration": "1s"}]));
    load(&engines, 8).await;
    assert_eq!(load(&engines, 2).await, [300]);

    cluster.stop_limiter();
    cluster.start_limiter();
    load(&engines, 3).await;
    assert_eq!(load(&engines, 2).await, [300]);
}

#[tokio::test(start_paused = true)]
async fn the_limiter_may_stop_and_start_a_hundred_times() {
    let cluster = Cluster::new(100, "1s");
    let engines = cluster.engines(2).await;
    for _ in 0..100 {
        cluster.stop_limiter();
        eventually("it falls back", async || !is_shared(&engines[0]).await).await;
        cluster.start_limiter();
        eventually("it shares again", async || is_shared(&engines[0]).await).await;
    }
    assert!(cluster.dials.load(Relaxed) <= 2 * 2 * 101);
    load(&engines, 4).await;
    assert_eq!(cluster.open_streams(), 2);

    cluster.stop_limiter();
    load(&engines, 2).await;
    let dials = cluster.dials.load(Relaxed);
    assert_eq!(load(&engines, 10).await, [500, 500]);
    assert!(cluster.dials.load(Relaxed) - dials <= 2 * 20);
    let status = engines[0].0.quotas.status().limiter;
    assert_eq!((status.nodes.len(), status.local_counters), (0, 1));
    assert!(status.error.unwrap().contains("refused"));
}

#[tokio::test(start_paused = true)]
async fn a_limiter_that_goes_silent_is_given_up() {
    let cluster = Cluster::new(100, "1s");
    let engines = cluster.engines(1).await;
    *cluster.delay.0.lock() = Duration::from_secs(3600);
    sleep(Duration::from_millis(2100)).await;
    assert!(!is_shared(&engines[0]).await);
    *cluster.delay.0.lock() = Duration::ZERO;
    eventually("it shares again", async || is_shared(&engines[0]).await).await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_agent_hangs_up_and_forgets() {
    let cluster = Cluster::new(100, "1s");
    let engines = cluster.engines(1).await;
    assert_eq!(engines[0].0.quotas.status().limiter.nodes[0].counters, 1);
    sleep(Duration::from_secs(40)).await;
    assert_eq!(cluster.open_streams(), 0);
    assert!(engines[0].0.quotas.status().limiter.nodes.is_empty());
}
