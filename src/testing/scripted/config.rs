//! The config service.

use std::time::Duration;

use futures_util::stream::BoxStream;
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Method, Scripted,
    calls::{Reply, header_token},
    files::{Files, md5},
    instances::require,
};
use crate::wire::{
    code,
    v1::{
        self, ClientConfigFileInfo, ConfigClientResponse,
        config_discover_request::ConfigDiscoverRequestType,
        polaris_config_grpc_server::PolarisConfigGrpc,
    },
};

const HOLD: Duration = Duration::from_secs(30);
/// How often the notice of a deletion repeats.
const NOTICE_PERIOD: Duration = Duration::from_secs(1);

type Answer<T = ConfigClientResponse> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl PolarisConfigGrpc for Scripted {
    type DiscoverStream = BoxStream<'static, Result<v1::ConfigDiscoverResponse, Status>>;

    async fn get_config_file(&self, request: Request<ClientConfigFileInfo>) -> Answer {
        self.unary(Method::GetFile, request, |state, file| found(state.files.get(&file))).await
    }

    async fn create_config_file(&self, request: Request<v1::ConfigFile>) -> Answer {
        self.unary(Method::CreateFile, request, |state, file| {
            done(state.files.create([file.namespace(), file.group(), file.name()], file.content()))
        })
        .await
    }

    async fn update_config_file(&self, request: Request<v1::ConfigFile>) -> Answer {
        self.unary(Method::UpdateFile, request, |state, file| {
            done(state.files.update([file.namespace(), file.group(), file.name()], file.content()))
        })
        .await
    }

    async fn publish_config_file(&self, request: Request<v1::ConfigFileRelease>) -> Answer {
        self.unary(Method::PublishFile, request, |state, release| {
            let name = [release.namespace(), release.group(), release.file_name()];
            done(state.files.publish(name, release.name()))
        })
        .await
    }

    async fn upsert_and_publish_config_file(
        &self,
        request: Request<v1::ConfigFilePublishInfo>,
    ) -> Answer {
        self.unary(Method::UpsertFile, request, |state, file| {
            let name = [file.namespace(), file.group(), file.file_name()];
            done(state.files.upsert(name, file.content(), file.md5()))
        })
        .await
    }

    async fn watch_config_files(
        &self,
        request: Request<v1::ClientWatchConfigFileRequest>,
    ) -> Answer {
        let held = request.get_ref().watch_files.clone();
        let admitted = self.unary(Method::WatchFiles, request, |_, watch| {
            done(require(!watch.watch_files.is_empty(), code::INVALID_WATCH))
        });
        let admitted = admitted.await?;
        if admitted.get_ref().code() != code::SUCCESS {
            return Ok(admitted);
        }
        let news = self.while_up(timeout(HOLD, self.news(&held))).await?;
        self.while_up(self.wait_out_silence()).await?;
        Ok(found(news.or(Err(code::NO_CHANGE))).into())
    }

    async fn get_config_file_metadata_list(
        &self,
        request: Request<v1::ConfigFileGroupRequest>,
    ) -> Answer<v1::ConfigClientListResponse> {
        self.unary(Method::ListFiles, request, |state, request| {
            let group = request.config_file_group.clone().unwrap_or_default();
            let (revision, files) = listing(&state.files, group.namespace(), group.name());
            if request.revision() == revision {
                return Reply::bare(code::NO_CHANGE);
            }
            v1::ConfigClientListResponse {
                revision: Some(revision),
                namespace: group.namespace().to_owned(),
                group: group.name().to_owned(),
                config_file_infos: files,
                ..Reply::bare(code::SUCCESS)
            }
        })
        .await
    }

    async fn discover(
        &self,
        request: Request<Streaming<v1::ConfigDiscoverRequest>>,
    ) -> Answer<Self::DiscoverStream> {
        let (server, token) = (self.clone(), header_token(&request));
        self.stream(request.into_inner(), move |request| {
            let (server, token) = (server.clone(), token.clone());
            async move {
                let method = Method::DiscoverFiles;
                server.call(method, token, move |state| discover(&state.files, &request)).await
            }
        })
        .await
    }
}

impl Scripted {
    /// Waits for the first of the files to have a higher version than the one held.
    async fn news(&self, held: &[ClientConfigFileInfo]) -> ClientConfigFileInfo {
        let mut changed = self.state().files.changed.subscribe();
        // An earlier deletion is heard of only when its notice repeats.
        let mut deletions = false;
        loop {
            if let Some(news) = held.iter().find_map(|one| self.state().files.news(one, deletions))
            {
                return news;
            }
            timeout(NOTICE_PERIOD, changed.changed()).await.ok();
            deletions = true;
        }
    }
}

/// A group's files, and a revision that covers their versions but not their names.
fn listing(files: &Files, namespace: &str, group: &str) -> (String, Vec<ClientConfigFileInfo>) {
    let files: Vec<_> = files.list(namespace).filter(|file| file.group() == group).collect();
    let mut versions: Vec<_> = files.iter().map(ClientConfigFileInfo::version).collect();
    versions.sort_unstable();
    (md5(&format!("{versions:?}")), files)
}

fn discover(files: &Files, request: &v1::ConfigDiscoverRequest) -> v1::ConfigDiscoverResponse {
    let asked = request.config_file.clone().unwrap_or_default();
    let bare = |code| v1::ConfigDiscoverResponse { r#type: request.r#type, ..Reply::bare(code) };
    let mut reply = bare(code::SUCCESS);
    match request.r#type() {
        ConfigDiscoverRequestType::ConfigFileNames => {
            (reply.revision, reply.config_file_names) =
                listing(files, asked.namespace(), asked.group());
        }
        ConfigDiscoverRequestType::ConfigFileGroups => {
            let mut names: Vec<_> = files.list(asked.namespace()).map(|file| file.group).collect();
            names.dedup();
            reply.revision = md5(&format!("{names:?}"));
            let group = |name| v1::ConfigFileGroup {
                namespace: asked.namespace.clone(),
                name,
                ..Default::default()
            };
            reply.config_file_groups = names.into_iter().map(group).collect();
        }
        _ => return bare(code::BAD_REQUEST),
    }
    if reply.revision == request.revision { bare(code::NO_CHANGE) } else { reply }
}

fn found(file: Result<ClientConfigFileInfo, u32>) -> ConfigClientResponse {
    match file {
        Ok(file) => ConfigClientResponse { config_file: Some(file), ..Reply::bare(code::SUCCESS) },
        Err(code) => Reply::bare(code),
    }
}

/// The reply to a write, which never tells the version.
fn done<T>(outcome: Result<T, u32>) -> ConfigClientResponse {
    Reply::bare(outcome.err().unwrap_or(code::SUCCESS))
}
