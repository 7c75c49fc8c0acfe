//! What a gRPC client speaks through: a channel, or a server in this process.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tonic::{Status, body::Body};
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

type Request = http::Request<Body>;
type Response = http::Response<Body>;

/// A named type with a named error, because the compiler cannot prove a future `Send` that holds a
/// client over boxed ones.
#[derive(Clone)]
pub(crate) struct Transport(BoxCloneSyncService<Request, Response, Status>);

impl Transport {
    pub(crate) fn new<S>(service: S) -> Self
    where
        S: Service<Request, Response = Response, Error = BoxError> + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
    {
        Self(BoxCloneSyncService::new(service.map_err(Status::from_error)))
    }
}

impl Service<Request> for Transport {
    type Response = Response;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response, Status>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.0.call(request)
    }
}
