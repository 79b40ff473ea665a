//! Splices streams of Gemini.

use super::usage::usage;
use crate::dialect::json::tree::{Node, field, without};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::editor::EventWriter;
use crate::dialect::stream::splice::{Joint, Result, Splicer};
use crate::types::usage::Usage;

#[derive(Default)]
pub(super) struct Splice {
    id: String,
    model: String,
    finish_reason: Option<String>,
}

impl Splice {
    fn chunk<'a>(&'a self, parts: Vec<Node<'a>>, finish_reason: Option<&'a str>) -> Node<'a> {
        let content = field("role", "model").with("parts", parts);
        let candidate = field("index", 0_u32)
            .with("content", content)
            .with_some("finishReason", finish_reason);
        field("candidates", vec![candidate])
            .with_filled("modelVersion", &self.model)
            .with_filled("responseId", &self.id)
    }
}

impl Splicer for Splice {
    fn note(&mut self, _: &str, chunk: &Fields<'_>) {
        if self.id.is_empty() {
            self.id = chunk
                .get("responseId")
                .text()
                .unwrap_or_default()
                .into_owned();
            self.model = chunk
                .get("modelVersion")
                .text()
                .unwrap_or_default()
                .into_owned();
        }
    }

    fn open(&mut self, name: &str, chunk: &Fields<'_>, _: &mut EventWriter) {
        self.note(name, chunk);
    }

    fn rewrite(
        &mut self,
        _: &str,
        chunk: &Fields<'_>,
        joint: &mut Joint,
        out: &mut EventWriter,
    ) -> Result<()> {
        let candidates = chunk.get("candidates").items();
        let candidate = candidates.first().copied().unwrap_or_default().fields();
        self.finish_reason = candidate
            .get("finishReason")
            .text()
            .map(String::from)
            .or(self.finish_reason.take());
        let mut parts = Vec::new();
        for part in candidate
            .get("content")
            .get("parts")
            .items()
            .into_iter()
            .map(Json::fields)
        {
            let is_thought = part.get("thought").is_filled();
            if is_thought && joint.drops_reasoning {
                continue;
            }
            if part.get("text").is_text() && !is_thought {
                let text = joint.text(part.get("text"))?;
                if !text.is_empty() || part.get("thoughtSignature").is_filled() {
                    parts.push(without(&part, &["text"]).with("text", text));
                }
            } else {
                let held = joint.flush()?;
                parts.extend((!held.is_empty()).then(|| field("text", held)));
                parts.push(without(&part, &[]));
            }
        }
        if !parts.is_empty() {
            self.chunk(parts, None).emit("", out);
        }
        Ok(())
    }

    fn end(&mut self, total: Usage, joint: &mut Joint, out: &mut EventWriter) -> Result<()> {
        let finish_reason = self.finish_reason.as_deref().unwrap_or("STOP");
        let last = self.chunk(vec![field("text", joint.flush()?)], Some(finish_reason));
        last.with("usageMetadata", usage(total)).emit("", out);
        Ok(())
    }
}
