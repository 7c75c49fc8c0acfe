use std::time::Duration;

use tokio::time::timeout;

use super::*;
use crate::{Instances, Request, Watch, testing::engine_on};

/// The ids of the next answer and whether it is stale, unless a minute passes first.
async fn next(watch: &mut Watch<Instances>) -> Option<(String, bool)> {
    let list = timeout(Duration::from_secs(60), watch.next()).await.ok()?.unwrap().unwrap();
    Some((ids(&json!(list)).join(" "), list.freshness.stale))
}

#[tokio::test(start_paused = true)]
async fn a_watcher_hears_of_instances_rules_and_staleness() {
    let server = server_with(json!([instance(1, json!({"version": "v1"}))]));
    let engine = engine_on(server.transport(), "").await;
    let (caller_namespace, caller_service) = (Some("shop".into()), Some("web".into()));
    let request = Request { caller_namespace, caller_service, ..Request::default() };
    let mut watch = engine.watch_instances(&orders(), request).unwrap();
    assert_eq!(next(&mut watch).await, Some(("i1".into(), false)));

    serve_instances(&server, two_versions());
    assert_eq!(next(&mut watch).await, Some(("i1 i2".into(), false)));
    serve(
        &server,
        "web",
        "ROUTING",
        "routing",
        json!({"outbounds": [{"destinations": [to_version("v1")]}]}),
    );
    assert_eq!(next(&mut watch).await, Some(("i1".into(), false)));
    serve_routes(&server, json!([{"destinations": [to_version("v2")]}]));
    assert_eq!(next(&mut watch).await, Some(("i2".into(), false)));

    serve_instances(&server, json!([instance(2, json!({"version": "v2"}))]));
    assert_eq!(next(&mut watch).await, None, "the list is the same");
    server.down();
    assert_eq!(next(&mut watch).await, Some(("i2".into(), true)));
    server.up();
    assert_eq!(next(&mut watch).await, Some(("i2".into(), false)));
}

#[tokio::test(start_paused = true)]
async fn a_draw_between_destinations_wakes_nobody() {
    let server = server_with(two_versions());
    serve_routes(&server, json!([{"destinations": [to_version("v1"), to_version("v2")]}]));
    let engine = engine_on(server.transport(), "").await;
    let mut watch = engine.watch_instances(&orders(), Request::default()).unwrap();
    assert!(next(&mut watch).await.is_some());
    for (port, version) in (3..12).map(|port| (port, "v3")).chain([(12, "v2")]) {
        let mut instances = two_versions();
        instances.as_array_mut().unwrap().push(instance(port, json!({"version": version})));
        serve_instances(&server, instances);
        assert_eq!(next(&mut watch).await.is_some(), version == "v2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_keeps_its_draw_through_outages() {
    let server = server_with(two_versions());
    serve_routes(&server, json!([{"destinations": [to_version("v1"), to_version("v2")]}]));
    let engine = engine_on(server.transport(), "").await;
    let mut watch = engine.watch_instances(&orders(), Request::default()).unwrap();
    let (drawn, _) = next(&mut watch).await.unwrap();
    for _ in 0..10 {
        server.down();
        assert_eq!(next(&mut watch).await, Some((drawn.clone(), true)));
        server.up();
        assert_eq!(next(&mut watch).await, Some((drawn.clone(), false)));
    }
}

#[tokio::test]
async fn the_list_of_all_is_filtered_by_metadata() {
    let agent = agent_on(&server_with(two_versions())).await;
    assert_eq!(
        ids(&agent.get(&format!("{ORDERS}/instances?all=true&meta.version=v2")).await.json),
        ["i2"]
    );
}

#[tokio::test]
async fn a_stream_and_a_long_poll_follow_a_service_from_before_it_exists() {
    let server = Scripted::new();
    let agent = agent_on(&server).await;
    let path = format!("{ORDERS}/instances?all=true");
    let mut events = agent.events(&path).await;
    let missing = events.next().await.unwrap();
    assert_eq!(missing.data["code"], "service_not_found");

    serve_instances(&server, two_versions());
    let polled = agent.get(&format!("{path}&revision={}", missing.id)).await.json;
    assert_eq!(ids(&polled), ["i1", "i2"]);
    assert_eq!(events.next().await.unwrap().data, polled);
}

#[tokio::test]
async fn an_open_breaker_ejects_its_instance_and_wakes_watchers() {
    let agent = agent_on(&server_with(two_versions())).await;
    let mut events = agent.events(&format!("{ORDERS}/instances")).await;
    assert_eq!(ids(&events.next().await.unwrap().data), ["i1", "i2"]);
    for (id, left, degraded) in
        [("i1", &["i2"][..], None), ("i2", &["i1", "i2"], Some("all_unhealthy"))]
    {
        let failures = json!(vec![json!({"instance_id": id, "code": 503}); 10]);
        assert_eq!(agent.post(&format!("{ORDERS}/results"), failures).await.status, 204);
        let list = events.next().await.unwrap().data;
        assert_eq!((&ids(&list)[..], list["degraded"].as_str()), (left, degraded));
    }
}
