//! Requests that ask how many tokens a prompt has.

use bytes::Bytes;

use super::scan::Scan;
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::field;
use crate::types::payload::HttpRequest;

/// The header that marks a count as our own estimate.
pub(crate) const ESTIMATED: &str = "x-llm-tower-estimated";

/// The answer to such a request, with our estimate for its count. `None` for any other request.
pub(crate) fn estimated_answer(request: &HttpRequest) -> Option<Bytes> {
    let path = request.uri().path().trim_end_matches('/');
    let mut endpoints = Format::descriptors().filter_map(|format| format.wire.token_count);
    let (_, key) = endpoints.find(|(ending, _)| path.ends_with(ending))?;
    let scan = Scan::peek(request);
    let answer = field(key, scan.estimate().input).with("estimated", true);
    scan.is_object.then(|| answer.to_vec().into())
}
