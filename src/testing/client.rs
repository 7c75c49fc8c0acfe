//! A small HTTP client for tests: a new connection for each call.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use crate::api::Address;

#[derive(Clone)]
pub(crate) struct Client {
    pub address: Address,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `null` if the body is not JSON.
    pub json: Value,
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Asserts an error's status and code, and that its detail holds `words`.
    #[track_caller]
    pub(crate) fn assert_problem(&self, status: u16, code: &str, words: &str) {
        assert_eq!(
            (self.status, self.json["code"].as_str()),
            (status, Some(code)),
            "{}",
            self.text
        );
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert!(self.json["detail"].as_str().unwrap().contains(words), "{}", self.text);
    }
}

impl Client {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, headers: Vec::new() }
    }

    /// A client that also sends this header.
    pub(crate) fn with(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.into(), value.into()));
        client
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.call("GET", path, "").await
    }

    /// `body` is JSON or text.
    pub(crate) async fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.call("POST", path, body.to_string()).await
    }

    pub(crate) async fn call(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Reply {
        let (head, body) = self.send(method, path, body.into()).await.into_parts();
        let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        let json = serde_json::from_str(&text).unwrap_or_default();
        Reply { status: head.status.as_u16(), headers: head.headers, text, json }
    }

    /// Opens an event stream. Dropping it hangs up.
    pub(crate) async fn events(&self, path: &str) -> Events {
        let response =
            self.with("accept", "text/event-stream").send("GET", path, Bytes::new()).await;
        assert_eq!(response.status(), 200);
        Events { body: response.into_body(), unread: Vec::new() }
    }

    async fn send(&self, method: &str, path: &str, body: Bytes) -> http::Response<Incoming> {
        let socket = match &self.address {
            Address::Tcp(address) => Either::Left(TcpStream::connect(address).await.unwrap()),
            Address::Unix(path) => Either::Right(UnixStream::connect(path).await.unwrap()),
        };
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        let mut request = Request::builder().method(method).uri(path);
        if !self.headers.iter().any(|(name, _)| name == "host") {
            request = request.header("host", "localhost");
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        sender.send_request(request.body(Full::new(body)).unwrap()).await.unwrap()
    }
}

pub(crate) struct Events {
    body: Incoming,
    unread: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Event {
    /// Empty for a plain message.
    pub name: String,
    pub id: String,
    pub data: Value,
}

impl Events {
    /// The next event, passing over comments; `None` at the stream's end.
    pub(crate) async fn next(&mut self) -> Option<Event> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                let frame =
                    tokio::time::timeout(std::time::Duration::from_secs(60), self.body.frame());
                self.unread.extend(
                    frame.await.expect("an event").and_then(Result::ok)?.into_data().unwrap(),
                );
                continue;
            };
            let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field =
                |name| block.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
            if let Some(data) = field("data: ") {
                let (name, id) =
                    (field("event: ").unwrap_or_default(), field("id: ").unwrap_or_default());
                return Some(Event { name, id, data: serde_json::from_str(&data).unwrap() });
            }
        }
    }
}
