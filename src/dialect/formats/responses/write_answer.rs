//! Writes an answer of the Responses API. Each block is one item of its output.

use super::usage::usage;
use super::write_items::{Items, custom_input, part};
use crate::dialect::json::tree::{EMPTY_LIST, NULL, Node, field};
use crate::dialect::neutral::aliases::ToolKind;
use crate::dialect::neutral::answer::{Answer, Block, BlockKind, Finish};
use crate::dialect::neutral::conversation::AnswerOptions;
use crate::dialect::neutral::playback::AnswerWriter;
use crate::dialect::stream::editor::EventWriter;

pub(crate) struct Writer {
    items: Items,
    /// The whole answer is one `compaction` item, which is written at its end.
    is_summary: bool,
    sequence_number: u64,
}

impl Writer {
    pub(crate) fn new(options: AnswerOptions) -> Self {
        Self {
            items: Items::new(options.aliases),
            is_summary: options.summary,
            sequence_number: 0,
        }
    }

    /// Only a function's arguments stream. The input of the other kinds is inside those, and is known once they are whole.
    fn close_call(&mut self, block: &Block, place: Node<'_>, out: &mut EventWriter) {
        match self.items.tool_kind(block) {
            ToolKind::Function => {
                let arguments = place
                    .with("name", self.items.tool_name(block))
                    .with("arguments", &block.text);
                self.emit("response.function_call_arguments.done", arguments, out);
            }
            ToolKind::Custom => {
                let input = custom_input(&block.text);
                self.emit(
                    "response.custom_tool_call_input.delta",
                    place.clone().with("delta", &input),
                    out,
                );
                self.emit(
                    "response.custom_tool_call_input.done",
                    place.with("input", &input),
                    out,
                );
            }
            ToolKind::Search => {}
        }
    }

    fn response<'a>(&self, answer: &'a Answer, status: &'a str) -> Node<'a> {
        field("id", self.items.response_id())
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
        let place = field("item_id", self.items.id(block, index)).with("output_index", index);
        match block.kind {
            BlockKind::Text => place.with("content_index", 0_u32),
            BlockKind::Reasoning => place.with("summary_index", 0_u32),
            BlockKind::Call => place,
        }
    }
}

impl AnswerWriter for Writer {
    fn whole<'a>(&self, answer: &'a Answer) -> Node<'a> {
        let output: Vec<Node<'a>> = if self.is_summary {
            vec![self.items.compaction(answer)]
        } else {
            let blocks = answer.blocks.iter().enumerate();
            blocks
                .map(|(index, block)| self.items.item(block, index, true))
                .collect()
        };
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
        .with("output", output)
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
        if self.is_summary {
            return;
        }
        let block = &answer.blocks[index];
        let added = field("output_index", index).with("item", self.items.item(block, index, false));
        self.emit("response.output_item.added", added, out);
        let part = self.place(block, index).with("part", part(block, ""));
        match block.kind {
            BlockKind::Text => self.emit("response.content_part.added", part, out),
            BlockKind::Reasoning => self.emit("response.reasoning_summary_part.added", part, out),
            BlockKind::Call => {}
        }
    }

    fn delta(&mut self, answer: &Answer, index: usize, piece: &str, out: &mut EventWriter) {
        if self.is_summary {
            return;
        }
        let block = &answer.blocks[index];
        let event = self.place(block, index).with("delta", piece);
        match block.kind {
            BlockKind::Text => self.emit(
                "response.output_text.delta",
                event.with("logprobs", EMPTY_LIST),
                out,
            ),
            BlockKind::Reasoning => self.emit("response.reasoning_summary_text.delta", event, out),
            BlockKind::Call if self.items.tool_kind(block) == ToolKind::Function => {
                self.emit("response.function_call_arguments.delta", event, out)
            }
            BlockKind::Call => {}
        }
    }

    fn close(&mut self, answer: &Answer, index: usize, out: &mut EventWriter) {
        if self.is_summary {
            return;
        }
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
            BlockKind::Call => self.close_call(block, place, out),
        }
        let done = field("output_index", index).with("item", self.items.item(block, index, true));
        self.emit("response.output_item.done", done, out);
    }

    fn end(&mut self, answer: &Answer, out: &mut EventWriter) {
        if self.is_summary {
            for name in ["response.output_item.added", "response.output_item.done"] {
                let item = self.items.compaction(answer);
                self.emit(name, field("output_index", 0_u32).with("item", item), out);
            }
        }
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

fn why_incomplete(answer: &Answer) -> Option<&'static str> {
    match answer.finish {
        _ if answer.awaits_tools() => None,
        Finish::Stop | Finish::StopSequence => None,
        Finish::Length | Finish::Unfinished => Some("max_output_tokens"),
        Finish::Refused => Some("content_filter"),
    }
}
