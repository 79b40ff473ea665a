//! Whether a request may be sent again, and whether two copies of it may run at once.

use super::scan::Scan;
use super::stored;
use crate::call::view::Repeat;
use crate::dialect::formats::descriptor::RequestKeys;
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::formats::format::Format;
use crate::dialect::json::view::{Fields, Json};
use crate::types::payload::HttpRequest;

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

/// Whether the provider adds input that the request does not show, from its own tools or from stored state.
pub(crate) fn has_unseen_input(request: &HttpRequest, scan: &Scan) -> bool {
    scan.json()
        .is_none_or(|body| of_body(body) != Repeat::Overlap)
        || stored::references(request, scan).is_some()
}

pub(crate) fn of_http(request: &HttpRequest) -> Repeat {
    let is_post = request.method() == http::Method::POST;
    let path = request.uri().path();
    let of_endpoint = if is_post && Endpoint::of(path) != Endpoint::Other {
        Repeat::Overlap
    } else if is_post && creates(path) {
        Repeat::Never
    } else {
        Repeat::Unknown
    };
    let scan = Scan::peek(request);
    let of_body = scan.json().map_or(Repeat::InTurn, of_body);
    let of_state = match stored::ties(request) {
        Some(_) => Repeat::Copy,
        None => Repeat::Overlap,
    };
    of_endpoint.min(of_body).min(of_state)
}

/// One list of keys, of all formats together.
fn known(
    keys: fn(&RequestKeys) -> &'static [&'static str],
) -> impl Iterator<Item = &'static &'static str> {
    Format::descriptors().flat_map(move |format| keys(&format.request))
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
    let mut acting = known(|keys| keys.acting).filter(|name| !is_a_colour(name));
    if acting.any(is_switched_on) {
        return Repeat::Never;
    }
    let of_fields = if known(|keys| keys.searching).any(is_switched_on) {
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
    let mut own_lists = Format::descriptors().map(|format| fields.at(format.request.tools));
    let own_tools = own_lists
        .find(|tools| tools.is_present())
        .unwrap_or_default();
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
        let is_local = fields.get("environment").get("type").word() == "local"
            || fields.get("execution").word() == "client";
        return is_local
            || known(|keys| keys.callers_tool_types).any(|start| kind.starts_with(start));
    }
    // One of Gemini's tools can hold the caller's functions and Google's own side by side.
    let is_named = fields.get("name").is_present();
    is_named
        || fields
            .present_keys()
            .all(|key| known(|keys| keys.callers_tool_keys).any(|name| *name == key))
}
