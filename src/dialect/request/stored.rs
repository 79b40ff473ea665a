//! Stored state: files, responses, caches and the like, which only one account at one provider has.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::recalled::{Recalled, reference};
use super::scan::Scan;
use crate::dialect::fixes::invented::is_own_summary;
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::formats::format::Format;
use crate::dialect::json::structure;
use crate::dialect::json::structure::Text;
use crate::dialect::json::view::Fields;
use crate::dialect::json::view::{Json, Path, is_key};
use crate::types::payload::HttpRequest;
use crate::util::text::pattern;

/// The fields by which OpenAI's batches, fine-tuning and assistants name stored state. Our own formats list theirs.
const OTHER_FIELDS: &[Path] = &[&["input_file_id"], &["training_file"], &["assistant_id"]];

/// Keys under which the application chooses the names, or a finished answer cites its sources.
const FREE_FORM: &[&str] = &[
    "parameters",
    "parametersJsonSchema",
    "input_schema",
    "input_examples",
    "inputSchema",
    "schema",
    "properties",
    "args",
    "response",
    "json",
    "metadata",
    "annotations",
    "citations",
];

/// Paths under which an account keeps things.
const COLLECTIONS: &[&str] = &[
    "responses",
    "conversations",
    "files",
    "uploads",
    "vector_stores",
    "containers",
    "batches",
    "threads",
    "assistants",
    "videos",
    "fine_tuning",
    "skills",
    "cachedContents",
    "fileSearchStores",
    "interactions",
];
/// What follows a collection in a path and is no id.
const ACTIONS: &[&str] = &["compact", "input_tokens"];

/// One request's references past this many are not looked up, and one answer's ids are not remembered.
const MAX_IDS: usize = 1_024;

static NAMES_OF_STORED: LazyLock<[Finder<'static>; 3]> =
    LazyLock::new(|| ["file_id\"", "container\"", "audio\""].map(Finder::new));

/// What ties a request to one account.
pub(crate) struct References {
    /// The first field that does, for the reason that other targets are skipped.
    pub field: &'static str,
    pub ids: Vec<Vec<u8>>,
}

/// The stored state that ties a request to one account. That is all that it refers to, but for what can be written out.
pub(crate) fn ties(request: &HttpRequest) -> Option<References> {
    let Some(recalled) = request.extensions().get::<Recalled>() else {
        return references(request, &Scan::peek(request));
    };
    let mut written_out = request.clone();
    recalled.expand(&mut written_out, None);
    references(&written_out, &Scan::peek(&written_out))
}

/// The stored state that a request refers to, if any.
///
/// Reasoning, and the ids of items that carry their own content, tie it to nobody.
pub(crate) fn references(request: &HttpRequest, scan: &Scan) -> Option<References> {
    let mut found: Option<References> = None;
    let mut add = |field: &'static str, id: &[u8]| {
        let references = found.get_or_insert(References {
            field,
            ids: Vec::new(),
        });
        if references.ids.len() < MAX_IDS {
            references.ids.push(id.to_vec());
        }
    };
    if let Some((collection, id)) = in_path(request) {
        add(collection, id.as_bytes());
    }
    if scan.is_background {
        // Its answer is fetched later, and from the account where the caller expects it.
        add("background", b"");
    }
    if scan.is_object {
        let mut has_items = false;
        structure::each_text(scan.unusual_part(), |text| {
            has_items |= text.path == [&b"input"[..], b"id"]
                || text.path == [&b"input"[..], b"encrypted_content"];
            if let Some(field) = in_body(&text) {
                add(field, text.raw);
            }
        });
        if has_items {
            items_without_content(scan.json().unwrap_or_default())
                .for_each(|(kind, id)| add(kind, id.as_bytes()));
        }
    }
    found
}

