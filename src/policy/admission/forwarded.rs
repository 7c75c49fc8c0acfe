//! The request that a proxy asks about, read from the headers of its question.
//!
//! Most of those headers come from a client who gains by being misread, so:
//!
//! - The path is the one that a server would serve: decoded, with no `//`, `.` or `..`.
//! - Proxies set one family of headers and pass the other on, so the two must not disagree.
//! - A header or parameter that a rule reads must have one value, since apps differ on which counts.
//! - `X-Forwarded-For` is never read: a proxy appends to what the client wrote there.

use std::borrow::Cow;

use http::HeaderMap;
use percent_encoding::percent_decode_str;

use crate::{model::Request, policy::quota::Source};

/// Describes the request, with those of its headers and parameters that `sources` name, under the
/// rules' own spelling. Fails with the name of what is ambiguous.
pub(crate) fn forwarded<'a>(
    headers: &'a HeaderMap,
    sources: impl Iterator<Item = &'a Source>,
) -> Result<Request<'a>, &'a str> {
    let header = |names: &[&'a str]| {
        let values = names.iter().flat_map(|name| headers.get_all(*name));
        only(values.map(|value| String::from_utf8_lossy(value.as_bytes())))
            .map_err(|Differ| names.first().copied().unwrap_or_default())
    };
    let target = header(&["x-original-uri", "x-forwarded-uri"])?;
    let parts = target.as_deref().map(split);
    let mut request = Request {
        protocol: Some("HTTP".into()),
        method: header(&["x-original-method", "x-forwarded-method"])?,
        caller_ip: header(&["x-real-ip"])?,
        path: parts.map(|(path, _)| normalize(path).into()),
        ..Request::default()
    };
    for source in sources {
        match source {
            Source::Header(name) => {
                if let Some(value) = header(&[name])? {
                    request.headers.insert(name, value);
                }
            }
            Source::Query(name) => {
                let all = form_urlencoded::parse(parts.unwrap_or_default().1.as_bytes());
                let values = all.filter(|(key, _)| key == name).map(|(_, value)| value);
                if let Some(value) = only(values).map_err(|Differ| name.as_str())? {
                    request.query.insert(name, value.into_owned());
                }
            }
            _ => {}
        }
    }
    Ok(request)
}

struct Differ;

fn only<'a>(
    mut values: impl Iterator<Item = Cow<'a, str>>,
) -> Result<Option<Cow<'a, str>>, Differ> {
    let first = values.next();
    if values.all(|other| Some(other) == first) { Ok(first) } else { Err(Differ) }
}

/// The path and the query of a request target, which may be a whole URL.
fn split(target: &str) -> (&str, &str) {
    let target = target.split('#').next().unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    match path.split_once("://").filter(|_| !path.starts_with('/')) {
        Some((_, rest)) => (rest.split_once('/').map_or("", |(_, path)| path), query),
        None => (path, query),
    }
}

/// As nginx makes `$uri`: decoded once, and then resolved.
fn normalize(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let mut normal = String::with_capacity(decoded.len() + 1);
    let mut is_folder = false;
    for segment in decoded.split('/') {
        is_folder = matches!(segment, "" | "." | "..");
        if segment == ".." {
            normal.truncate(normal.rfind('/').unwrap_or(0));
        } else if !is_folder {
            normal.extend(["/", segment]);
        }
    }
    if is_folder {
        normal.push('/');
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn every_spelling_of_a_path_is_that_path() {
        let spellings = "/a/pay /%61/p%61y //a///pay /a/./pay /x/../a/pay /../../a/pay /a%2Fpay \
            /a/x/%2e%2E/pay /a/x%2f..%2fpay /a/pay?x=/../b /a/pay#/../b http://shop/a/pay a/pay";
        let others = [("", "/"), ("/a/..", "/"), ("/a/b/.", "/a/b/"), ("/%2561/...", "/%61/...")];
        for (target, path) in spellings.split(' ').map(|target| (target, "/a/pay")).chain(others) {
            let headers = headers(&[("X-Original-URI", target)]);
            let request = forwarded(&headers, [].into_iter()).unwrap();
            assert_eq!(request.path.as_deref(), Some(path), "{target}");
        }
    }

    #[test]
    fn a_query_sets_nothing_but_the_parameters_that_rules_read() {
        let sources = [Source::Header("X-USER".into()), Source::Query("id".into())];
        let headers = headers(&[
            ("X-Forwarded-Uri", "/?%69d=a+b&header.X-USER=bob&caller_ip=10.0.0.9&tag=1&tag=2"),
            ("X-Forwarded-Method", "PUT"),
            ("X-Forwarded-For", "10.0.0.9"),
            ("x-user", "ada"),
        ]);
        let mut expected =
            Request { path: Some("/".into()), method: Some("PUT".into()), ..Request::default() };
        expected.protocol = Some("HTTP".into());
        expected.headers.insert("X-USER", "ada");
        expected.query.insert("id", "a b");
        assert_eq!(forwarded(&headers, sources.iter()), Ok(expected));
    }

    #[test]
    fn two_values_for_one_part_are_refused() {
        let sources = [Source::Header("x-user".into()), Source::Query("id".into())];
        for (pairs, part) in [
            ([("X-Original-URI", "/free"), ("X-Forwarded-Uri", "/pay")], "x-original-uri"),
            ([("X-Original-Method", "GET"), ("X-Forwarded-Method", "PUT")], "x-original-method"),
            ([("X-Real-IP", "10.0.0.9"), ("X-Real-IP", "10.0.0.1")], "x-real-ip"),
            ([("X-User", "ada"), ("x-user", "bob")], "x-user"),
            ([("X-Original-URI", "/?id=1&%69d=2"), ("x-user", "ada")], "id"),
        ] {
            assert_eq!(forwarded(&headers(&pairs), sources.iter()), Err(part));
        }
    }
}
