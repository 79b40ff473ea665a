//! Reads the tools of a request of the Responses API. Each that the caller runs becomes a plain function.

use foldhash::HashSet;

use crate::dialect::formats::chat::read_request::function;
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::aliases::{Alias, ToolKind, flat_name};
use crate::dialect::neutral::conversation::{Conversation, Tool};
use crate::dialect::neutral::reading::{Result, objects, text};

/// The name of the function that stands for a `tool_search`.
pub(super) const SEARCH: &str = "tool_search";
/// The one parameter of a function that stands for a `custom` tool.
pub(super) const CUSTOM_INPUT: &str = "input";
const CUSTOM_SCHEMA: &str = r#"{"properties":{"input":{"type":"string","description":"The tool's whole input, as plain text."}},"required":["input"]}"#;

pub(super) fn is_run_by_caller(search: &Fields<'_>) -> bool {
    search.get("execution").word() == "client"
}

pub(super) fn read_tools<'a>(tools: Json<'a>, conversation: &mut Conversation<'a>) -> Result<()> {
    for tool in objects(tools)? {
        if tool.get("type").word() == "namespace" {
            read_namespace(&tool, conversation)?;
        } else {
            read_tool(&tool, "", conversation)?;
        }
    }
    Ok(())
}

/// What a namespace says of itself is added to its first tool alone, so that it is paid for once.
fn read_namespace<'a>(namespace: &Fields<'a>, conversation: &mut Conversation<'a>) -> Result<()> {
    let name = namespace.get("name").word();
    let first = conversation.tools.len();
    for tool in objects(namespace.get("tools"))? {
        read_tool(&tool, name, conversation)?;
    }
    let about = text(namespace.get("description"))?;
    if let Some(tool) = conversation
        .tools
        .get_mut(first)
        .filter(|_| !about.is_empty())
    {
        tool.description = format!(
            "{}\n\nAbout all tools of `{name}`: {about}",
            tool.description
        )
        .into();
    }
    Ok(())
}

fn read_tool<'a>(
    declared: &Fields<'a>,
    namespace: &str,
    conversation: &mut Conversation<'a>,
) -> Result<()> {
    let (kind, mut tool) = match declared.get("type").word() {
        "function" => (ToolKind::Function, function(declared)?),
        "custom" => (ToolKind::Custom, custom(declared)?),
        "tool_search" if is_run_by_caller(declared) => {
            let tool = Tool {
                name: SEARCH.into(),
                ..function(declared)?
            };
            (ToolKind::Search, tool)
        }
        // Elsewhere all tools are loaded from the start.
        "tool_search" => {
            conversation.note("tool_search");
            return Ok(());
        }
        other => {
            conversation.provider_tools.push(other);
            return Ok(());
        }
    };
    if kind != ToolKind::Function || !namespace.is_empty() {
        let alias = Alias {
            kind,
            name: tool.name.to_string(),
            namespace: namespace.to_owned(),
        };
        tool.name = flat_name(namespace, tool.name);
        conversation
            .answer_options
            .aliases
            .insert(tool.name.to_string(), alias);
    }
    if declared.get("format").get("definition").is_filled() {
        conversation.note("tools.format");
    }
    conversation.tools.push(tool);
    Ok(())
}

/// No other format can enforce a grammar, so the model is told of it.
fn custom<'a>(declared: &Fields<'a>) -> Result<Tool<'a>> {
    let mut description = text(declared.get("description"))?;
    let format = declared.get("format").fields();
    let grammar = text(format.get("definition"))?;
    if !grammar.is_empty() {
        let syntax = format.get("syntax").word();
        description = format!("{description}\n\nThe text in `{CUSTOM_INPUT}` must match this {syntax} grammar:\n{grammar}").into();
    }
    Ok(Tool {
        name: text(declared.get("name"))?,
        description,
        schema: CUSTOM_SCHEMA.into(),
        is_strict: false,
    })
}

/// Searches and later items can declare a tool again. The latest declaration holds.
pub(super) fn drop_repeated_tools(conversation: &mut Conversation<'_>) {
    let mut seen = HashSet::default();
    conversation.tools.reverse();
    conversation
        .tools
        .retain(|tool| seen.insert(tool.name.clone()));
    conversation.tools.reverse();
}
