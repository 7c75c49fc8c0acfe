use super::*;

#[tokio::test(start_paused = true)]
async fn the_link_is_unused_until_a_file_is_asked_for() {
    let (_server, engine) = start("").await;
    sleep(SECOND * 100).await;
    engine.catch_up().await;
    assert_eq!(engine.context().upstream.config.status().state, "unused");
}

#[tokio::test(start_paused = true)]
async fn unknown_names_cost_one_get_each_and_push_no_file_out() {
    let (server, engine) = start("config_files = { max_files = 10, poll_interval = '1h' }").await;
    server.publish(NAME, "a");
    engine.config(&key()).await.unwrap();
    for number in (0..200).flat_map(|number| [number; 3]) {
        assert_eq!(
            engine.config(&named(number)).await.unwrap_err().code(),
            ErrorCode::ConfigNotFound
        );
        assert!(engine.0.configs.status().entries <= 10);
    }
    sleep(SECOND * 100).await;
    assert_eq!(server.calls(Method::GetFile), 201);
    let status = engine.0.configs.status();
    assert_eq!((status.entries, status.files[0].name.as_str()), (1, NAME[2]));
}

#[tokio::test(start_paused = true)]
async fn an_idle_file_is_checked_rarely_and_dropped_but_a_watched_one_stays() {
    let (server, engine, mut watch) = watched("config_files.evict_after = '10m'").await;
    sleep(SECOND * 700).await;
    server.publish(NAME, "b");
    assert_eq!(next(&mut watch, SECOND).await, "b");
    drop(watch);
    sleep(SECOND * 70).await;
    let gets = server.calls(Method::GetFile);
    sleep(SECOND * 600).await;
    assert!((5..15).contains(&(server.calls(Method::GetFile) - gets)));
    assert_eq!(engine.0.configs.status().entries, 0);
}

#[tokio::test(start_paused = true)]
async fn limits_drop_what_is_not_held_and_are_named_when_all_is() {
    let (server, engine, _watch) =
        watched("config_files = { max_files = 3, max_bytes = 10 }").await;
    for name in ["x", "y"] {
        server.publish([NAME[0], NAME[1], name], "123456");
        engine.config(&named(name)).await.unwrap();
        assert_eq!(engine.0.configs.status().bytes, 7);
    }
    let _held = engine.watch_config(&named("y")).unwrap();
    assert!(engine.config(&named("x")).await.unwrap_err().detail().contains("max_bytes"));
    let _held = engine.watch_config(&named("z")).unwrap();
    assert!(engine.config(&named("x")).await.unwrap_err().detail().contains("max_files"));
}
