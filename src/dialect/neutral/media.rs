//! Images, documents, audio and video in a request.

use std::borrow::Cow;

use crate::dialect::json::tree::Node;
use crate::types::error::ModelError;

pub(crate) const PDF: &str = "application/pdf";
/// The images that every vendor takes.
const COMMON_IMAGES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];

/// Files' endings, which are also Bedrock's names for their formats.
#[rustfmt::skip]
const ENDINGS: &[(&str, &str)] = &[
    ("jpeg", "image/jpeg"), ("jpg", "image/jpeg"), ("png", "image/png"), ("gif", "image/gif"), ("webp", "image/webp"),
    ("pdf", PDF), ("txt", "text/plain"), ("md", "text/markdown"), ("csv", "text/csv"), ("html", "text/html"),
    ("json", "application/json"), ("xml", "application/xml"),
    ("doc", "application/msword"),
    ("docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    ("xls", "application/vnd.ms-excel"),
    ("xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ("mp3", "audio/mpeg"), ("mp3", "audio/mp3"), ("wav", "audio/wav"), ("flac", "audio/flac"), ("ogg", "audio/ogg"),
    ("mp4", "video/mp4"), ("mov", "video/quicktime"), ("webm", "video/webm"),
];

pub(crate) struct Media<'a> {
    pub media_type: Cow<'a, str>,
    pub source: Source<'a>,
    /// A file's name or a document's title. It can be empty.
    pub name: Cow<'a, str>,
}

pub(crate) enum Source<'a> {
    /// In the standard alphabet, with padding.
    Base64(Cow<'a, str>),
    Url(Cow<'a, str>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MediaKind {
    Image,
    Document,
    Audio,
    Video,
}

/// The media type of a format's name, a file's name or a URL.
pub(crate) fn type_by_ending(name: &str) -> Option<&'static str> {
    let ending = name.split(['?', '#']).next()?.rsplit('.').next()?;
    let found = ENDINGS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(ending));
    found.map(|(_, media_type)| *media_type)
}

impl Media<'_> {
    pub(crate) fn kind(&self) -> MediaKind {
        match self.media_type.split('/').next() {
            Some("image") => MediaKind::Image,
            Some("audio") => MediaKind::Audio,
            Some("video") => MediaKind::Video,
            _ => MediaKind::Document,
        }
    }

    pub(crate) fn is_common_image(&self) -> bool {
        COMMON_IMAGES.contains(&&*self.media_type)
    }

    pub(crate) fn ending(&self) -> Option<&'static str> {
        let found = ENDINGS
            .iter()
            .find(|(_, media_type)| *media_type == self.media_type);
        found.map(|(ending, _)| *ending)
    }

    /// Its link, or its bytes as a data URI.
    pub(crate) fn url(&self) -> Node<'_> {
        match &self.source {
            Source::Base64(data) => Node::Joined(vec!["data:", &self.media_type, ";base64,", data]),
            Source::Url(url) => url.into(),
        }
    }

    /// OpenAI tells a file's type from its name.
    pub(crate) fn file_name(&self) -> String {
        let stem = if self.name.is_empty() {
            "document"
        } else {
            &self.name
        };
        match self.ending() {
            Some(ending) if type_by_ending(stem) != Some(&self.media_type) => {
                format!("{stem}.{ending}")
            }
            _ => stem.to_owned(),
        }
    }

    /// The refusal of a format that has no place for it.
    pub(crate) fn refusal(&self) -> ModelError {
        let place = if matches!(self.source, Source::Url(_)) {
            " at a URL"
        } else {
            ""
        };
        ModelError::unsupported(format_args!(
            "media of the type `{:.64}`{place} in translation",
            self.media_type
        ))
    }
}
