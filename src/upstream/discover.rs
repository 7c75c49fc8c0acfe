//! The Discover stream. Replies carry no request id and may carry the wrong type, so they are
//! matched to requests by order alone.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::{
    link::{self, Connection, Link},
    naming::refusal,
};
use crate::{
    model::{Error, InstanceList, RuleKind, ServiceInfo, ServiceKey},
    wire::{
        self, DiscoverType, code,
        v1::{DiscoverRequest, DiscoverResponse, Service, polaris_grpc_client::PolarisGrpcClient},
    },
};

/// Polaris v1.18.1 keeps every request and reply until the stream ends.
const REQUESTS_PER_STREAM: usize = 2_000;
/// Room for well over 100,000 instances in one service.
const LARGEST_REPLY: usize = 256 << 20;
/// Longer lists are converted off the runtime.
const LARGE_LIST: usize = 1_000;

/// What can be asked about a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Topic {
    Instances,
    /// The services of the key's namespace, or of all for an empty one.
    Services,
    Rules(RuleKind),
}

pub(crate) struct Query {
    pub service: ServiceKey,
    pub topic: Topic,
    /// The server's revision of what the asker holds; empty for nothing.
    pub revision: String,
}

pub(crate) enum Reply {
    Unchanged,
    /// `None` for a service that the registry does not know.
    Instances(Option<InstanceList>),
    Services(Vec<ServiceInfo>),
    Rules(RuleKind, Value),
    Refused(Error),
}

pub(crate) struct Discovery {
    link: Link,
    session: Option<Session>,
}

/// What holds for as long as one connection does.
struct Session {
    connection: Arc<Connection>,
    /// Rule types that this server does not know.
    lacking: Vec<Topic>,
    stream: Option<Stream>,
}

struct Stream {
    requests: mpsc::UnboundedSender<DiscoverRequest>,
    replies: Streaming<DiscoverResponse>,
    asked: usize,
}

impl Discovery {
    pub(crate) fn new(link: Link) -> Self {
        Self { link, session: None }
    }

    /// Sends all `queries` at once, and hands over each reply with its query's index and the
    /// server's revision. An error means a break in contact: the registry may have changed unseen.
    pub(crate) async fn exchange(
        &mut self,
        queries: &[Query],
        mut deliver: impl FnMut(usize, Reply, String),
    ) -> Result<(), Error> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => {
                Session { connection: self.link.connect().await?, lacking: vec![], stream: None }
            }
        };
        let mut asked = Vec::with_capacity(queries.len());
        for (index, query) in queries.iter().enumerate() {
            match query.topic {
                Topic::Rules(kind) if session.lacking.contains(&query.topic) => {
                    deliver(index, Reply::Rules(kind, Value::Null), String::new());
                }
                _ => asked.push((index, query)),
            }
        }
        if !asked.is_empty() {
            let (connection, deadline) = (&session.connection, self.link.timeout());
            let requests = asked.iter().map(|(_, query)| request(query));
            let mut stream = self.send(connection, session.stream.take(), requests).await?;
            for (index, query) in asked {
                let reply = self.link.answer(connection, deadline, stream.reply_to(query)).await?;
                if reply.code == Some(code::UNKNOWN_DISCOVER_TYPE) {
                    session.lacking.push(query.topic);
                }
                let revision = reply.service.as_ref().and_then(|service| service.revision.clone());
                deliver(index, read(query, reply).await, revision.unwrap_or_default());
            }
            session.stream = Some(stream);
        }
        self.session = Some(session);
        Ok(())
    }

    /// Resolves when contact breaks between exchanges.
    pub(crate) async fn broken(&mut self) {
        let Some(Session { connection, stream: Some(stream), .. }) = &mut self.session else {
            return std::future::pending().await;
        };
        if let Some(ending) =
            connection.abandoned.run_until_cancelled(stream.replies.message()).await
        {
            let cause = ending.err().map(|status| link::describe(&status));
            self.link.broke(connection, cause.as_deref().unwrap_or("it ended the stream"));
        }
        self.session = None;
    }

    async fn send(
        &self,
        connection: &Connection,
        open: Option<Stream>,
        requests: impl ExactSizeIterator<Item = DiscoverRequest>,
    ) -> Result<Stream, Error> {
        let asked = requests.len();
        // A send fails only on a broken stream, which the next read reports.
        let queue =
            |sender: &mpsc::UnboundedSender<_>| requests.for_each(|one| drop(sender.send(one)));
        if let Some(mut stream) = open.filter(|stream| stream.asked < REQUESTS_PER_STREAM) {
            stream.asked += asked;
            queue(&stream.requests);
            return Ok(stream);
        }
        // Polaris sends its headers with the first reply, so requests must be waiting before the call.
        let (requests, outgoing) = mpsc::unbounded_channel();
        queue(&requests);
        let mut client = PolarisGrpcClient::new(connection.transport.clone())
            .max_decoding_message_size(LARGEST_REPLY);
        let call = client.discover(self.link.request(UnboundedReceiverStream::new(outgoing), None));
        let replies = self.link.within(connection, self.link.timeout(), call).await?.into_inner();
        Ok(Stream { requests, replies, asked })
    }
}