/// A request for one thing in a collection, or for a list of them.
fn in_path(request: &HttpRequest) -> Option<(&'static str, &str)> {
    if Endpoint::of(request.uri().path()) != Endpoint::Other
        && request.method() == http::Method::POST
    {
        return None;
    }
    let mut segments = request.uri().path().split('/');
    let collection =
        segments.find_map(|segment| COLLECTIONS.iter().find(|known| **known == segment))?;
    match segments.next() {
        Some(id) => (!ACTIONS.contains(&id)).then_some((collection, id)),
        None => (request.method() != http::Method::POST).then_some((collection, "")),
    }
}

fn in_body(text: &Text<'_, '_>) -> Option<&'static str> {
    let path = text.path;
    let last = *path.last().filter(|_| !text.raw.is_empty())?;
    let leads_here = |field: &&&[&str]| {
        field.len() <= path.len() && field.iter().zip(path).all(|(name, key)| is_key(key, name))
    };
    let formats = || Format::descriptors().map(|format| &format.request);
    let mut fields = formats().flat_map(|keys| keys.stored).chain(OTHER_FIELDS);
    let field = if let Some(field) = fields.find(leads_here) {
        field.iter().rfind(|name| **name != "id")?
    } else if path == [&b"tools"[..], b"container"] {
        // An object in its place asks for a new one.
        "container"
    } else if is_key(last, "fileUri") && !is_public_link(text.raw) {
        "fileUri"
    } else {
        path.iter().rev().take(2).find_map(|key| {
            formats()
                .flat_map(|keys| keys.stored_anywhere)
                .find(|name| is_key(key, name))
        })?
    };
    // Below the top level, `input` holds a tool call's arguments.
    let is_free_form = path
        .iter()
        .any(|key| FREE_FORM.iter().any(|name| is_key(key, name)))
        || path[1..].contains(&&b"input"[..]);
    (!is_free_form).then_some(field)
}

fn is_public_link(uri: &[u8]) -> bool {
    uri.starts_with(b"http")
        && memchr::memmem::find(uri, b"generativelanguage.googleapis.com").is_none()
}

/// The items of a Responses request that stand for content which only their maker has.
fn items_without_content(body: Json<'_>) -> impl Iterator<Item = (&'static str, &str)> {
    body.get("input").items().into_iter().filter_map(|item| {
        let item = item.fields();
        let is_encrypted = item.get("type").word() == "compaction"
            && !is_own_summary(item.get("encrypted_content").word());
        match reference(&item) {
            Some(_) => Some(("item_reference", item.get("id").word())),
            None => is_encrypted.then(|| ("compaction", item.get("id").word())),
        }
    })
}

/// The id of a whole response, or of the one that an event is about.
pub(crate) fn response_id_in(answer: &[u8]) -> Option<&str> {
    let fields = Fields::parse(str::from_utf8(answer).ok()?).ok()?;
    let id = fields.get("response").get("id").or(fields.get("id"));
    Some(id.word()).filter(|id| (1..=512).contains(&id.len()))
}

/// The ids of stored state that a good answer or event names.
pub(crate) fn ids_in(endpoint: Endpoint, answer: &[u8]) -> Vec<&str> {
    let ids = match endpoint {
        Endpoint::Answer(Format::Responses) => {
            pattern!(r#""(?:id|file_id|container_id)"\s*:\s*"([^"]{1,512})""#)
        }
        Endpoint::Other => {
            pattern!(r#""(?:id|[a-z_]*file_id|uri|name)"\s*:\s*"([^"]{1,512})""#)
        }
        // Few answers have any, and this is much quicker to find.
        Endpoint::Answer(Format::Chat | Format::Messages)
            if NAMES_OF_STORED
                .iter()
                .any(|name| name.find(answer).is_some()) =>
        {
            pattern!(
                r#""(?:file_id|(?:container|audio)"\s*:\s*\{[^{}]*?"id)"\s*:\s*"([^"]{1,512})""#
            )
        }
        _ => return Vec::new(),
    };
    let found = ids.captures_iter(str::from_utf8(answer).unwrap_or_default());
    found
        .take(MAX_IDS)
        .filter_map(|found| Some(found.get(1)?.as_str()))
        .collect()
}
