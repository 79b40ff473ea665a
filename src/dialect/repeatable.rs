//! Whether a request does nothing but ask for an answer, so that two copies can safely run at once.

use super::endpoint::Endpoint;
use super::json::Json;
use super::request::Scan;
use super::stored;
use crate::types::payload::HttpRequest;

/// Fields that have the provider search, or call other servers.
#[rustfmt::skip]
const SERVER_FIELDS: &[&str] = &[
    "web_search_options",   // OpenAI
    "data_sources",         // Azure
    "mcp_servers",          // Anthropic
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

/// Whether its endpoint is one that only answers. Others upload, create or delete.
pub(crate) fn has_answering_endpoint(request: &HttpRequest) -> bool {
    request.method() == http::Method::POST && Endpoint::of(request.uri().path()) != Endpoint::Other
}

/// Whether it uses tools that the provider runs, background mode or stored state.
pub(crate) fn acts_at_provider(request: &mut HttpRequest) -> bool {
    if stored::references(request).is_some() {
        return true;
    }
    // What cannot be read may do anything.
    let Some(body) = Scan::of(request).json() else {
        return true;
    };
    let fields = body.fields();
    let tools = fields
        .get("tools")
        .or(fields.get("toolConfig").get("tools"));
    // Responses' items can bring tools of their own.
    let items = fields.get("input").items();
    let mut tool_lists = items
        .into_iter()
        .map(|item| item.get("tools"))
        .chain([tools]);
    let is_switched_on =
        |name: &&str| !matches!(fields.get(name).raw(), "" | "null" | "false" | "[]");
    SERVER_FIELDS.iter().any(is_switched_on) || !tool_lists.all(are_run_by_caller)
}

fn are_run_by_caller(tools: Json<'_>) -> bool {
    !tools.is_filled() || tools.is_list() && tools.items().into_iter().all(is_run_by_caller)
}

fn is_run_by_caller(tool: Json<'_>) -> bool {
    let fields = tool.fields();
    let kind = fields.get("type").word();
    if !kind.is_empty() {
        return CALLERS_TOOLS.iter().any(|known| kind.starts_with(known));
    }
    // One of Gemini's tools can hold the caller's functions and Google's own side by side.
    let is_named = fields.get("name").is_present();
    is_named || fields.present_keys().all(|key| CALLERS_KEYS.contains(&key))
}
