//! The small request by which Fallback asks whether a target is there.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Uri};
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::format::Format;
use super::json::Fields;
use super::mismatch::Mismatch;
use super::request::{Scan, set_body};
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
            Some(format) => format.endpoint(),
            None if request.method() == Method::POST => Endpoint::of(request.uri().path()),
            None => Endpoint::Other,
        };
        if endpoint == Endpoint::Other {
            return false;
        }
        let body = match self {
            Self::Generate { cap_key } => match few_tokens(request, endpoint, *cap_key) {
                Some(body) => body.to_string().into(),
                None => return false,
            },
            Self::ListModels(url) => {
                *request.method_mut() = Method::GET;
                *request.uri_mut() = url.clone();
                request.headers_mut().remove(CONTENT_TYPE);
                request.extensions_mut().remove::<Mismatch>();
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
    request: &mut HttpRequest,
    endpoint: Endpoint,
    cap_key: Option<&str>,
) -> Option<Value> {
    let path = request.uri().path().to_owned();
    let callers = Scan::of(request).json()?.fields();
    let turns = json!([{"role": "user", "content": PROMPT}]);
    let parts = json!([{"text": PROMPT}]);
    let mut body = match endpoint {
        Endpoint::Chat => {
            json!({"messages": turns, cap_key.unwrap_or(chat_cap_key(&callers)): OUTPUT_CAP})
        }
        Endpoint::Completions => json!({"prompt": PROMPT, "max_tokens": OUTPUT_CAP}),
        Endpoint::Responses => {
            json!({"input": turns, "max_output_tokens": OUTPUT_CAP, "store": false})
        }
        Endpoint::Messages => json!({"messages": turns, "max_tokens": OUTPUT_CAP}),
        Endpoint::Gemini => json!({
            "contents": [{"role": "user", "parts": parts}],
            "generationConfig": {"maxOutputTokens": OUTPUT_CAP},
        }),
        Endpoint::Converse => json!({
            "messages": [{"role": "user", "content": parts}],
            "inferenceConfig": {"maxTokens": OUTPUT_CAP},
        }),
        Endpoint::Embeddings if path.ends_with("/embeddings") => json!({"input": PROMPT}),
        Endpoint::Embeddings if path.ends_with(":embedContent") => {
            json!({"content": {"parts": parts}})
        }
        // Ollama would load the model anew for a request with other options than the last.
        Endpoint::Ollama | Endpoint::Embeddings | Endpoint::Custom | Endpoint::Other => {
            return None;
        }
    };
    for key in KEPT {
        if let Ok(value) = serde_json::from_str(callers.get(key).raw()) {
            body[key] = value;
        }
    }
    Some(body)
}

fn chat_cap_key(callers: &Fields<'_>) -> &'static str {
    if callers.get("max_completion_tokens").is_present() {
        "max_completion_tokens"
    } else {
        "max_tokens"
    }
}
