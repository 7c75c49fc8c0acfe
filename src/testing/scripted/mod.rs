//! A scripted Polaris server. It behaves as v1.18.1 was seen to, traps included, and shares no
//! code with the embedded registry.
//!
//! ```ignore
//! let server = Scripted::new();
//! let transport = server.transport();    // in process: works on tokio's paused clock
//! let address = server.listen().await;   // or over loopback; `stop`, then `listen` again
//!
//! server.answer(json!({"type": "INSTANCE", "service": {"namespace": "shop", "name": "orders"},
//!     "instances": [{"host": "127.0.0.1", "port": 9000, "weight": 100, "healthy": true}]}));
//! server.publish(["shop", "orders", "app.yaml"], "pool: 4");
//! server.refuse_next(Method::Register, &[code::SAME_INSTANCE_IN_FLIGHT]);
//! server.down();
//! assert_eq!(server.calls(Method::Register), 2);
//! ```
//!
//! | File | Behaviour, and its controls |
//! |---|---|
//! | `calls` | Outages, delays, refusals, tokens and counts, for every call |
//! | `network` | The two ways in. One port serves both naming and config. |
//! | `instances` | Registration, heartbeats, lag and an operator's edits |
//! | `discover` | Discover replies and canned answers |
//! | `files` | Config files: drafts, releases, gray releases and deletion |
//! | `naming`, `config` | The gRPC services |
//!
//! Nothing runs in the background: each call first works out what time has done, by tokio's clock.

mod calls;
mod config;
mod discover;
mod encryption;
mod files;
mod getters;
mod instances;
mod naming;
mod network;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use calls::{Method, When};
use parking_lot::{Mutex, MutexGuard};

/// A handle on the server. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Scripted(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    calls: calls::Calls,
    network: network::Network,
    instances: instances::Instances,
    answers: discover::Answers,
    files: files::Files,
    location: Option<crate::wire::v1::Location>,
}

impl Scripted {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// Loses every service, instance, canned answer and config file. Controls and counts stay.
    pub(crate) fn wipe(&self) {
        let mut state = self.state();
        state.instances.wipe();
        state.answers.wipe();
        state.files.wipe();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        state.instances.catch_up();
        state
    }
}
