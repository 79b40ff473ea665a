//! What Classify needs of a request before it leaves.

use http::header::{ACCEPT_ENCODING, AUTHORIZATION};

use super::usage_requests::UsageRequest;
use crate::dialect::formats::descriptor::Wire;
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::formats::format::Format;
use crate::dialect::request::scan::{Scan, asks_for_array, asks_for_stream};
use crate::types::payload::HttpRequest;
use crate::types::usage::Usage;
use crate::util::text::header;

/// What the request asked for, as far as it bears on the answer.
#[derive(Clone, Copy, Default)]
pub(super) struct Asked {
    pub endpoint: Endpoint,
    pub stream: bool,
    /// Its stream is one JSON array.
    pub is_array: bool,
    /// It only warms a cache, or has a stop sequence that can end an answer before its first character.
    pub allows_empty: bool,
    /// How many choices the answer should have.
    pub choices: u32,
    pub usage: UsageRequest,
    output_cap: Option<u32>,
    /// A layer above will continue its stream if that breaks.
    pub is_resumable: bool,
    /// A layer above would, but the request acts.
    pub must_not_resume: bool,
}

impl Asked {
    pub(super) fn of(http: &mut HttpRequest) -> Self {
        let is_readable = http.method() == http::Method::POST && !asks_for_array(http);
        let endpoint = if is_readable {
            Endpoint::of(http.uri().path())
        } else {
            Endpoint::Other
        };
        // It is remembered first, so that nothing below reads the body again.
        Scan::of(http);
        let scan = &Scan::peek(http);
        Self {
            endpoint,
            stream: asks_for_stream(http),
            is_array: asks_for_array(http),
            allows_empty: scan.allows_empty,
            choices: scan.choices,
            usage: UsageRequest::NotNeeded,
            output_cap: scan.output_cap,
            ..Self::default()
        }
    }

    pub(super) fn wire(&self) -> Option<&'static Wire> {
        Some(&self.endpoint.format()?.descriptor().wire)
    }

    pub(super) fn may_have_several_choices(&self) -> bool {
        self.choices > 1
    }

    /// The format in which to check an answer's tool calls. One good choice makes a good answer, so several are not checked.
    pub(super) fn format_of_calls(&self) -> Option<Format> {
        self.endpoint
            .format()
            .filter(|_| !self.may_have_several_choices())
    }

    /// Whether the answer used its whole output cap. Some servers report `tool_calls` even where the cap has
    /// cut a call short, and sampling again would not help then.
    pub(super) fn has_used_cap(&self, usage: Option<Usage>) -> bool {
        usage
            .zip(self.output_cap)
            .is_some_and(|(usage, cap)| usage.output >= cap)
    }
}

/// We must read the answer to judge it. A client that can decompress asks for that by itself, below us.
pub(super) fn ask_for_plain_body(http: &mut HttpRequest) {
    let is_signed = header(http.headers(), AUTHORIZATION)
        .is_some_and(|it| it.contains(ACCEPT_ENCODING.as_str()));
    if !is_signed {
        http.headers_mut().remove(ACCEPT_ENCODING);
    }
}
