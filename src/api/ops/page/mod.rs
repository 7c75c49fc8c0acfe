//! The status page: one document that loads nothing else, and asks the API for all that it shows.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, header};
use sha2::{Digest, Sha256};

use crate::api::{Answer, Call, reply};

const MARKUP: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// The status page
///
/// It needs no token itself, and asks for one if the API does.
#[utoipa::path(
    get, path = "/", tag = "operations",
    responses((status = 200, description = "The page", body = String, content_type = "text/html")),
)]
pub(super) async fn status_page(call: Call) -> Answer {
    call.no_query()?;
    let page = MARKUP.replace("/*style*/", STYLE).replace("/*script*/", SCRIPT);
    let [style, script] = [STYLE, SCRIPT].map(|it| BASE64_STANDARD.encode(Sha256::digest(it)));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let mut response = reply::bytes(HeaderValue::from_static("text/html; charset=utf-8"), page);
    let policy = HeaderValue::try_from(policy).map(|it| (header::CONTENT_SECURITY_POLICY, it));
    response.headers_mut().extend(policy);
    Ok(response)
}
