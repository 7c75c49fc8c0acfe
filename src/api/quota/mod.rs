//! The quota routes.

use utoipa::OpenApi;

use super::Route;

#[derive(OpenApi)]
pub(super) struct Doc;

pub(super) fn routes() -> Vec<Route> {
    vec![]
}
