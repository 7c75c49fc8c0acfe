//! The parts of a request that rate limits and lists look at.

use crate::model::Request;

/// One part of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Label(String),
    Header(String),
    Query(String),
    /// The caller's name, if it is of this namespace.
    CallerIn(String),
    /// The caller's name, whatever its namespace.
    Caller,
    CallerIp,
    Protocol,
    Method,
    Path,
}

impl Source {
    /// Whether both name one part of an HTTP request, where header names have no letter case.
    pub(crate) fn same_in_http(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Header(one), Self::Header(other)) => one.eq_ignore_ascii_case(other),
            _ => self == other,
        }
    }
}

/// A request under a check.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub request: &'a Request<'a>,
    /// Whether header names match in any letter case. In Polaris's SDKs they do not.
    pub any_header_case: bool,
}

impl<'a> Call<'a> {
    pub(crate) fn new(request: &'a Request<'a>) -> Self {
        Self { request, any_header_case: false }
    }

    pub(crate) fn read(self, source: &Source) -> Option<&'a str> {
        let request = self.request;
        match source {
            Source::Label(key) => request.labels.get(key),
            Source::Header(key) if self.any_header_case => request
                .headers
                .iter()
                .find_map(|(name, value)| name.eq_ignore_ascii_case(key).then_some(value)),
            Source::Header(key) => request.headers.get(key),
            Source::Query(key) => request.query.get(key),
            Source::CallerIn(namespace) => request
                .caller_service
                .as_deref()
                .filter(|_| request.caller_namespace.as_deref() == Some(namespace)),
            Source::Caller => request.caller_service.as_deref(),
            Source::CallerIp => request.caller_ip.as_deref(),
            Source::Protocol => request.protocol.as_deref(),
            Source::Method => request.method.as_deref(),
            Source::Path => request.path.as_deref(),
        }
    }
}
