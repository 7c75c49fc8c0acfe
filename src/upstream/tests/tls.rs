use std::{net::SocketAddr, sync::Arc};

use tempfile::NamedTempFile;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig, crypto::ring, pki_types::PrivateKeyDer,
        server::WebPkiClientVerifier,
    },
};

use super::*;
use crate::testing::{TestAgent, file, names::point};

/// A self-signed certificate, and its files.
struct Party {
    made: rcgen::CertifiedKey<rcgen::KeyPair>,
    cert: NamedTempFile,
    key: NamedTempFile,
}

impl Party {
    fn named(name: &str) -> Self {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        Self { cert: file(&made.cert.pem()), key: file(&made.signing_key.serialize_pem()), made }
    }

    /// Ends TLS in front of a registry. With `client`, only that party may connect.
    #[expect(deprecated, reason = "the product uses ring too")]
    async fn serve(&self, client: Option<&Self>) -> SocketAddr {
        let (mut trusted, provider) = (RootCertStore::empty(), Arc::new(ring::default_provider()));
        let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            trusted.add(client.made.cert.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(trusted.into(), provider.clone())
                .build()
                .unwrap()
        });
        let key = PrivateKeyDer::Pkcs8(self.made.signing_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier);
        let mut config = config.with_single_cert(vec![self.made.cert.der().clone()], key).unwrap();
        config.alpn_protocols = vec![b"h2".into()];
        let (acceptor, registry) = (TlsAcceptor::from(Arc::new(config)), node(1).listen().await);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let handshake = acceptor.accept(socket);
                tokio::spawn(async move {
                    let mut outer = handshake.await?;
                    copy_bidirectional(&mut outer, &mut TcpStream::connect(registry).await?).await
                });
            }
        });
        address
    }

    fn trusted_at(&self, upstream: impl std::fmt::Display) -> String {
        format!("upstream = '{upstream}'\n[cluster.tls]\nca_file = {:?}\n", self.cert.path())
    }
}

#[tokio::test]
async fn the_server_must_have_a_trusted_certificate_for_its_name() {
    let server = Party::named("tls.test");
    let address = server.serve(None).await;
    point("tls.test:8091", &[address]);
    expect_pick(&engine(&server.trusted_at("tls.test:8091")).await, 1).await;
    let renamed = server.trusted_at(address) + "server_name = 'tls.test'";
    expect_pick(&engine(&renamed).await, 1).await;

    expect_cause(&engine(&server.trusted_at(address)).await, "not valid for name").await;
    let stranger = Party::named("tls.test");
    expect_cause(&engine(&stranger.trusted_at("tls.test:8091")).await, "certificate").await;
}

#[tokio::test]
async fn a_certificate_may_name_an_address() {
    let server = Party::named("127.0.0.1");
    expect_pick(&engine(&server.trusted_at(server.serve(None).await)).await, 1).await;
}

#[tokio::test]
async fn the_agent_shows_its_own_certificate() {
    let (server, client) = (Party::named("127.0.0.1"), Party::named("agent"));
    let toml = server.trusted_at(server.serve(Some(&client)).await);
    let own = format!("cert_file = {:?}\nkey_file = {:?}", client.cert.path(), client.key.path());
    expect_pick(&engine(&format!("{toml}{own}")).await, 1).await;
    expect_cause(&engine(&toml).await, "127.0.0.1").await;
}

#[tokio::test]
async fn it_never_falls_back_to_plain_text() {
    let (plain, party) = (node(1), Party::named("127.0.0.1"));
    let engine = engine(&party.trusted_at(plain.listen().await)).await;
    expect_cause(&engine, "127.0.0.1").await;
    assert!(plain.connections_opened() > 0 && plain.streams_opened() == 0);
}

#[tokio::test]
async fn files_that_cannot_serve_stop_the_start() {
    let (party, other) = (Party::named("127.0.0.1"), Party::named("other"));
    let (cert, key, other_key) = (party.cert.path(), party.key.path(), other.key.path());
    for (tls, words) in [
        ("ca_file = 'no-such.pem'".to_owned(), "`cluster.tls.ca_file`"),
        (format!("ca_file = {key:?}"), "`cluster.tls.ca_file`"),
        (format!("ca_file = {cert:?}\ncert_file = {cert:?}"), "both"),
        (format!("ca_file = {cert:?}\ncert_file = {cert:?}\nkey_file = {cert:?}"), "`cluster.tls`"),
        (
            format!("ca_file = {cert:?}\ncert_file = {cert:?}\nkey_file = {other_key:?}"),
            "`cluster.tls`",
        ),
        (format!("ca_file = {cert:?}\nserver_name = 'a b'"), "`cluster.tls`"),
    ] {
        let toml = format!("upstream = '127.0.0.1:1'\n[cluster.tls]\n{tls}");
        let error = TestAgent::try_start(&toml).await.err().unwrap_or_else(|| panic!("{tls}"));
        assert!(error.detail().contains(words), "{error}");
    }
}
