//! Turns the ways in which requests hold media into parts of a conversation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::conversation::{Part, Text};
use super::media::{Media, PDF, Source, type_by_ending};
use super::reading::{Result, cannot_carry};

/// How images begin in base64. OpenAI ignores an image's label, and Anthropic and Bedrock reject a wrong one.
const IMAGE_OPENINGS: [(&str, &str); 4] = [
    ("/9j/", "image/jpeg"),
    ("iVBORw0KGg", "image/png"),
    ("R0lGOD", "image/gif"),
    ("UklGR", "image/webp"),
];

/// Bytes in either alphabet of base64. A file of text becomes text, which every format takes.
pub(crate) fn inline<'a>(media_type: Text<'a>, data: Text<'a>, name: Text<'a>) -> Result<Part<'a>> {
    let data = in_standard_alphabet(data);
    if media_type.starts_with("text/")
        || matches!(&*media_type, "application/json" | "application/xml")
    {
        let text = BASE64
            .decode(&*data)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let text =
            text.ok_or_else(|| cannot_carry("a file of text that is not UTF-8 in base64"))?;
        return Ok(titled_text(&name, text.into()));
    }
    let by_content = IMAGE_OPENINGS
        .iter()
        .find(|(opening, _)| data.starts_with(opening));
    let media_type = match by_content {
        Some(&(_, real_type)) if media_type.starts_with("image/") => real_type.into(),
        _ if media_type == "image/jpg" => "image/jpeg".into(),
        _ => media_type,
    };
    Ok(Part::Media(Media {
        media_type,
        source: Source::Base64(data),
        name,
    }))
}

/// A data URI or a public link. `usual_type` stands where the link does not tell.
pub(crate) fn at_url<'a>(url: Text<'a>, usual_type: Text<'a>, name: Text<'a>) -> Result<Part<'a>> {
    if let Some(rest) = url.strip_prefix("data:") {
        let (label, data) = rest
            .split_once(";base64,")
            .ok_or_else(|| cannot_carry("a data URI that is not in base64"))?;
        let media_type = label
            .split(';')
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase();
        let data = match &url {
            Text::Borrowed(url) => url[url.len() - data.len()..].into(),
            Text::Owned(_) => data.to_owned().into(),
        };
        return inline(media_type.into(), data, name);
    }
    let is_public = url.starts_with("http") && !url.contains("//generativelanguage.googleapis.com");
    if !is_public {
        return Err(cannot_carry("a file that a provider has stored"));
    }
    let media_type = type_by_ending(&url).map_or(usual_type, Text::from);
    Ok(Part::Media(Media {
        media_type,
        source: Source::Url(url),
        name,
    }))
}

/// OpenAI's `file_data`, which is a data URI or bare base64.
pub(crate) fn file<'a>(data: Text<'a>, name: Text<'a>) -> Result<Part<'a>> {
    let media_type = type_by_ending(&name).unwrap_or(PDF).into();
    if data.is_empty() {
        Err(cannot_carry("a file that a provider has stored"))
    } else if data.starts_with("data:") || data.starts_with("https:") {
        at_url(data, media_type, name)
    } else {
        inline(media_type, data, name)
    }
}

pub(crate) fn titled_text<'a>(title: &str, text: Text<'a>) -> Part<'a> {
    Part::Text(if title.is_empty() {
        text
    } else {
        format!("{title}:\n{text}").into()
    })
}

fn in_standard_alphabet(data: Text<'_>) -> Text<'_> {
    let bytes = data.as_bytes();
    if bytes.len().is_multiple_of(4) && memchr::memchr3(b'-', b'_', b'\n', bytes).is_none() {
        return data;
    }
    let mut standard = data
        .replace('-', "+")
        .replace('_', "/")
        .replace(['\r', '\n'], "");
    while !standard.len().is_multiple_of(4) {
        standard.push('=');
    }
    standard.into()
}
