//! Writes an answer of Gemini. A call's arguments cannot stream, so it goes out when it is whole.

use super::usage::usage;
use super::write_request::function_call;
use crate::dialect::json::tree::{Node, field};
use crate::dialect::neutral::answer::{Answer, Block, BlockKind, Finish};
use crate::dialect::neutral::playback::AnswerWriter;
use crate::dialect::stream::editor::EventWriter;

pub(crate) struct Writer;

impl AnswerWriter for Writer {
    fn whole<'a>(&self, answer: &'a Answer) -> Node<'a> {
        last_chunk(
            answer,
            answer
                .whole_blocks()
                .map(|block| part(block, &block.text))
                .collect(),
        )
    }

    fn start(&mut self, _: &Answer, _: &mut EventWriter) {}

    fn open(&mut self, _: &Answer, _: usize, _: &mut EventWriter) {}

    fn delta(&mut self, answer: &Answer, index: usize, piece: &str, out: &mut EventWriter) {
        let block = &answer.blocks[index];
        if block.kind != BlockKind::Call {
            chunk(answer, vec![part(block, piece)], None).emit("", out);
        }
    }

    fn close(&mut self, answer: &Answer, index: usize, out: &mut EventWriter) {
        let block = &answer.blocks[index];
        if block.kind == BlockKind::Call && block.is_whole() {
            chunk(answer, vec![part(block, &block.text)], None).emit("", out);
        }
    }

    fn end(&mut self, answer: &Answer, out: &mut EventWriter) {
        last_chunk(answer, Vec::new()).emit("", out);
    }
}

fn part<'a>(block: &'a Block, text: &'a str) -> Node<'a> {
    match block.kind {
        BlockKind::Text => field("text", text),
        BlockKind::Reasoning => field("text", text).with("thought", true),
        BlockKind::Call => function_call(&block.id, &block.name, text, &block.signature),
    }
}

fn chunk<'a>(answer: &'a Answer, parts: Vec<Node<'a>>, finish_reason: Option<&'a str>) -> Node<'a> {
    let content = field("role", "model").with("parts", parts);
    let candidate = field("index", 0_u32)
        .with("content", content)
        .with_some("finishReason", finish_reason);
    field("candidates", vec![candidate])
        .with("modelVersion", &answer.model)
        .with("responseId", &answer.id)
}

fn last_chunk<'a>(answer: &'a Answer, mut parts: Vec<Node<'a>>) -> Node<'a> {
    // Google's client leaves a turn out of its history if any chunk has no part.
    if parts.is_empty() {
        parts.push(field("text", ""));
    }
    let finish_reason = match answer.finish {
        _ if answer.awaits_tools() => "STOP",
        Finish::Stop | Finish::StopSequence => "STOP",
        Finish::Length | Finish::Unfinished => "MAX_TOKENS",
        Finish::Refused => "SAFETY",
    };
    chunk(answer, parts, Some(finish_reason)).with("usageMetadata", usage(answer.usage))
}
