use aes::cipher::{BlockModeDecrypt, KeyIvInit, block_padding::Pkcs7};
use base64::{Engine, prelude::BASE64_STANDARD};
use rsa::{
    BoxedUint,
    pkcs1::EncodeRsaPublicKey,
    traits::{PrivateKeyParts, PublicKeyParts},
};
use serde_json::Value;
use tokio::time::{Instant, advance};

use super::*;
use crate::wire::{code, v1::polaris_config_grpc_client::PolarisConfigGrpcClient};

const APP: [&str; 3] = ["shop", "orders", "app.yaml"];

fn client(server: &Scripted) -> PolarisConfigGrpcClient<Transport> {
    PolarisConfigGrpcClient::new(server.transport())
}

/// A message in the group of [`APP`].
fn message<M: prost::Name + Default>(mut fields: Value) -> M {
    fields["namespace"] = APP[0].into();
    fields["group"] = APP[1].into();
    wire::from_json(fields).unwrap()
}

async fn get(server: &Scripted, mut fields: Value) -> Option<v1::ClientConfigFileInfo> {
    fields["file_name"] = APP[2].into();
    let asked: v1::ClientConfigFileInfo = message(fields);
    client(server).get_config_file(asked).await.unwrap().into_inner().config_file
}

/// The version that a watch is told, and after how many seconds.
async fn watch(server: &Scripted, version: u64) -> (Option<u64>, u64) {
    let watch_files = vec![message(json!({"file_name": APP[2], "version": version}))];
    let request = v1::ClientWatchConfigFileRequest { watch_files, ..Default::default() };
    let start = Instant::now();
    let reply = client(server).watch_config_files(request).await.unwrap().into_inner();
    (reply.config_file.and_then(|file| file.version), start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_watch_misses_old_deletions_and_restarted_versions() {
    let server = Scripted::new();
    server.hide_after_publish(SECOND);
    let (told, _) = tokio::join!(watch(&server, 0), async {
        tokio::time::sleep(2 * SECOND).await;
        server.publish(APP, "pool: 4\n")
    });
    assert_eq!(told, (Some(1), 2));
    assert_eq!(get(&server, json!({})).await, None);
    assert_eq!(watch(&server, 1).await, (None, 30));
    let recorded_md5 = "23946d89304337b30b74aca562c62228";
    assert_eq!(get(&server, json!({})).await.unwrap().md5.unwrap(), recorded_md5);

    server.delete_file(APP);
    assert_eq!(watch(&server, 1).await, (Some(2), 1));
    advance(5 * SECOND).await;
    assert_eq!(watch(&server, 1).await, (None, 30));
    assert_eq!(server.publish(APP, "again"), 3);

    server.restart_versions_after_deletion();
    server.delete_file(APP);
    assert_eq!(server.publish(APP, "anew"), 1);
    assert_eq!(watch(&server, 3).await, (None, 30));
}

#[tokio::test(start_paused = true)]
async fn a_gray_release_shows_by_tag_and_wakes_no_watch() {
    let server = Scripted::new();
    let beta = json!({"tags": [{"key": "env", "value": "beta"}]});
    server.publish(APP, "all");
    server.publish_gray(APP, "some", ("env", "beta"));
    assert_eq!(get(&server, beta.clone()).await.unwrap().content.unwrap(), "some");
    assert_eq!(get(&server, json!({})).await.unwrap().content.unwrap(), "all");
    assert_eq!(watch(&server, 1).await, (None, 30));
    server.stop_gray(APP);
    assert_eq!(get(&server, beta).await.unwrap().content.unwrap(), "all");
}

#[tokio::test]
async fn writes_have_their_codes() {
    let server = Scripted::new();
    let mut client = client(&server);
    let code_of = |reply: Result<tonic::Response<v1::ConfigClientResponse>, _>| {
        reply.map_err(|status: tonic::Status| status.code()).unwrap().get_ref().code()
    };
    let draft = |content| message::<v1::ConfigFile>(json!({"name": APP[2], "content": content}));
    let named: v1::ConfigFileRelease = message(json!({"file_name": APP[2], "name": "r1"}));
    let upsert: v1::ConfigFilePublishInfo = message(json!({"file_name": APP[2]}));

    assert_eq!(code_of(client.update_config_file(draft("a")).await), code::NOT_FOUND);
    assert_eq!(code_of(client.create_config_file(draft("a")).await), code::SUCCESS);
    assert_eq!(code_of(client.create_config_file(draft("a")).await), code::EXISTS);
    assert_eq!(code_of(client.upsert_and_publish_config_file(upsert).await), code::CONFLICT);
    assert_eq!(code_of(client.publish_config_file(named.clone()).await), code::SUCCESS);
    assert_eq!(code_of(client.update_config_file(draft("b")).await), code::SUCCESS);
    assert_eq!(code_of(client.publish_config_file(named).await), code::SUCCESS);
    let file = server.file(APP).unwrap();
    assert_eq!((file.version, file.content.as_deref()), (Some(2), Some("a")));
}

#[tokio::test]
async fn swapping_a_file_keeps_the_revision_of_its_group() {
    let server = Scripted::new();
    let list = async || {
        let group = json!({"config_file_group": {"namespace": APP[0], "name": APP[1]}});
        let request: v1::ConfigFileGroupRequest = wire::from_json(group).unwrap();
        client(&server).get_config_file_metadata_list(request).await.unwrap().into_inner()
    };
    server.publish(APP, "a");
    let before = list().await;
    server.delete_file(APP);
    server.publish([APP[0], APP[1], "other.yaml"], "b");
    let after = list().await;
    assert_ne!(before.config_file_infos, after.config_file_infos);
    assert_eq!(before.revision, after.revision);
}

#[tokio::test]
async fn an_encrypted_file_opens_with_the_clients_key() {
    let server = Scripted::new();
    server.publish_encrypted(APP, "password: 1");
    let private = rsa::PrivateKey::new(&mut rand::rng(), 1024).unwrap();
    let public = BASE64_STANDARD.encode(private.to_public_key().to_pkcs1_der().unwrap());
    let file = get(&server, json!({"public_key": public})).await.unwrap();

    let wrapped = file.tags.iter().find(|tag| tag.key() == "internal-datakey").unwrap();
    let wrapped = BASE64_STANDARD.decode(wrapped.value()).unwrap();
    let wrapped = BoxedUint::from_be_slice(&wrapped, 1024).unwrap();
    let padded = wrapped.pow_mod(private.d(), private.n_params().modulus()).to_be_bytes();
    assert_eq!(padded[..2], [0, 2]);
    let key = &padded[padded.len() - 16..];
    let cipher = cbc::Decryptor::<aes::Aes128>::new_from_slices(key, key).unwrap();
    let content = BASE64_STANDARD.decode(file.content.unwrap()).unwrap();
    assert_eq!(cipher.decrypt_padded_vec::<Pkcs7>(&content).unwrap(), b"password: 1");
}
