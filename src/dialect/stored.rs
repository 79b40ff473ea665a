//! Stored state: files, responses, caches and the like, which only one account at one provider has.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use foldhash::HashMap;
use memchr::memmem::Finder;
use parking_lot::Mutex;

use super::endpoint::Endpoint;
use super::json::{Json, is_key};
use super::request::Scan;
use super::structure::{self, Text};
use super::text::pattern;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

/// Fields of a request that name stored state, as the keys that lead to them. Lists add no key.
#[rustfmt::skip]
const FIELDS: &[&[&str]] = &[
    &["previous_response_id"],              // Responses
    &["conversation"],                      // Responses
    &["prompt", "id"],                      // Responses
    &["messages", "audio", "id"],           // Chat Completions
    &["input_file_id"],                     // OpenAI's batches
    &["training_file"],                     // OpenAI's fine-tuning
    &["assistant_id"],                      // OpenAI's assistants
    &["container"],                         // Anthropic
    &["thread", "previous_message_id"],     // Anthropic
    &["resumption_token"],                  // Anthropic
    &["fallback_credit_token"],             // Anthropic
    &["cachedContent"],                     // Gemini
    &["extra_body", "google", "cachedContent"], // Gemini's compatible endpoint
    &["continuationToken"],                 // Gemini
    &["modelArmorConfig"],                  // Vertex
    &["tools", "retrieval"],                // Vertex
    &["contents", "parts", "toolCall"],     // Gemini's own tools
    &["guardrailConfig"],                   // Bedrock
    &["promptVariables"],                   // Bedrock
    &["projectIdentifier"],                 // Bedrock
];

/// Keys that name stored state at any depth.
#[rustfmt::skip]
const KEYS: &[&str] = &[
    "file_id",                // OpenAI, Anthropic
    "file_ids",               // OpenAI
    "vector_store_ids",       // OpenAI
    "container_id",           // OpenAI
    "approval_request_id",    // OpenAI
    "fileSearchStoreNames",   // Gemini
    "s3Location",             // Bedrock
];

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
/// The ids in each of the two generations of [`Makers`].
const GENERATION: usize = 500_000;

static NAMES_OF_STORED: LazyLock<[Finder<'static>; 3]> =
    LazyLock::new(|| ["file_id\"", "container\"", "audio\""].map(Finder::new));

/// What ties a request to one account.
pub(crate) struct References {
    /// The first field that does, for the reason that other targets are skipped.
    pub field: &'static str,
    pub ids: Vec<Vec<u8>>,
}

/// The stored state that a request refers to, if any.
///
/// Reasoning, and the ids of items that carry their own content, tie it to nobody.
pub(crate) fn references(request: &mut HttpRequest) -> Option<References> {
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
    let scan = Scan::of(request);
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
    let field = if let Some(field) = FIELDS.iter().find(leads_here) {
        field.iter().rfind(|name| **name != "id")?
    } else if path == [&b"tools"[..], b"container"] {
        "container"
    } else if is_key(last, "fileUri") && !is_public_link(text.raw) {
        "fileUri"
    } else {
        path.iter()
            .rev()
            .take(2)
            .find_map(|key| KEYS.iter().find(|name| is_key(key, name)))?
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
        let kind = match item.get("type").word() {
            "compaction" => "compaction",
            "item_reference" => "item_reference",
            "" if item.get("id").is_present() && !item.get("role").is_present() => "item_reference",
            _ => return None,
        };
        Some((kind, item.get("id").word()))
    })
}

/// Which target made each piece of stored state.
///
/// It keeps a hash of each id in two generations. When the newer is full, the older is forgotten.
#[derive(Default)]
pub(crate) struct Makers {
    hasher: RandomState,
    generations: Mutex<Generations>,
}

#[derive(Default)]
struct Generations {
    newer: HashMap<u64, Target>,
    older: HashMap<u64, Target>,
}

impl Generations {
    fn insert(&mut self, hash: u64, maker: Target) {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(hash, maker);
    }
}

impl Makers {
    /// Takes the ids from a good answer or event.
    pub(crate) fn remember(&self, endpoint: Endpoint, answer: &[u8], maker: &Target) {
        let ids = match endpoint {
            Endpoint::Responses => {
                pattern!(r#""(?:id|file_id|container_id)"\s*:\s*"([^"]{1,512})""#)
            }
            Endpoint::Other => {
                pattern!(r#""(?:id|[a-z_]*file_id|uri|name)"\s*:\s*"([^"]{1,512})""#)
            }
            // Few answers have any, and this is much quicker to find.
            Endpoint::Chat | Endpoint::Messages
                if NAMES_OF_STORED
                    .iter()
                    .any(|name| name.find(answer).is_some()) =>
            {
                pattern!(
                    r#""(?:file_id|(?:container|audio)"\s*:\s*\{[^{}]*?"id)"\s*:\s*"([^"]{1,512})""#
                )
            }
            _ => return,
        };
        let Ok(answer) = str::from_utf8(answer) else {
            return;
        };
        for found in ids.captures_iter(answer).take(MAX_IDS) {
            let hash = self.hasher.hash_one(found[1].as_bytes());
            self.generations.lock().insert(hash, maker.listed().clone());
        }
    }

    /// Who made this id. Asking keeps it remembered for longer.
    pub(crate) fn maker_of(&self, id: &[u8]) -> Option<Target> {
        let hash = self.hasher.hash_one(id);
        let mut generations = self.generations.lock();
        let maker = generations
            .newer
            .get(&hash)
            .or(generations.older.get(&hash))?
            .clone();
        generations.insert(hash, maker.clone());
        Some(maker)
    }
}
