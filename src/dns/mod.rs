//! The DNS door.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use crate::{Engine, model::Error};

#[derive(Default)]
pub(crate) struct Counts {}

pub(crate) struct Options {
    pub listen: Option<SocketAddr>,
    pub suffix: String,
    pub ttl: Duration,
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub(crate) struct Server(SocketAddr);

impl Server {
    pub(crate) fn bind(options: &Options) -> Result<Option<Self>, Error> {
        Ok(options.listen.map(Self))
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0
    }

    pub(crate) fn counts(&self) -> Arc<Counts> {
        Arc::default()
    }

    pub(crate) fn serve(self, _: &Engine, _: &tokio::runtime::Handle) -> io::Result<()> {
        Ok(())
    }
}
