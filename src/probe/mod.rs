//! TCP, HTTP and UDP probes. Each goes to the one host that it is given, and follows no redirect.

use std::{io, time::Duration};

use bytes::Bytes;
use http::{Method, Request, header::HOST};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket, lookup_host},
    time::timeout,
};

use crate::model::address;

const LONGEST_REPLY: usize = 64 << 10;

/// Where a probe goes, and how long all of it may take.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub host: &'a str,
    pub port: u16,
    pub timeout: Duration,
}

impl Target<'_> {
    pub(crate) async fn connect(self) -> io::Result<()> {
        timeout(self.timeout, TcpStream::connect((self.host, self.port))).await?.map(drop)
    }

    /// Sends `message`, and reads until the peer closes or `is_enough` says so.
    pub(crate) async fn tcp(
        self,
        message: &[u8],
        is_enough: impl Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<u8>> {
        let exchange = async {
            let mut stream = TcpStream::connect((self.host, self.port)).await?;
            stream.write_all(message).await?;
            let (mut stream, mut reply) = (stream.take(LONGEST_REPLY as u64), Vec::new());
            while !is_enough(&reply) && stream.read_buf(&mut reply).await? > 0 {}
            Ok(reply)
        };
        timeout(self.timeout, exchange).await?
    }

    /// Sends `message`, and returns the first datagram that comes back.
    pub(crate) async fn udp(self, message: &[u8]) -> io::Result<Vec<u8>> {
        let exchange = async {
            let peer =
                lookup_host((self.host, self.port)).await?.next().ok_or(io::ErrorKind::NotFound)?;
            let socket =
                UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
            socket.connect(peer).await?;
            socket.send(message).await?;
            let mut reply = Vec::with_capacity(LONGEST_REPLY);
            socket.recv_buf(&mut reply).await?;
            Ok(reply)
        };
        timeout(self.timeout, exchange).await?
    }

    /// Returns the status. `path` is the request's target as it is, and chooses no host.
    pub(crate) async fn http(
        self,
        method: Method,
        path: &str,
        headers: &[(String, String)],
        body: Bytes,
    ) -> io::Result<u16> {
        let mut request = Request::builder().method(method).uri(path);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        if !headers.iter().any(|(name, _)| HOST == name.as_str()) {
            request = request.header(HOST, address(self.host, self.port));
        }
        let request = request.body(Full::new(body)).map_err(io::Error::other)?;
        let exchange = async {
            let stream = TokioIo::new(TcpStream::connect((self.host, self.port)).await?);
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
            let mut response = std::pin::pin!(sender.send_request(request));
            let response = tokio::select! {
                response = &mut response => response,
                // The connection may end with the answer already handed over.
                _ = connection => response.await,
            };
            response.map(|response| response.status().as_u16()).map_err(io::Error::other)
        };
        timeout(self.timeout, exchange).await?
    }
}
