//! Writes an answer of Bedrock's Converse.

use super::usage::usage;
use super::write_request::tool_use;
use crate::dialect::json::tree::{Node, field, object};
use crate::dialect::neutral::answer::{Answer, Block, BlockKind, Finish};
use crate::dialect::neutral::playback::AnswerWriter;
use crate::dialect::stream::editor::EventWriter;

pub(crate) struct Writer;

impl AnswerWriter for Writer {
    fn whole<'a>(&self, answer: &'a Answer) -> Node<'a> {
        let content: Node<'_> = answer.whole_blocks().map(block).collect();
        let message = field("role", "assistant").with("content", content);
        with_metadata(
            field("output", field("message", message)).with("stopReason", stop_reason(answer)),
            answer,
        )
    }

    fn start(&mut self, _: &Answer, out: &mut EventWriter) {
        field("role", "assistant").emit("messageStart", out);
    }

    /// Only a call has a start.
    fn open(&mut self, answer: &Answer, index: usize, out: &mut EventWriter) {
        let block = &answer.blocks[index];
        if block.kind == BlockKind::Call {
            let start = field(
                "toolUse",
                field("toolUseId", &block.id).with("name", &block.name),
            );
            field("contentBlockIndex", index)
                .with("start", start)
                .emit("contentBlockStart", out);
        }
    }

    fn delta(&mut self, answer: &Answer, index: usize, piece: &str, out: &mut EventWriter) {
        let delta = match answer.blocks[index].kind {
            BlockKind::Text => field("text", piece),
            BlockKind::Reasoning => field("reasoningContent", field("text", piece)),
            BlockKind::Call => field("toolUse", field("input", piece)),
        };
        field("contentBlockIndex", index)
            .with("delta", delta)
            .emit("contentBlockDelta", out);
    }

    fn close(&mut self, _: &Answer, index: usize, out: &mut EventWriter) {
        field("contentBlockIndex", index).emit("contentBlockStop", out);
    }

    fn end(&mut self, answer: &Answer, out: &mut EventWriter) {
        field("stopReason", stop_reason(answer)).emit("messageStop", out);
        with_metadata(object(), answer).emit("metadata", out);
    }
}

fn block(block: &Block) -> Node<'_> {
    match block.kind {
        BlockKind::Text => field("text", &block.text),
        BlockKind::Reasoning => field(
            "reasoningContent",
            field("reasoningText", field("text", &block.text)),
        ),
        BlockKind::Call => tool_use(&block.id, &block.name, &block.text),
    }
}

fn stop_reason(answer: &Answer) -> &'static str {
    match answer.finish {
        _ if answer.awaits_tools() => "tool_use",
        Finish::Stop => "end_turn",
        Finish::StopSequence => "stop_sequence",
        Finish::Length | Finish::Unfinished => "max_tokens",
        Finish::Refused => "content_filtered",
    }
}

fn with_metadata<'a>(holder: Node<'a>, answer: &Answer) -> Node<'a> {
    holder.with("usage", usage(answer.usage)).with(
        "metrics",
        field("latencyMs", answer.started.elapsed().as_millis() as u64),
    )
}
