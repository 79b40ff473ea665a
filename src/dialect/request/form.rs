//! Finds the model's name in a multipart form, such as a transcription's. The rest of the form is never decoded.

use std::ops::Range;

use http::header::CONTENT_TYPE;
use memchr::memmem;

use super::scan::set_body;
use crate::types::payload::HttpRequest;
use crate::util::text::{header, pattern};

/// A part's headers end within this many bytes.
const MAX_HEAD_BYTES: usize = 8_192;

fn boundary(request: &HttpRequest) -> Option<&str> {
    let media_type = header(request.headers(), CONTENT_TYPE)?;
    // This is asked of every request, and few are forms.
    media_type
        .get(..10)
        .filter(|start| start.eq_ignore_ascii_case("multipart/"))?;
    let found = pattern!(r#"(?i);\s*boundary=(?:"([^"]+)"|([^;\s]+))"#).captures(media_type)?;
    Some(found.get(1).or(found.get(2))?.as_str())
}

/// Where the values of the fields named `model` stand.
fn model_places(request: &HttpRequest) -> Vec<Range<usize>> {
    let Some(boundary) = boundary(request) else {
        return Vec::new();
    };
    let body = request.body();
    let delimiter = format!("\r\n--{boundary}");
    let mut places = Vec::new();
    let mut start = 0;
    for end in memmem::find_iter(body, &delimiter) {
        let part = &body[start..end];
        let head_length = memmem::find(&part[..part.len().min(MAX_HEAD_BYTES)], b"\r\n\r\n");
        if let Some(length) = head_length.filter(|&length| names_model(&part[..length])) {
            places.push(start + length + "\r\n\r\n".len()..end);
        }
        start = end + delimiter.len();
    }
    places
}

fn names_model(head: &[u8]) -> bool {
    let disposition = pattern!(
        r#"(?im)^content-disposition:\s*form-data\s*;\s*name=(?:"model"|model)\s*(?:;|$)"#
    );
    disposition.is_match(&String::from_utf8_lossy(head))
}

pub(crate) fn model(request: &HttpRequest) -> Option<String> {
    let place = model_places(request).pop()?;
    Some(str::from_utf8(&request.body()[place]).ok()?.to_owned())
}

/// A server may read any of several fields of that name, so all are replaced.
pub(crate) fn set_model(request: &mut HttpRequest, model: &str) {
    let places = model_places(request);
    let old = request.body();
    if places
        .iter()
        .all(|place| old[place.clone()] == *model.as_bytes())
    {
        return;
    }
    // A line break in the name could begin another part.
    let model = model.replace(['\r', '\n'], " ");
    let mut body = Vec::with_capacity(old.len() + model.len());
    let mut copied = 0;
    for place in places {
        body.extend_from_slice(&old[copied..place.start]);
        body.extend_from_slice(model.as_bytes());
        copied = place.end;
    }
    body.extend_from_slice(&old[copied..]);
    set_body(request, body.into());
}
