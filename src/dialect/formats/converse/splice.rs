//! Splices streams of Bedrock's Converse.

use super::usage::usage;
use crate::dialect::json::tree::{field, without};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::blocks::{Content, Spelling, Step};
use crate::dialect::stream::editor::EventWriter;
use crate::types::usage::Usage;

#[derive(Default)]
pub(super) struct Events {
    stop_reason: Option<String>,
    latency_ms: u32,
}

impl Spelling for Events {
    const INDEX: &'static str = "contentBlockIndex";

    fn step<'a>(name: &str, event: &Fields<'a>) -> Step<'a> {
        let delta = event.get("delta").fields();
        match name {
            "contentBlockStop" => Step::Stop,
            "messageStop" | "metadata" => Step::Ending,
            "contentBlockDelta" if delta.get("text").or(delta.get("citation")).is_present() => {
                Step::Add(Content::Text, delta.get("text"))
            }
            "contentBlockDelta" if delta.get("reasoningContent").is_present() => {
                Step::Add(Content::Reasoning, Json::default())
            }
            "contentBlockDelta" => Step::Add(Content::Other, Json::default()),
            "contentBlockStart" if event.get("start").is_filled() => {
                Step::Add(Content::Other, Json::default())
            }
            _ => Step::Nothing,
        }
    }

    /// Only a call has a start.
    fn start_text(&mut self, _: u32, _: &mut EventWriter) {}

    fn add_text(&mut self, index: u32, piece: &str, out: &mut EventWriter) {
        field(Self::INDEX, index)
            .with("delta", field("text", piece))
            .emit("contentBlockDelta", out);
    }

    fn stop(&mut self, index: u32, out: &mut EventWriter) {
        field(Self::INDEX, index).emit("contentBlockStop", out);
    }

    fn relay(
        &mut self,
        index: u32,
        name: &str,
        event: &Fields<'_>,
        _: bool,
        out: &mut EventWriter,
    ) {
        without(event, &[Self::INDEX])
            .with(Self::INDEX, index)
            .emit(name, out);
    }

    fn keep_ending(&mut self, _: &str, event: &Fields<'_>) {
        self.stop_reason = event
            .get("stopReason")
            .text()
            .map(String::from)
            .or(self.stop_reason.take());
        self.latency_ms = event
            .get("metrics")
            .get("latencyMs")
            .count()
            .unwrap_or(self.latency_ms);
    }

    fn end(&mut self, total: Usage, out: &mut EventWriter) {
        field(
            "stopReason",
            self.stop_reason.as_deref().unwrap_or("end_turn"),
        )
        .emit("messageStop", out);
        field("usage", usage(total))
            .with("metrics", field("latencyMs", self.latency_ms))
            .emit("metadata", out);
    }
}
