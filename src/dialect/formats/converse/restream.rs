//! A whole answer of Bedrock's Converse as events.

use crate::dialect::json::tree::{Node, field, quoted, without};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::editor::EventWriter;

const MODELS_OWN: &str = "additionalModelResponseFields";

pub(crate) fn write(answer: &Fields<'_>, out: &mut EventWriter) -> Option<()> {
    let message =
        Some(answer.get("output").get("message")).filter(|message| message.is_object())?;
    field("role", "assistant").emit("messageStart", out);
    let blocks = message.get("content").items();
    for (index, &block) in blocks.iter().enumerate() {
        let event = || field("contentBlockIndex", index);
        let (start, deltas) = start_and_deltas(block);
        if let Some(start) = start {
            event().with("start", start).emit("contentBlockStart", out);
        }
        for delta in deltas {
            event().with("delta", delta).emit("contentBlockDelta", out);
        }
        event().emit("contentBlockStop", out);
        out.check_room()?;
    }
    let has_call = blocks.iter().any(|block| block.get("toolUse").is_present());
    let usual_reason = if has_call { "tool_use" } else { "end_turn" };
    let stop_reason = answer.get("stopReason").text();
    let models_own = Some(answer.get(MODELS_OWN)).filter(|fields| fields.is_present());
    field("stopReason", stop_reason.unwrap_or(usual_reason.into()))
        .with_some(MODELS_OWN, models_own)
        .emit("messageStop", out);
    without(answer, &["output", "stopReason", MODELS_OWN]).emit("metadata", out);
    Some(())
}

/// A block's only key names its kind. Text, and a kind that we do not know, is its own delta.
fn start_and_deltas(block: Json<'_>) -> (Option<Node<'_>>, Vec<Node<'_>>) {
    let (kind, value) = block.fields().present().next().unwrap_or_default();
    let inner = value.fields();
    let start_without = |key| Some(field(kind, without(&inner, &[key])));
    match kind {
        "toolUse" => {
            let input = field("input", quoted(inner.get("input")));
            (start_without("input"), vec![field(kind, input)])
        }
        "toolResult" => (
            start_without("content"),
            vec![field(kind, inner.get("content"))],
        ),
        "image" => {
            let source = field("source", inner.get("source"));
            (start_without("source"), vec![field(kind, source)])
        }
        "reasoningContent" if inner.get("reasoningText").is_object() => {
            // The text and the signature each take a delta.
            let pieces = inner.get("reasoningText").fields();
            let delta = |(key, piece)| field(kind, field(key, piece));
            (None, pieces.present().map(delta).collect())
        }
        "citationsContent" => {
            let texts = inner.get("content").items().into_iter().map(Node::from);
            let citations = inner.get("citations").items().into_iter();
            let citations = citations.map(|citation| field("citation", citation));
            (None, texts.chain(citations).collect())
        }
        _ => (None, vec![block.into()]),
    }
}
