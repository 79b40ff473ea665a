//! Writes an answer of Anthropic's Messages.

use super::usage::usage;
use super::write_request::tool_use;
use crate::dialect::json::tree::{EMPTY_LIST, NULL, Node, field, typed};
use crate::dialect::neutral::answer::{Answer, Block, BlockKind, Finish};
use crate::dialect::neutral::playback::AnswerWriter;
use crate::dialect::stream::editor::EventWriter;

pub(crate) struct Writer;

impl AnswerWriter for Writer {
    fn whole<'a>(&self, answer: &'a Answer) -> Node<'a> {
        let content: Node<'_> = answer
            .whole_blocks()
            .map(|whole| block(whole, &whole.text))
            .collect();
        message(answer, content, Some(stop_reason(answer)))
    }

    fn start(&mut self, answer: &Answer, out: &mut EventWriter) {
        emit(
            "message_start",
            field("message", message(answer, EMPTY_LIST, None)),
            out,
        );
    }

    fn open(&mut self, answer: &Answer, index: usize, out: &mut EventWriter) {
        let opened = &answer.blocks[index];
        let nothing = if opened.kind == BlockKind::Call {
            "{}"
        } else {
            ""
        };
        emit(
            "content_block_start",
            field("index", index).with("content_block", block(opened, nothing)),
            out,
        );
    }

    fn delta(&mut self, answer: &Answer, index: usize, piece: &str, out: &mut EventWriter) {
        let delta = match answer.blocks[index].kind {
            BlockKind::Text => typed("text_delta").with("text", piece),
            BlockKind::Reasoning => typed("thinking_delta").with("thinking", piece),
            BlockKind::Call => typed("input_json_delta").with("partial_json", piece),
        };
        emit(
            "content_block_delta",
            field("index", index).with("delta", delta),
            out,
        );
    }

    fn close(&mut self, _: &Answer, index: usize, out: &mut EventWriter) {
        emit("content_block_stop", field("index", index), out);
    }

    fn end(&mut self, answer: &Answer, out: &mut EventWriter) {
        let delta = field("stop_reason", stop_reason(answer)).with("stop_sequence", NULL);
        emit(
            "message_delta",
            field("delta", delta).with("usage", usage(answer.usage)),
            out,
        );
        typed("message_stop").emit("message_stop", out);
    }

    fn keep_alive(&mut self, out: &mut EventWriter) {
        typed("ping").emit("ping", out);
    }
}

pub(crate) fn emit(name: &'static str, event: Node<'_>, out: &mut EventWriter) {
    event.with("type", name).emit(name, out);
}

fn message<'a>(answer: &'a Answer, content: Node<'a>, stop_reason: Option<&'a str>) -> Node<'a> {
    typed("message")
        .with("id", &answer.id)
        .with("role", "assistant")
        .with("model", &answer.model)
        .with("content", content)
        .with("stop_reason", stop_reason)
        .with("stop_sequence", NULL)
        .with("usage", usage(answer.usage))
}

fn block<'a>(block: &'a Block, text: &'a str) -> Node<'a> {
    match block.kind {
        BlockKind::Text => typed("text").with("text", text),
        // An empty signature tells it from Anthropic's own when it comes back.
        BlockKind::Reasoning => typed("thinking")
            .with("thinking", text)
            .with("signature", ""),
        BlockKind::Call => tool_use(&block.id, &block.name, text),
    }
}

fn stop_reason(answer: &Answer) -> &'static str {
    match answer.finish {
        _ if answer.awaits_tools() => "tool_use",
        Finish::Stop => "end_turn",
        Finish::StopSequence => "stop_sequence",
        Finish::Length | Finish::Unfinished => "max_tokens",
        Finish::Refused => "refusal",
    }
}
