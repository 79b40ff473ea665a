//! The small request by which Fallback asks whether a target is there.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Uri};

use super::scan::{Scan, set_body};
use super::untranslated::Untranslated;
use crate::dialect::formats::descriptor::Descriptor;
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::{Node, field, raw};
use crate::types::payload::HttpRequest;

/// Marks a probe on the wire, for proxies and mock servers.
pub(crate) const PROBE_HEADER: &str = "x-llm-tower-probe";
const PROMPT: &str = "Say OK.";
/// Responses takes no lower cap.
const OUTPUT_CAP: u32 = 16;
/// The fields that say which model answers and how, and hold nothing of the user's.
const KEPT: [&str; 4] = ["model", "stream", "provider", "anthropic_version"];
/// A provider would take the probe and the caller's request for the same.
const IDEMPOTENCY_HEADERS: [&str; 2] = ["idempotency-key", "x-idempotency-key"];

/// How a destination is probed.
#[derive(Clone, Debug)]
pub(crate) enum Probe {
    /// It is asked for a few tokens. `cap_key` is its name for Chat's output cap, if that is known.
    Generate { cap_key: Option<&'static str> },
    /// It is asked at this URL for its models. A server with one slot would queue a request for tokens.
    ListModels(Uri),
}

impl Default for Probe {
    fn default() -> Self {
        Self::Generate { cap_key: None }
    }
}

impl Probe {
    /// Turns a request that is addressed to the destination into its probe. Returns false if we know of none.
    pub(crate) fn replace(&self, request: &mut HttpRequest) -> bool {
        let endpoint = match Format::of_caller(request) {
            Some(format) => Endpoint::Answer(format),
            None if request.method() == Method::POST => Endpoint::of(request.uri().path()),
            None => Endpoint::Other,
        };
        if endpoint == Endpoint::Other {
            return false;
        }
        let body = match self {
            Self::Generate { cap_key } => match few_tokens(request, endpoint, *cap_key) {
                Some(body) => body.into(),
                None => return false,
            },
            Self::ListModels(url) => {
                *request.method_mut() = Method::GET;
                *request.uri_mut() = url.clone();
                request.headers_mut().remove(CONTENT_TYPE);
                request.extensions_mut().remove::<Untranslated>();
                Bytes::new()
            }
        };
        set_body(request, body);
        let headers = request.headers_mut();
        for name in IDEMPOTENCY_HEADERS {
            headers.remove(name);
        }
        headers.insert(PROBE_HEADER, HeaderValue::from_static("true"));
        true
    }
}

fn few_tokens(
    request: &HttpRequest,
    endpoint: Endpoint,
    cap_key: Option<&'static str>,
) -> Option<Vec<u8>> {
    let path = request.uri().path();
    let scan = Scan::peek(request);
    let callers = scan.json()?.fields();
    let mut body = match endpoint {
        Endpoint::Answer(format) => in_format(format.descriptor()),
        Endpoint::Completions => field("prompt", PROMPT).with("max_tokens", OUTPUT_CAP),
        Endpoint::Embeddings if path.ends_with("/embeddings") => field("input", PROMPT),
        Endpoint::Embeddings if path.ends_with(":embedContent") => {
            field("content", field("parts", vec![field("text", PROMPT)]))
        }
        // Ollama would load the model anew for a request with other options than the last.
        Endpoint::Ollama | Endpoint::Embeddings | Endpoint::Custom | Endpoint::Other => {
            return None;
        }
    };
    let callers_key = Some("max_completion_tokens").filter(|key| callers.get(key).is_present());
    if let Some(key) = cap_key
        .or(callers_key)
        .filter(|_| endpoint == Endpoint::CHAT)
    {
        body.remove("max_tokens");
        body.set(key, OUTPUT_CAP);
    }
    for (key, value) in callers.all().filter(|(key, _)| KEPT.contains(key)) {
        body.push(key, value);
    }
    Some(body.to_vec())
}

fn in_format(format: &Descriptor) -> Node<'static> {
    let cap_path = format.request.output_cap[0];
    let cap = cap_path[1..]
        .iter()
        .rfold(Node::from(OUTPUT_CAP), |value, key| field(key, value));
    let turns = vec![format.turns.of_text("user", PROMPT)];
    let mut body = field(format.turns.list, turns).with(cap_path[0], cap);
    for &(key, json) in format.request.probe_fields {
        body.push(key, raw(json));
    }
    body
}
