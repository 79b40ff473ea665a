//! Whether a request may be sent again, and whether two copies of it may run at once.

use super::endpoint::Endpoint;
use super::json::{Fields, Json};
use super::request::Scan;
use super::stored;
use crate::call::request::ModelRequest;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// How a request may be repeated, from the strictest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Repeat {
    /// It acts, so it is not sent again once it may have arrived.
    Never,
    /// One copy at a time. The provider runs tools for it, such as a search, which are too dear to overlap.
    InTurn,
    /// We do not know its endpoint, so it is overlapped only where the application says so.
    Unknown,
    /// It refers to what the provider has stored, so it overlaps only with copies for the same target.
    Copy,
    Overlap,
}

/// Path segments under which a `POST` creates or starts something.
#[rustfmt::skip]
const CREATING: &[&str] = &[
    "batches", "files", "uploads", "fine_tuning", "fine-tunes", "videos", "evals",  // OpenAI and those like it
    "conversations", "containers", "vector_stores", "assistants", "threads", "skills",
    "cachedContents", "fileSearchStores", "tunedModels", "interactions",            // Gemini
    "batchPredictionJobs", "tuningJobs",                                            // Vertex
    "async-invoke", "model-invocation-job", "model-customization-jobs",             // Bedrock
];
/// How other paths end that do.
const CREATING_METHODS: &[&str] = &[
    ":batchGenerateContent",
    ":asyncBatchEmbedContent",
    ":predictLongRunning",
];

/// Fields with which a request changes what the provider keeps, or has it call the user's servers.
#[rustfmt::skip]
const ACTING_FIELDS: &[&str] = &[
    "background",           // OpenAI
    "conversation",         // OpenAI
    "mcp_servers",          // Anthropic
    "container",            // Anthropic
];

/// Fields that have the provider search.
#[rustfmt::skip]
const SERVER_FIELDS: &[&str] = &[
    "web_search_options",   // OpenAI
    "data_sources",         // Azure
    "plugins",              // OpenRouter
    "search_parameters",    // xAI
    "enable_search",        // Alibaba
];

/// How the types of the tools that the caller runs begin. Any other type may be run by the provider.
#[rustfmt::skip]
const CALLERS_TOOLS: &[&str] = &[
    "function",             // OpenAI
    "custom",               // OpenAI, Anthropic
    "namespace",            // OpenAI
    "apply_patch",          // OpenAI
    "local_shell",          // OpenAI
    "computer",             // OpenAI, Anthropic
    "bash_2",               // Anthropic, before a date
    "text_editor_2",        // Anthropic, before a date
    "memory_2",             // Anthropic, before a date
];

/// The keys that mark a caller's tool where tools have no type and no name.
#[rustfmt::skip]
const CALLERS_KEYS: &[&str] = &[
    "functionDeclarations",   // Gemini
    "function_declarations",  // Gemini
    "toolSpec",               // Bedrock
    "cachePoint",             // Bedrock
];

impl<P: 'static> ModelRequest<P> {
    /// Whether sending it twice could do something twice: see [`acting`](Self::acting).
    pub fn acts(&mut self) -> bool {
        self.repeat() == Repeat::Never
    }

    pub(crate) fn repeat(&mut self) -> Repeat {
        let of_payload = self.http_mut().map_or(Repeat::Overlap, of_http);
        match self.call().is_marked_as_acting() {
            Some(true) => Repeat::Never,
            Some(false) => of_payload.max(Repeat::InTurn),
            None => of_payload,
        }
    }

    /// Makes a failure end the call, if this request acts and may have run.
    pub(crate) fn guard_against_repeating(&mut self, error: ModelError) -> ModelError {
        // The request is read last, since that takes longest.
        if !error.ends_call() && !error.shows_nothing_ran() && self.acts() {
            error.having_run()
        } else {
            error
        }
    }
}

pub(crate) fn acts(request: &mut HttpRequest) -> bool {
    of_http(request) == Repeat::Never
}

