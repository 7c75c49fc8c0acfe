use super::*;

#[tokio::test(start_paused = true)]
async fn a_silent_or_lost_server_makes_content_stale_until_it_answers() {
    for outage in [Scripted::silent, Scripted::down] {
        let (server, _engine, mut watch) = watched("").await;
        outage(&server);
        assert_eq!(next(&mut watch, SECOND * 5).await, "stale a");
        assert_eq!(next(&mut watch, SECOND * 60).await, "nothing");
        server.publish(NAME, "b");
        server.up();
        assert_eq!(next(&mut watch, SECOND * 4).await, "b");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_in_an_outage_plain_files_come_from_disk_and_secret_ones_do_not() {
    let home = tempfile::tempdir().unwrap();
    let toml = format!("data_dir = {:?}", home.path());
    let (server, engine, _watch) = watched(&toml).await;
    let secret = [NAME[0], NAME[1], "secret"];
    server.publish(secret, "hunter1");
    let mut watch = engine.watch_config(&named("secret")).unwrap();
    assert_eq!(next(&mut watch, SECOND).await, "hunter1");
    server.publish_encrypted(secret, "hunter2");
    assert_eq!(watch.next().await.unwrap().unwrap().content.as_ref(), "hunter2");
    engine.shutdown().await;
    let copies = std::fs::read_dir(home.path().join("config")).unwrap();
    let copies: Vec<_> =
        copies.map(|it| std::fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    assert!(copies.len() == 1 && !copies[0].contains("hunter"), "{copies:?}");

    server.down();
    let engine = engine_on(server.transport(), &toml).await;
    assert_eq!(engine.context().upstream.config.status().state, "unused");
    let began = Instant::now();
    let file = engine.config(&key()).await.unwrap();
    assert!(&*file.content == "a" && file.freshness.stale && file.freshness.age_ms.is_some());
    let error = engine.config(&named("secret")).await.unwrap_err();
    assert!(error.code() == ErrorCode::UpstreamUnavailable && error.detail().contains("encrypted"));
    assert_eq!(began.elapsed(), Duration::ZERO);

    server.up();
    sleep(SECOND * 4).await;
    assert!(!engine.config(&key()).await.unwrap().freshness.stale);
    assert_eq!(&*engine.config(&named("secret")).await.unwrap().content, "hunter2");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_an_error_or_stale_content_and_the_config_token_is_used() {
    let (server, engine, mut watch) =
        watched("cluster.token = 'x'\nconfig_files.token = 'y'").await;
    server.require_token("x");
    assert_eq!(next(&mut watch, SECOND * 3).await, "stale a");
    assert!(engine.0.configs.status().files[0].error.as_ref().unwrap().contains("401001"));
    assert_eq!(engine.config(&named("b")).await.unwrap_err().code(), ErrorCode::Forbidden);
    server.require_token("y");
    assert_eq!(next(&mut watch, SECOND * 3).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_registry_that_comes_back_empty_is_believed_after_a_minute() {
    let (server, engine, mut watch) = watched("").await;
    let listed = async || engine.config_group(NAME[0], NAME[1]).await.unwrap().files.len();
    assert_eq!(listed().await, 1);
    server.down();
    assert_eq!(next(&mut watch, SECOND * 5).await, "stale a");
    sleep(SECOND * 5).await;
    server.delete_file(NAME);
    server.up();
    assert_eq!(next(&mut watch, SECOND * 59).await, "nothing");
    assert_eq!(listed().await, 1);
    assert_eq!(next(&mut watch, SECOND * 10).await, "ConfigNotFound");
    sleep(SECOND * 5).await;
    assert_eq!(listed().await, 0);
}
