//! Probing an app: for its liveness, and before a delayed registration.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::Method;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Core,
    liveness::Probe,
    spec::Spec,
    state::{Admission, State},
    table::Entry,
};
use crate::{policy::lossless::Delay, probe::Target};

impl Core {
    /// Starts the probes that the registration names, in place of any that run.
    pub(super) fn start_probing(self: &Arc<Self>, entry: &Arc<Entry>, state: &mut State) {
        state.probing.take().inspect(CancellationToken::cancel);
        state.probe_error = None;
        let spec = state.wish.spec.clone();
        let Some(probe) = spec.probe.clone() else { return };
        let (core, entry) = (self.clone(), entry.clone());
        state.probing = Some(self.spawn_cancellable(async move {
            let mut turns = interval(probe.interval);
            turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                turns.tick().await;
                let failure = Box::pin(run(&probe, &spec.host)).await.err();
                core.update(&entry, |state| {
                    state.life.probed(failure.is_none(), probe.failures, Instant::now());
                    state.probe_error = failure
                        .map(|cause| format!("the probe of port {} failed: {cause}", probe.port));
                });
            }
        }));
    }

    /// Lets a new process into rotation once `delay` is over.
    pub(super) fn admit_after(self: &Arc<Self>, entry: &Arc<Entry>, delay: Option<Delay>) {
        self.update(entry, |state| {
            if state.admission != Admission::RuleAsked {
                return;
            }
            let Some(delay) = delay else { return state.admission = Admission::Admitted };
            let (core, entry, spec) = (self.clone(), entry.clone(), state.wish.spec.clone());
            state.admission = Admission::Delayed;
            state.delaying = Some(self.spawn_cancellable(async move {
                sit_out(delay, &spec).await;
                core.update(&entry, |state| {
                    if state.admission == Admission::Delayed {
                        state.admission = Admission::Admitted;
                    }
                });
            }));
        });
    }

    fn spawn_cancellable(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> CancellationToken {
        let token = CancellationToken::new();
        let task = token.clone().run_until_cancelled_owned(task);
        self.context.tasks.spawn(async { task.await.unwrap_or_default() });
        token
    }
}

async fn run(probe: &Probe, host: &str) -> io::Result<()> {
    let target = Target { host, port: probe.port, timeout: probe.timeout };
    let Some(path) = &probe.path else { return target.connect().await };
    match target.http(Method::GET, path, &[], Bytes::new()).await? {
        200..400 => Ok(()),
        status => Err(io::Error::other(format!("status {status}"))),
    }
}

async fn sit_out(delay: Delay, spec: &Spec) {
    let (method, path, pause) = match delay {
        Delay::Time(time) => return sleep(time).await,
        Delay::HealthCheck { method, path, interval } => (method, path, interval),
    };
    let method = method.parse().unwrap_or(Method::GET);
    let timeout = (pause / 2).max(Duration::from_secs(1));
    let target = Target { host: &spec.host, port: spec.port, timeout };
    while !matches!(target.http(method.clone(), &path, &[], Bytes::new()).await, Ok(200..300)) {
        sleep(pause.max(Duration::from_millis(100))).await;
    }
}
