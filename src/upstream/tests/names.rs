use super::*;
use crate::{
    ErrorCode, Registration,
    testing::{names::point, scripted::Method},
};

#[tokio::test]
async fn a_name_may_resolve_late() {
    let (name, server) = ("late.test:8091", node(1));
    let configured = "[[registrations]]\nservice = 'web'\nport = 1\nliveness.type = 'always'";
    let engine = engine(&format!("upstream = '{name}'\n{configured}")).await;
    expect_cause(&engine, "cannot resolve late.test:8091").await;
    let hostless = engine.register(Registration::new("stock", 1)).await.unwrap_err();
    assert_eq!(hostless.code(), ErrorCode::UpstreamUnavailable);
    assert!(hostless.detail().contains("--advertise"), "{hostless}");
    engine.register(Registration::new("stock", 1).host("127.0.0.1")).await.unwrap();

    point(name, &[server.listen().await]);
    expect_pick(&engine, 1).await;
    let web = ServiceKey::new("default", "web");
    eventually("the one from the settings", async || server.instances(&web).len() == 1).await;
}

#[tokio::test]
async fn a_name_may_move_to_other_addresses() {
    let (name, old, new) = ("moved.test:8091", node(1), node(2));
    point(name, &[old.listen().await]);
    let engine = engine(&format!("upstream = '{name}'")).await;
    engine
        .register(Registration::new("web", 1).ttl(std::time::Duration::from_secs(60)))
        .await
        .unwrap();
    expect_pick(&engine, 1).await;

    point(name, &[new.listen().await]);
    old.stop().await;
    expect_pick(&engine, 2).await;
    eventually("the registration follows", async || new.calls(Method::Register) > 0).await;
}

#[tokio::test]
async fn a_name_that_fails_does_not_hide_one_that_works() {
    let address = node(1).listen().await;
    expect_pick(&engine(&format!("upstream = 'never.test:8091,{address}'")).await, 1).await;
}
