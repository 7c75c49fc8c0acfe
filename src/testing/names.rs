//! Host names for tests. Those under `.test` are answered here, and never reach a resolver.

use std::{collections::BTreeMap, io, net::SocketAddr};

use parking_lot::Mutex;

static NAMES: Mutex<BTreeMap<String, Vec<SocketAddr>>> = Mutex::new(BTreeMap::new());

/// Makes `server`, a `HOST:PORT`, stand for `nodes`.
pub(crate) fn point(server: &str, nodes: &[SocketAddr]) {
    NAMES.lock().insert(server.into(), nodes.into());
}

pub(crate) async fn lookup_host(server: &str) -> io::Result<impl Iterator<Item = SocketAddr>> {
    let nodes = match server.contains(".test:") {
        true => NAMES.lock().get(server).cloned().ok_or(io::Error::other("no such name"))?,
        false => tokio::net::lookup_host(server).await?.collect(),
    };
    Ok(nodes.into_iter())
}