/// Whether the provider adds input that the request does not show, from its own tools or from stored state.
pub(crate) fn has_unseen_input(request: &mut HttpRequest) -> bool {
    let body = Scan::of(request).json();
    body.is_none_or(|body| of_body(body) != Repeat::Overlap)
        || stored::references(request).is_some()
}

fn of_http(request: &mut HttpRequest) -> Repeat {
    let is_post = request.method() == http::Method::POST;
    let path = request.uri().path();
    let of_endpoint = if is_post && Endpoint::of(path) != Endpoint::Other {
        Repeat::Overlap
    } else if is_post && creates(path) {
        Repeat::Never
    } else {
        Repeat::Unknown
    };
    let of_body = Scan::of(request).json().map_or(Repeat::InTurn, of_body);
    let of_state = match stored::references(request) {
        Some(_) => Repeat::Copy,
        None => Repeat::Overlap,
    };
    of_endpoint.min(of_body).min(of_state)
}

fn creates(path: &str) -> bool {
    let only_reads = path.ends_with("/search") || path.ends_with("/cancel");
    let is_creating = path.split('/').any(|segment| CREATING.contains(&segment))
        || CREATING_METHODS.iter().any(|method| path.ends_with(method));
    is_creating && !only_reads
}

fn of_body(body: Json<'_>) -> Repeat {
    let fields = body.fields();
    let is_switched_on =
        |name: &&str| !matches!(fields.get(name).raw(), "" | "null" | "false" | "[]");
    // Images have a `background` too, which is a word such as "transparent".
    let is_a_colour = |name: &&&str| **name == "background" && fields.get(name).text().is_some();
    let mut acting = ACTING_FIELDS.iter().filter(|name| !is_a_colour(name));
    if acting.any(is_switched_on) {
        return Repeat::Never;
    }
    let of_fields = if SERVER_FIELDS.iter().any(is_switched_on) {
        Repeat::InTurn
    } else {
        Repeat::Overlap
    };

    // Responses' items can bring tools of their own, and name the container of an earlier turn.
    let items = fields.get("input").items();
    let has_earlier_container = fields.get("previous_response_id").is_filled()
        || items
            .iter()
            .any(|item| item.get("container_id").is_filled());
    let own_tools = fields
        .get("tools")
        .or(fields.get("toolConfig").get("tools"));
    let lists = items
        .iter()
        .map(|item| item.get("tools"))
        .chain([own_tools]);
    let of_list = |tools: Json<'_>| {
        let tools = if tools.is_object() {
            vec![tools]
        } else {
            tools.items()
        };
        let of_each = tools
            .iter()
            .map(|tool| of_tool(&tool.fields(), has_earlier_container));
        of_each.fold(Repeat::Overlap, Repeat::min)
    };
    lists.map(of_list).fold(of_fields, Repeat::min)
}

fn of_tool(tool: &Fields<'_>, has_earlier_container: bool) -> Repeat {
    if is_run_by_caller(tool) {
        return Repeat::Overlap;
    }
    let kind = tool.get("type").word();
    let calls_mcp = kind.starts_with("mcp") || tool.either_case("mcpServers").is_filled();
    let container = tool.get("container").or(tool.get("environment"));
    let names_container = container.text().is_some_and(|id| id != "auto")
        || container.get("container_id").is_filled();
    if calls_mcp || names_container || container.is_filled() && has_earlier_container {
        Repeat::Never
    } else {
        Repeat::InTurn
    }
}

fn is_run_by_caller(fields: &Fields<'_>) -> bool {
    let kind = fields.get("type").word();
    if !kind.is_empty() {
        let is_local = fields.get("environment").get("type").word() == "local";
        return is_local || CALLERS_TOOLS.iter().any(|known| kind.starts_with(known));
    }
    // One of Gemini's tools can hold the caller's functions and Google's own side by side.
    let is_named = fields.get("name").is_present();
    is_named || fields.present_keys().all(|key| CALLERS_KEYS.contains(&key))
}