impl Stream {
    async fn reply_to(&mut self, query: &Query) -> Result<DiscoverResponse, Status> {
        let reply = self.replies.message().await.map_err(|status| match status.code() {
            // Whatever the cause, the replies that follow are lost with this one.
            tonic::Code::ResourceExhausted | tonic::Code::OutOfRange => {
                Status::aborted(status.message())
            }
            _ => status,
        })?;
        let reply = reply.ok_or_else(|| Status::aborted("it ended the stream"))?;
        let name = reply.service.as_ref().and_then(|service| service.name.as_deref());
        match name {
            Some(name) if !name.is_empty() && name != query.service.name => {
                Err(Status::aborted(format!("it answered for {name:?} out of order")))
            }
            _ => Ok(reply),
        }
    }
}

fn request(query: &Query) -> DiscoverRequest {
    let kind = match query.topic {
        Topic::Instances => DiscoverType::Instance,
        Topic::Services => DiscoverType::Services,
        Topic::Rules(kind) => wire::discover_type(kind),
    };
    let service = Service { revision: Some(query.revision.clone()), ..(&query.service).into() };
    DiscoverRequest { r#type: kind.into(), service: Some(service), ..Default::default() }
}

async fn read(query: &Query, reply: DiscoverResponse) -> Reply {
    match (reply.code.unwrap_or_default(), query.topic) {
        (code::NO_CHANGE, _) => Reply::Unchanged,
        (code::SUCCESS, Topic::Instances) if reply.instances.len() > LARGE_LIST => {
            let service = query.service.clone();
            match tokio::task::spawn_blocking(move || wire::instance_list(&service, reply)).await {
                Ok(list) => Reply::Instances(Some(list)),
                Err(error) => Reply::Refused(refusal(0, Some(error.to_string()))),
            }
        }
        (code::SUCCESS, Topic::Instances) => {
            Reply::Instances(Some(wire::instance_list(&query.service, reply)))
        }
        (code::SUCCESS, Topic::Services) => {
            Reply::Services(reply.services.into_iter().map(ServiceInfo::from).collect())
        }
        (code::SUCCESS, Topic::Rules(kind)) => {
            Reply::Rules(kind, wire::rule_document(kind, &reply))
        }
        (code::NOT_FOUND | code::SERVICE_NOT_FOUND, Topic::Instances) => Reply::Instances(None),
        (code::NOT_FOUND, Topic::Services) => Reply::Services(Vec::new()),
        (
            code::NOT_FOUND | code::SERVICE_NOT_FOUND | code::UNKNOWN_DISCOVER_TYPE,
            Topic::Rules(kind),
        ) => Reply::Rules(kind, Value::Null),
        (other, _) => Reply::Refused(refusal(other, reply.info)),
    }
}
