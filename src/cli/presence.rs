//! Keeps the program of `exec` registered.
//!
//! A held connection is its sign of life. When that ends, it holds again, and registers again only
//! if the agent has forgotten it: registering would undo an operator's drain.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::future::select_ok;
use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use super::{
    Exit, Failure, Outcome,
    client::Client,
    output::{Changes, items, note, text},
    registration::{Draining, Handle, Instance, REGISTRATIONS, check_drained, describe},
};
use crate::{Registration, probe::Target};

const RETRY: Duration = Duration::from_millis(200);
const SLOW_START: Duration = Duration::from_secs(10);
/// The agent writes to a held stream every 15 seconds.
const SILENCE: Duration = Duration::from_secs(45);
/// How long leaving waits for an agent that may be restarting.
const RESTART: Duration = Duration::from_secs(3);

pub(super) struct Presence {
    client: Client,
    instance: Instance,
    body: String,
    /// Locked while registering, so that leaving comes wholly before or after.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    registration: Option<Value>,
    leaving: bool,
}

impl Presence {
    pub fn new(client: Client, instance: Instance) -> Outcome<Self> {
        let body = instance.body(json!({"type": "connection"}))?;
        // Now, since the agent would refuse it only once the program runs.
        let registration: Registration = serde_json::from_str(&body).map_err(Failure::other)?;
        registration.check_configured()?;
        Ok(Self { client, instance, body, state: Mutex::default() })
    }

    /// A second start fails to bind, and on leaving would deregister the first.
    pub async fn refuse_second_start(&self) -> Outcome {
        let (Instance { port, host, owner, .. }, key) = (&self.instance, self.instance.key()?);
        let Ok(Ok(listed)) = timeout(RETRY * 5, self.client.get(REGISTRATIONS)).await else {
            return Ok(());
        };
        let is_twin = |it: &&Value| {
            it["namespace"] == key.namespace
                && it["service"] == key.name
                && it["port"] == *port
                && host.as_ref().is_none_or(|host| it["host"] == **host)
                && it["state"] == "registered"
        };
        match items(&listed["registrations"]).iter().find(is_twin) {
            Some(twin) if owner.is_none() && self.is_listening().await => {
                Err(Failure::other(format!(
                    "{} is registered and answers already; to share its port, give --owner",
                    describe(twin)
                )))
            }
            _ => Ok(()),
        }
    }

    /// Ends only if the first registration is refused.
    pub async fn keep(&self) -> Outcome<Infallible> {
        self.port_answers().await;
        let (mut notes, mut handle) = (Changes::default(), None);
        loop {
            let outcome = match &handle {
                None => {
                    self.register().await.map(|found| handle = found.map(|it| self.handle(&it)))
                }
                Some(held) => self.hold(held, &mut notes).await,
            };
            match outcome {
                Ok(()) if handle.is_some() => continue,
                Ok(()) => return std::future::pending().await,
                Err(failure) if failure.exit == Exit::NotFound && handle.is_some() => handle = None,
                Err(failure) if failure.is_refusal() && self.registration().await.is_none() => {
                    return Err(failure);
                }
                Err(failure) => notes.note(format!("{}; trying again", failure.message)),
            }
            sleep(RETRY).await;
        }
    }

    async fn is_listening(&self) -> bool {
        let Instance { port, ref host, .. } = self.instance;
        let hosts = ["127.0.0.1", "::1"].into_iter().chain(host.as_deref());
        let connect = |host| Box::pin(Target { host, port, timeout: RESTART }.connect());
        select_ok(hosts.map(connect)).await.is_ok()
    }

    async fn port_answers(&self) {
        let (port, started, mut notes) = (self.instance.port, Instant::now(), Changes::default());
        while !self.is_listening().await {
            if started.elapsed() > SLOW_START {
                notes.note(format!(
                    "port {port} does not answer yet; if the program listens on one address that is \
                     not loopback, give it as --host"
                ));
            }
            sleep(RETRY / 4).await;
        }
    }

    /// `None` once it is leaving.
    async fn register(&self) -> Outcome<Option<Value>> {
        let mut state = self.state.lock().await;
        if state.leaving {
            return Ok(None);
        }
        let answer = self.client.json(Method::POST, REGISTRATIONS, self.body.clone()).await?;
        state.registration = Some(answer);
        Ok(state.registration.clone())
    }

    /// Lasts as long as the stream does.
    async fn hold(&self, handle: &Handle, notes: &mut Changes) -> Outcome {
        let path = format!("{}/hold", handle.path);
        let mut stream = self.client.open(Method::GET, &path, Bytes::new()).await?;
        let held = self.client.get(&handle.path).await?;
        let cause = held["last_error"].as_str().map(|cause| format!(": {cause}"));
        notes.note(format!(
            "{} is {}{}",
            describe(&held),
            text(&held["state"]),
            cause.unwrap_or_default()
        ));
        while let Ok(Some(Ok(_))) = timeout(SILENCE, stream.frame()).await {}
        sleep(RETRY).await;
        Ok(())
    }

    async fn registration(&self) -> Option<Value> {
        self.state.lock().await.registration.clone()
    }

    fn handle(&self, registration: &Value) -> Handle {
        Handle::new(registration, self.instance.owner.clone())
    }

    pub async fn drain(&self, times: Draining) {
        let drain = async |registration: &Value| {
            check_drained(&self.handle(registration).drain(&self.client, times).await?)
        };
        self.leave("draining", times.longest(), drain).await;
    }

    pub async fn deregister(&self) {
        let delete =
            async |registration: &Value| self.handle(registration).delete(&self.client).await;
        self.leave("deregistering", RESTART, delete).await;
    }

    /// A step that fails is noted, and holds up nothing: the instance dies with its connection.
    async fn leave(&self, doing: &str, longest: Duration, step: impl AsyncFn(&Value) -> Outcome) {
        let attempts = async {
            self.state.lock().await.leaving = true;
            let Some(registration) = self.registration().await else { return Ok(()) };
            note(format!("{doing} {}", describe(&registration)));
            let deadline = Instant::now() + RESTART;
            loop {
                match step(&registration).await {
                    Err(failure) if failure.exit == Exit::NoAgent && Instant::now() < deadline => {
                        sleep(RETRY).await;
                    }
                    outcome => return outcome.map_err(|failure| failure.message),
                }
            }
        };
        let outcome = timeout(longest + RESTART, attempts).await;
        if let Err(cause) = outcome.unwrap_or_else(|_| Err("the agent does not answer".into())) {
            note(format!("{doing} failed: {cause}"));
        }
    }
}
