//! Writes the items of an answer of the Responses API, with each call in the kind that its tool was declared in.

use super::read_tools::CUSTOM_INPUT;
use crate::dialect::fixes::invented::{SUMMARY_OPENING, invented_id};
use crate::dialect::json::tree::{EMPTY_LIST, Node, object, raw, typed};
use crate::dialect::json::view::Json;
use crate::dialect::neutral::aliases::{Aliases, ToolKind};
use crate::dialect::neutral::answer::{Answer, Block, BlockKind};
use crate::dialect::neutral::tools::new_id;

pub(super) struct Items {
    /// Makes the ids of the response and its items unique.
    stem: String,
    aliases: Aliases,
}

impl Items {
    pub(super) fn new(aliases: Aliases) -> Self {
        Self {
            stem: new_id(""),
            aliases,
        }
    }

    pub(super) fn response_id(&self) -> String {
        invented_id("resp", &self.stem)
    }

    pub(super) fn tool_kind(&self, call: &Block) -> ToolKind {
        self.aliases
            .get(&call.name)
            .map_or(ToolKind::Function, |alias| alias.kind)
    }

    /// The caller's own name for a call's tool.
    pub(super) fn tool_name(&self, call: &Block) -> String {
        self.aliases
            .get(&call.name)
            .map_or(&call.name, |alias| &alias.name)
            .clone()
    }

    pub(super) fn id(&self, block: &Block, index: usize) -> String {
        let prefix = match (block.kind, self.tool_kind(block)) {
            (BlockKind::Text, _) => "msg",
            (BlockKind::Reasoning, _) => "rs",
            (BlockKind::Call, ToolKind::Function) => "fc",
            (BlockKind::Call, ToolKind::Custom) => "ctc",
            (BlockKind::Call, ToolKind::Search) => "tsc",
        };
        invented_id(prefix, &format!("{}{index}", self.stem))
    }

    pub(super) fn item<'a>(&self, block: &'a Block, index: usize, is_done: bool) -> Node<'a> {
        let status = match is_done {
            false => "in_progress",
            true if block.is_whole() => "completed",
            true => "incomplete",
        };
        let text = if is_done { &*block.text } else { "" };
        let parts = Vec::from_iter(is_done.then(|| part(block, text)));
        let item = match block.kind {
            BlockKind::Text => typed("message")
                .with("role", "assistant")
                .with("status", status)
                .with("content", parts),
            BlockKind::Reasoning => typed("reasoning").with("summary", parts),
            BlockKind::Call => self
                .call(block, text)
                .with("status", status)
                .with("call_id", &block.id),
        };
        item.with("id", self.id(block, index))
    }

    fn call<'a>(&self, block: &'a Block, arguments: &'a str) -> Node<'a> {
        let call = match self.tool_kind(block) {
            ToolKind::Function => typed("function_call").with("arguments", arguments),
            ToolKind::Custom => typed("custom_tool_call").with("input", custom_input(arguments)),
            ToolKind::Search => {
                let arguments = Json::parse(arguments).map_or(object(), |json| raw(json.raw()));
                return typed("tool_search_call")
                    .with("execution", "client")
                    .with("arguments", arguments);
            }
        };
        let namespace = self
            .aliases
            .get(&block.name)
            .map(|alias| alias.namespace.clone());
        call.with("name", self.tool_name(block))
            .with_filled("namespace", namespace.unwrap_or_default())
    }

    /// The item that takes a conversation's place. OpenAI's is encrypted, and ours is text that any target can be given.
    pub(super) fn compaction(&self, answer: &Answer) -> Node<'static> {
        let summary = format!("{SUMMARY_OPENING}\n\n{}", answer.text_of(BlockKind::Text));
        typed("compaction")
            .with("id", invented_id("cmp", &self.stem))
            .with("encrypted_content", summary)
    }
}

/// The text for a custom tool. A model may have given its one parameter another name.
pub(super) fn custom_input(arguments: &str) -> String {
    let fields = Json::parse(arguments).unwrap_or_default().fields();
    let first_text = || fields.all().find_map(|(_, value)| value.text());
    let input = fields.get(CUSTOM_INPUT).text().or_else(first_text);
    input.unwrap_or_default().into_owned()
}

pub(super) fn part<'a>(block: &Block, text: &'a str) -> Node<'a> {
    match block.kind {
        BlockKind::Reasoning => typed("summary_text").with("text", text),
        _ => typed("output_text")
            .with("text", text)
            .with("annotations", EMPTY_LIST),
    }
}
