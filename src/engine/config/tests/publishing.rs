use super::*;

const ALLOWED: &str = "allow_publish = true";

#[tokio::test(start_paused = true)]
async fn new_and_existing_files_are_published_and_show_in_the_next_read() {
    let (server, engine) = start(ALLOWED).await;
    server.hide_after_publish(SECOND);
    for (content, version) in ["a", "b", "b", ""].into_iter().zip(1..) {
        assert_eq!(engine.publish_config(&key(), content).await.unwrap().version, Some(version));
        assert_eq!(&*engine.config(&key()).await.unwrap().content, content);
    }
    // An unreleased draft.
    server.publish_gray(NAME, "draft", ("env", "beta"));
    server.stop_gray(NAME);
    engine.publish_config(&key(), "c").await.unwrap();
    assert_eq!(server.file(NAME).unwrap().content.unwrap(), "c");
}

#[tokio::test(start_paused = true)]
async fn an_encrypted_file_stays_so_even_while_the_registry_hides_it() {
    let (server, engine) = start(ALLOWED).await;
    server.hide_after_publish(SECOND);
    server.publish_encrypted(NAME, "a");
    for content in ["b", "c"] {
        engine.publish_config(&key(), content).await.unwrap();
        assert_eq!(server.file(NAME).unwrap().encrypted, Some(true));
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_published_is_refused_with_its_cause() {
    let (server, engine) = start(ALLOWED).await;
    let refusal = async |content: &str| engine.publish_config(&key(), content).await.unwrap_err();
    assert_eq!(refusal(&"a".repeat((1 << 20) + 1)).await.code(), ErrorCode::TooLarge);
    server.refuse_next(Method::UpsertFile, &[code::CONFIG_TOO_LONG]);
    assert_eq!(refusal("a").await.code(), ErrorCode::TooLarge);

    server.publish_gray(NAME, "draft", ("env", "beta"));
    server.stop_gray(NAME);
    assert!(refusal("a").await.detail().contains("may be encrypted"));
    assert_eq!(server.calls(Method::UpdateFile), 0);
}
