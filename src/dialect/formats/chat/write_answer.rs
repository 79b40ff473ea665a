//! Writes an answer of Chat Completions.

use super::usage::usage;
use super::write_request::{signed, tool_call};
use crate::dialect::json::tree::{EMPTY_LIST, Node, field, object};
use crate::dialect::neutral::answer::{Answer, BlockKind, Finish};
use crate::dialect::neutral::playback::AnswerWriter;
use crate::dialect::stream::editor::{EventWriter, StreamEvent};

pub(crate) struct Writer {
    wants_usage: bool,
    /// This format numbers tool calls alone, and not all blocks.
    calls_closed: usize,
}

impl Writer {
    pub(crate) fn new(wants_usage: bool) -> Self {
        Self {
            wants_usage,
            calls_closed: 0,
        }
    }

    fn write_call(&self, answer: &Answer, call: Node<'_>, out: &mut EventWriter) {
        write_chunk(
            answer,
            field("tool_calls", vec![call.with("index", self.calls_closed)]),
            None,
            out,
        );
    }
}

impl AnswerWriter for Writer {
    fn whole<'a>(&self, answer: &'a Answer) -> Node<'a> {
        let calls = answer
            .blocks
            .iter()
            .filter(|block| block.kind == BlockKind::Call);
        let calls: Vec<Node<'_>> = calls
            .map(|call| signed(tool_call(&call.id, &call.name, &call.text), &call.signature))
            .collect();
        let text = Some(answer.text_of(BlockKind::Text))
            .filter(|text| !text.is_empty() || calls.is_empty());
        let message = field("role", "assistant")
            .with("content", text)
            .with_filled("reasoning_content", answer.text_of(BlockKind::Reasoning))
            .with_filled("tool_calls", calls);
        let choice = field("index", 0_u32)
            .with("message", message)
            .with("finish_reason", finish_reason(answer));
        head(answer, "chat.completion")
            .with("choices", vec![choice])
            .with("usage", usage(answer.usage))
    }

    fn start(&mut self, answer: &Answer, out: &mut EventWriter) {
        write_chunk(
            answer,
            field("role", "assistant").with("content", ""),
            None,
            out,
        );
    }

    fn open(&mut self, answer: &Answer, index: usize, out: &mut EventWriter) {
        let block = &answer.blocks[index];
        if block.kind == BlockKind::Call {
            self.write_call(
                answer,
                signed(tool_call(&block.id, &block.name, ""), &block.signature),
                out,
            );
        }
    }

    fn delta(&mut self, answer: &Answer, index: usize, piece: &str, out: &mut EventWriter) {
        match answer.blocks[index].kind {
            BlockKind::Text => write_chunk(answer, field("content", piece), None, out),
            BlockKind::Reasoning => {
                write_chunk(answer, field("reasoning_content", piece), None, out)
            }
            BlockKind::Call => {
                self.write_call(answer, field("function", field("arguments", piece)), out)
            }
        }
    }

    fn close(&mut self, answer: &Answer, index: usize, _: &mut EventWriter) {
        self.calls_closed += usize::from(answer.blocks[index].kind == BlockKind::Call);
    }

    fn end(&mut self, answer: &Answer, out: &mut EventWriter) {
        write_chunk(answer, object(), Some(finish_reason(answer)), out);
        if self.wants_usage {
            head(answer, "chat.completion.chunk")
                .with("choices", EMPTY_LIST)
                .with("usage", usage(answer.usage))
                .emit("", out);
        }
        out.write(&StreamEvent::new("[DONE]"));
    }

    fn keep_alive(&mut self, out: &mut EventWriter) {
        out.write_comment();
    }
}

fn head<'a>(answer: &'a Answer, kind: &'a str) -> Node<'a> {
    field("id", &answer.id)
        .with("object", kind)
        .with("created", answer.created)
        .with("model", &answer.model)
}

fn write_chunk(answer: &Answer, delta: Node<'_>, finish: Option<&str>, out: &mut EventWriter) {
    let choice = field("index", 0_u32)
        .with("delta", delta)
        .with("finish_reason", finish);
    head(answer, "chat.completion.chunk")
        .with("choices", vec![choice])
        .emit("", out);
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer.finish {
        _ if answer.awaits_tools() => "tool_calls",
        Finish::Stop | Finish::StopSequence => "stop",
        Finish::Length | Finish::Unfinished => "length",
        Finish::Refused => "content_filter",
    }
}
