use tokio::time::{Instant, sleep, timeout};
use tokio_stream::StreamExt;
use tonic::{Code, transport::Endpoint};

use super::*;
use crate::{
    testing::scripted::{Method, When},
    wire::{code, hints},
};

#[tokio::test(start_paused = true)]
async fn an_outage_breaks_streams_and_silence_holds_calls() {
    let (server, mut client) = start();
    let requests = tokio_stream::once(request(DiscoverType::Routing, None));
    let replies = client.discover(requests.chain(tokio_stream::pending())).await;
    let mut replies = replies.unwrap().into_inner();
    assert!(replies.message().await.unwrap().unwrap().routing.is_some());

    server.silent();
    assert!(timeout(60 * SECOND, client.heartbeat(instance())).await.is_err());
    assert!(timeout(60 * SECOND, replies.message()).await.is_err());
    server.down();
    assert!(client.heartbeat(instance()).await.is_err());
    server.up();
    assert_eq!(replies.message().await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(code_of(client.heartbeat(instance()).await), code::SUCCESS);
    assert_eq!((server.streams_opened(), server.calls(Method::Heartbeat)), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_delayed_call_takes_effect_after_its_caller_gave_up() {
    let (server, mut client) = start();
    server.delay(When::BeforeEffect, 2 * SECOND);
    assert!(timeout(SECOND, client.register_instance(instance())).await.is_err());
    assert_eq!(server.instances(&orders()).len(), 0);
    sleep(2 * SECOND).await;
    assert_eq!(server.instances(&orders()).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn random_delays_follow_their_seed() {
    let (server, mut client) = start();
    let mut delay = async |seed| {
        server.delay_randomly(When::AfterEffect, 100 * SECOND, seed);
        let start = Instant::now();
        client.heartbeat(instance()).await.unwrap();
        start.elapsed().as_secs()
    };
    assert_eq!(delay(1).await, delay(1).await);
    assert_ne!(delay(1).await, delay(2).await);
}

#[tokio::test]
async fn refusals_travel_in_the_body() {
    let (server, mut client) = start();
    server.require_token("secret");
    let refusal = ask(&server, request(DiscoverType::Instance, None)).await;
    assert_eq!((refusal.code(), refusal.r#type, refusal.service), (code::NOT_ALLOWED, 0, None));
    assert_eq!(code_of(client.heartbeat(instance()).await), code::SUCCESS);

    server.refuse_next(Method::Register, &[code::SAME_INSTANCE_IN_FLIGHT]);
    for expected in [code::SAME_INSTANCE_IN_FLIGHT, code::SUCCESS] {
        let mut request = tonic::Request::new(instance());
        request.metadata_mut().insert("x-polaris-token", "secret".parse().unwrap());
        assert_eq!(code_of(client.register_instance(request).await), expected);
    }
    assert_eq!(server.last_token().as_deref(), Some("secret"));

    let mut hints = hints::change_hints_client::ChangeHintsClient::new(server.transport());
    assert_eq!(hints.watch(hints::HintsRequest {}).await.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn it_stops_and_listens_again_on_one_port() {
    let server = Scripted::new();
    let address = server.listen().await;
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    let mut client = PolarisGrpcClient::new(endpoint.connect().await.unwrap());
    assert_eq!(code_of(client.register_instance(instance()).await), code::SUCCESS);

    server.stop().await;
    assert!(endpoint.connect().await.is_err());
    assert!(client.heartbeat(instance()).await.is_err());

    assert_eq!(server.listen().await, address);
    let mut client = PolarisGrpcClient::new(endpoint.connect().await.unwrap());
    assert_eq!(code_of(client.heartbeat(instance()).await), code::SUCCESS);
    assert_eq!(server.connections_opened(), 2);
}
