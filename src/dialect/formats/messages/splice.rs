//! Splices streams of Anthropic's Messages.

use super::usage::usage;
use crate::dialect::json::tree::{Node, field, raw, typed, without};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::blocks::{Content, Spelling, Step};
use crate::dialect::stream::editor::EventWriter;
use crate::dialect::stream::splice::type_of;
use crate::types::usage::Usage;

#[derive(Default)]
pub(super) struct Events {
    /// The `delta` that has the continuation's stop reason.
    ending: Option<String>,
}

fn emit(name: &'static str, index: u32, event: Node<'_>, out: &mut EventWriter) {
    event
        .with("type", name)
        .with("index", index)
        .emit(name, out);
}

impl Spelling for Events {
    const INDEX: &'static str = "index";

    fn step<'a>(name: &str, event: &Fields<'a>) -> Step<'a> {
        let inner = event.get("content_block").or(event.get("delta"));
        match (type_of(name, event), inner.get("type").word()) {
            ("content_block_stop", _) => Step::Stop,
            ("message_delta", _) => Step::Ending,
            (kind, _) if !kind.starts_with("content_block") => Step::Nothing,
            (_, "text" | "text_delta") => Step::Add(Content::Text, inner.get("text")),
            (_, "thinking" | "redacted_thinking" | "thinking_delta") => {
                Step::Add(Content::Reasoning, Json::default())
            }
            _ => Step::Add(Content::Other, Json::default()),
        }
    }

    fn start_text(&mut self, index: u32, out: &mut EventWriter) {
        emit(
            "content_block_start",
            index,
            field("content_block", typed("text").with("text", "")),
            out,
        );
    }

    fn add_text(&mut self, index: u32, piece: &str, out: &mut EventWriter) {
        emit(
            "content_block_delta",
            index,
            field("delta", typed("text_delta").with("text", piece)),
            out,
        );
    }

    fn stop(&mut self, index: u32, out: &mut EventWriter) {
        typed("content_block_stop")
            .with("index", index)
            .emit("content_block_stop", out);
    }

    fn relay(
        &mut self,
        index: u32,
        name: &str,
        event: &Fields<'_>,
        _: bool,
        out: &mut EventWriter,
    ) {
        without(event, &["index"])
            .with("index", index)
            .emit(type_of(name, event), out);
    }

    fn keep_ending(&mut self, _: &str, event: &Fields<'_>) {
        if event.get("delta").get("stop_reason").is_filled() {
            self.ending = Some(event.get("delta").raw().to_owned());
        }
    }

    fn end(&mut self, total: Usage, out: &mut EventWriter) {
        let delta = self
            .ending
            .as_deref()
            .map_or(field("stop_reason", "end_turn"), raw);
        typed("message_delta")
            .with("delta", delta)
            .with("usage", usage(total))
            .emit("message_delta", out);
        typed("message_stop").emit("message_stop", out);
    }
}
