//! Splices streams of Chat Completions.

use super::usage::usage;
use crate::dialect::json::tree::{EMPTY_LIST, NULL, Node, field, object, without};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::editor::{EventWriter, StreamEvent};
use crate::dialect::stream::splice::{Joint, Result, Splicer};
use crate::types::usage::Usage;

const REASONING: [&str; 5] = [
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "reasoning_details",
    "thinking_blocks",
];

#[derive(Default)]
pub(super) struct Splice {
    /// What each chunk has beside its choices, as the first stream had it.
    id: String,
    model: String,
    created: u32,
    finish_reason: Option<String>,
    has_usage: bool,
}

impl Splice {
    fn chunk(&self) -> Node<'_> {
        field("id", &self.id)
            .with("object", "chat.completion.chunk")
            .with("created", self.created)
            .with("model", &self.model)
    }

    fn write(&self, delta: Node<'_>, finish_reason: Node<'_>, out: &mut EventWriter) {
        let choice = field("index", 0_u32)
            .with("delta", delta)
            .with("finish_reason", finish_reason);
        self.chunk().with("choices", vec![choice]).emit("", out);
    }
}

impl Splicer for Splice {
    fn note(&mut self, _: &str, chunk: &Fields<'_>) {
        if self.id.is_empty() {
            self.id = chunk.get("id").text().unwrap_or_default().into_owned();
            self.model = chunk.get("model").text().unwrap_or_default().into_owned();
            self.created = chunk.get("created").count().unwrap_or_default();
        }
    }

    fn open(&mut self, name: &str, chunk: &Fields<'_>, out: &mut EventWriter) {
        self.note(name, chunk);
        self.write(field("role", "assistant"), NULL, out);
    }

    fn rewrite(
        &mut self,
        _: &str,
        chunk: &Fields<'_>,
        joint: &mut Joint,
        out: &mut EventWriter,
    ) -> Result<()> {
        self.has_usage |= chunk.get("usage").is_filled();
        for choice in chunk.get("choices").items().into_iter().map(Json::fields) {
            let reason = choice
                .get("finish_reason")
                .text()
                .filter(|reason| !reason.is_empty());
            self.finish_reason = reason.map(String::from).or(self.finish_reason.take());
            let own = choice.get("delta").fields();
            let mut text = joint.text(own.get("content"))?;
            // Mistral sends content as a list.
            for part in own.get("content").items() {
                text += &joint.text(part.get("text"))?;
            }
            if own.get("tool_calls").is_filled() {
                text += &joint.flush()?;
            }
            let is_dropped = |key: &str| {
                matches!(key, "role" | "content")
                    || joint.drops_reasoning && REASONING.contains(&key)
            };
            let dropped: Vec<&str> = own
                .all()
                .filter(|(key, value)| is_dropped(key) || !value.is_filled())
                .map(|(key, _)| key)
                .collect();
            let delta = without(&own, &dropped).with_filled("content", text);
            if !delta.entries().is_empty() {
                self.write(delta, NULL, out);
            }
        }
        Ok(())
    }

    fn end(&mut self, total: Usage, joint: &mut Joint, out: &mut EventWriter) -> Result<()> {
        let delta = object().with_filled("content", joint.flush()?);
        self.write(
            delta,
            self.finish_reason.as_deref().unwrap_or("stop").into(),
            out,
        );
        if self.has_usage {
            self.chunk()
                .with("choices", EMPTY_LIST)
                .with("usage", usage(total))
                .emit("", out);
        }
        out.write(&StreamEvent::new("[DONE]"));
        Ok(())
    }
}
