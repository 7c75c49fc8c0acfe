use tokio::time::advance;

use super::*;
use crate::{model::Location, wire::code};

async fn listed(server: &Scripted) -> Vec<v1::Instance> {
    ask(server, request(DiscoverType::Instance, None)).await.instances
}

#[tokio::test(start_paused = true)]
async fn registering_replaces_all_but_isolation_and_shows_after_the_lag() {
    let (server, mut client) = start();
    let id = server.add_instance(instance());
    assert_eq!(id, "ab2d5cb54616d4561d391df12b1093d2d8c13256");
    server.edit_instance(&id, |one| (one.isolate, one.weight) = (Some(true), Some(7)));
    server.set_lag(SECOND);

    assert_eq!(code_of(client.register_instance(instance()).await), code::SUCCESS);
    assert_eq!(listed(&server).await[0].weight, Some(7));
    advance(SECOND).await;
    let now = &listed(&server).await[0];
    assert_eq!((now.isolate, now.weight), (Some(true), Some(100)));

    let bad = v1::Instance { port: Some(65_536), ..instance() };
    assert_eq!(code_of(client.register_instance(bad).await), code::INVALID_PORT);
}

#[tokio::test(start_paused = true)]
async fn an_old_instance_stays_listed_after_deregistering_until_its_beats_stop() {
    let (server, mut client) = start();
    server.add_instance(instance());
    client.deregister_instance(instance()).await.unwrap();
    assert_eq!(listed(&server).await, []);

    server.add_instance(instance());
    advance(6 * SECOND).await;
    assert_eq!(code_of(client.deregister_instance(instance()).await), code::SUCCESS);
    assert!(listed(&server).await[0].healthy());
    advance(9 * SECOND).await;
    assert_eq!(listed(&server).await, []);
}

#[tokio::test(start_paused = true)]
async fn beats_heal_late_and_registering_heals_at_once() {
    let (server, mut client) = start();
    let healthy = || server.instances(&orders())[0].healthy();
    server.add_instance(instance());
    advance(15 * SECOND).await;
    for _ in 0..3 {
        client.heartbeat(instance()).await.unwrap();
        assert!(!healthy());
        advance(5 * SECOND).await;
    }
    assert!(healthy());
    advance(10 * SECOND).await;
    assert!(!healthy());
    server.add_instance(instance());
    assert!(healthy());
}

#[tokio::test]
async fn a_lost_registration_shows_at_the_fifth_beat() {
    let (server, mut client) = start();
    server.add_instance(instance());
    server.wipe();
    for _ in 0..4 {
        assert_eq!(code_of(client.heartbeat(instance()).await), code::SUCCESS);
    }
    assert_eq!(code_of(client.heartbeat(instance()).await), code::NOT_FOUND);
    assert_eq!(ask(&server, request(DiscoverType::Instance, None)).await.code(), code::NOT_FOUND);
}

#[tokio::test]
async fn revisions_change_without_content() {
    let server = Scripted::new();
    server.add_instance(instance());
    let first = ask(&server, request(DiscoverType::Instance, None)).await;
    let again = request(DiscoverType::Instance, first.service.unwrap().revision);
    assert_eq!(ask(&server, again.clone()).await.code(), code::NO_CHANGE);
    server.add_instance(instance());
    assert_eq!(ask(&server, again).await.code(), code::SUCCESS);
    assert_eq!(server.discovers(DiscoverType::Instance, &orders()), 3);
    let services = ask(&server, request(DiscoverType::Services, None)).await.services;
    assert_eq!(services, [(&orders()).into()]);
}

#[tokio::test]
async fn lanes_are_refused_as_routing_unless_known_or_canned() {
    let server = Scripted::new();
    let lanes = async || ask(&server, request(DiscoverType::Lane, Some("1".into()))).await;
    let recorded = include_str!("../../../../tests/fixtures/console/lane-group.reply.json");
    let recorded: v1::DiscoverResponse =
        wire::from_json(serde_json::from_str(recorded).unwrap()).unwrap();
    let refusal = lanes().await;
    assert_eq!((refusal.code, refusal.r#type), (recorded.code, recorded.r#type));

    server.answer(json!({"type": "LANE", "lanes": [{"name": "checkout"}],
        "service": {"namespace": "shop", "name": "orders", "revision": "1"}}));
    assert_eq!(lanes().await.lanes[0].name, "checkout");

    server.forget_answer(DiscoverType::Lane, &orders());
    server.know_all_rule_types();
    let empty = lanes().await;
    assert_eq!((empty.code(), empty.lanes.len()), (code::SUCCESS, 0));
    assert_eq!(empty.service.unwrap().revision, None);
}

#[tokio::test]
async fn a_client_is_told_its_location() {
    let (server, mut client) = start();
    let location = Location { zone: "a".into(), ..Location::default() };
    server.set_location(&location);
    let reply = client.report_client(v1::Client::default()).await.unwrap().into_inner();
    assert_eq!(reply.client.unwrap().location, Some((&location).into()));
}
