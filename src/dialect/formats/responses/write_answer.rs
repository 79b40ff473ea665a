//! Writes an answer of the Responses API. Each block is one item of its output.

use crate::dialect::fixes::reasoning::FOREIGN_REASONING_ID;
use crate::dialect::json::tree::{EMPTY_LIST, NULL, Node, field, typed};
use crate::dialect::neutral::answer::{Answer, Block, BlockKind, Finish};
use crate::dialect::neutral::playback::AnswerWriter;
use crate::dialect::neutral::tools::new_id;
use crate::dialect::stream::editor::EventWriter;
use crate::types::usage::Usage;

pub(crate) struct Writer {
    /// Makes the ids of the response and its items unique.
    stem: String,
    sequence_number: u64,
}

impl Writer {
    pub(crate) fn new() -> Self {
        Self {
            stem: new_id(""),
            sequence_number: 0,
        }
    }

    fn item_id(&self, block: &Block, index: usize) -> String {
        let prefix = match block.kind {
            BlockKind::Text => "msg_",
            BlockKind::Reasoning => FOREIGN_REASONING_ID,
            BlockKind::Call => "fc_",
        };
        format!("{prefix}{}{index}", self.stem)
    }

    fn item<'a>(&self, block: &'a Block, index: usize, is_done: bool) -> Node<'a> {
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
            BlockKind::Call => typed("function_call")
                .with("status", status)
                .with("call_id", &block.id)
                .with("name", &block.name)
                .with("arguments", text),
        };
        item.with("id", self.item_id(block, index))
    }

    fn response<'a>(&self, answer: &'a Answer, status: &'a str) -> Node<'a> {
        field("id", format!("resp_{}", self.stem))
            .with("object", "response")
            .with("created_at", answer.created)
            .with("model", &answer.model)
            .with("status", status)
            .with("error", NULL)
            // Clients need these, which would echo the request.
            .with("parallel_tool_calls", true)
            .with("tool_choice", "auto")
            .with("tools", EMPTY_LIST)
    }

    fn emit(&mut self, name: &'static str, event: Node<'_>, out: &mut EventWriter) {
        event
            .with("type", name)
            .with("sequence_number", self.sequence_number)
            .emit(name, out);
        self.sequence_number += 1;
    }

    /// The fields that say what an event is about.
    fn place(&self, block: &Block, index: usize) -> Node<'static> {
        let place = field("item_id", self.item_id(block, index)).with("output_index", index);
        match block.kind {
            BlockKind::Text => place.with("content_index", 0_u32),
            BlockKind::Reasoning => place.with("summary_index", 0_u32),
            BlockKind::Call => place,
        }
    }
}

impl AnswerWriter for Writer {
    fn whole<'a>(&self, answer: &'a Answer) -> Node<'a> {
        let output = answer
            .blocks
            .iter()
            .enumerate()
            .map(|(index, block)| self.item(block, index, true));
        let reason = why_incomplete(answer);
        self.response(
            answer,
            if reason.is_some() {
                "incomplete"
            } else {
                "completed"
            },
        )
        .with(
            "incomplete_details",
            reason.map(|reason| field("reason", reason)),
        )
        .with("output", output.collect::<Node<'_>>())
        .with("usage", usage(answer.usage))
    }

    fn start(&mut self, answer: &Answer, out: &mut EventWriter) {
        for name in ["response.created", "response.in_progress"] {
            let response = self
                .response(answer, "in_progress")
                .with("output", EMPTY_LIST);
            self.emit(name, field("response", response), out);
        }
    }

    fn open(&mut self, answer: &Answer, index: usize, out: &mut EventWriter) {
        let block = &answer.blocks[index];
        let added = field("output_index", index).with("item", self.item(block, index, false));
        self.emit("response.output_item.added", added, out);
        let part = self.place(block, index).with("part", part(block, ""));
        match block.kind {
            BlockKind::Text => self.emit("response.content_part.added", part, out),
            BlockKind::Reasoning => self.emit("response.reasoning_summary_part.added", part, out),
            BlockKind::Call => {}
        }
    }

    fn delta(&mut self, answer: &Answer, index: usize, piece: &str, out: &mut EventWriter) {
        let block = &answer.blocks[index];
        let event = self.place(block, index).with("delta", piece);
        match block.kind {
            BlockKind::Text => self.emit(
                "response.output_text.delta",
                event.with("logprobs", EMPTY_LIST),
                out,
            ),
            BlockKind::Reasoning => self.emit("response.reasoning_summary_text.delta", event, out),
            BlockKind::Call => self.emit("response.function_call_arguments.delta", event, out),
        }
    }

    fn close(&mut self, answer: &Answer, index: usize, out: &mut EventWriter) {
        let block = &answer.blocks[index];
        let place = self.place(block, index);
        let text = place.clone().with("text", &block.text);
        let part = place.clone().with("part", part(block, &block.text));
        match block.kind {
            BlockKind::Text => {
                self.emit(
                    "response.output_text.done",
                    text.with("logprobs", EMPTY_LIST),
                    out,
                );
                self.emit("response.content_part.done", part, out);
            }
            BlockKind::Reasoning => {
                self.emit("response.reasoning_summary_text.done", text, out);
                self.emit("response.reasoning_summary_part.done", part, out);
            }
            BlockKind::Call => {
                let arguments = place
                    .with("name", &block.name)
                    .with("arguments", &block.text);
                self.emit("response.function_call_arguments.done", arguments, out);
            }
        }
        let done = field("output_index", index).with("item", self.item(block, index, true));
        self.emit("response.output_item.done", done, out);
    }

    fn end(&mut self, answer: &Answer, out: &mut EventWriter) {
        let name = if why_incomplete(answer).is_some() {
            "response.incomplete"
        } else {
            "response.completed"
        };
        self.emit(name, field("response", self.whole(answer)), out);
    }

    fn keep_alive(&mut self, out: &mut EventWriter) {
        out.write_comment();
    }
}

fn part<'a>(block: &Block, text: &'a str) -> Node<'a> {
    match block.kind {
        BlockKind::Reasoning => typed("summary_text").with("text", text),
        _ => typed("output_text")
            .with("text", text)
            .with("annotations", EMPTY_LIST),
    }
}

fn why_incomplete(answer: &Answer) -> Option<&'static str> {
    match answer.finish {
        _ if answer.awaits_tools() => None,
        Finish::Stop | Finish::StopSequence => None,
        Finish::Length | Finish::Unfinished => Some("max_output_tokens"),
        Finish::Refused => Some("content_filter"),
    }
}

fn usage(usage: Usage) -> Node<'static> {
    field("input_tokens", usage.input)
        .with(
            "input_tokens_details",
            field("cached_tokens", usage.cached_input)
                .with("cache_write_tokens", usage.cache_write),
        )
        .with("output_tokens", usage.output)
        .with(
            "output_tokens_details",
            field("reasoning_tokens", usage.reasoning),
        )
        .with("total_tokens", usage.total())
}
