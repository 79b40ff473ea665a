//! A whole answer of Anthropic's Messages as events.

use super::write_answer::emit;
use crate::dialect::json::tree::{EMPTY_LIST, NULL, Node, field, object, quoted, typed, without};
use crate::dialect::json::view::Fields;
use crate::dialect::stream::editor::EventWriter;

pub(crate) fn write(message: &Fields<'_>, out: &mut EventWriter) -> Option<()> {
    let content = message.get("content");
    let stop_reason = message.get("stop_reason");
    if !content.is_present() && !stop_reason.is_present() {
        return None;
    }
    // Clients of a stream need the counts, even from a server that gives none.
    let usage = match message.get("usage") {
        usage if usage.is_object() => usage.into(),
        _ => field("input_tokens", 0_u32).with("output_tokens", 0_u32),
    };
    let opening = without(
        message,
        &["content", "stop_reason", "stop_sequence", "usage"],
    )
    .with("content", EMPTY_LIST)
    .with("stop_reason", NULL)
    .with("stop_sequence", NULL)
    .with("usage", usage.clone());
    emit("message_start", field("message", opening), out);

    // Some relays give the text with no block around it.
    let bare_text = content.raw().starts_with('"').then(|| {
        let delta = typed("text_delta").with("text", content);
        (typed("text").with("text", ""), vec![delta])
    });
    let blocks = content.items();
    let streamed = blocks.iter().map(|block| start_and_deltas(&block.fields()));
    for (index, (start, deltas)) in streamed.chain(bare_text).enumerate() {
        out.check_room()?;
        let event = || field("index", index);
        emit(
            "content_block_start",
            event().with("content_block", start),
            out,
        );
        for delta in deltas {
            emit("content_block_delta", event().with("delta", delta), out);
        }
        emit("content_block_stop", event(), out);
    }

    let has_call = blocks
        .iter()
        .any(|block| block.get("type").word() == "tool_use");
    let usual_reason = if has_call { "tool_use" } else { "end_turn" };
    let ending = field(
        "stop_reason",
        stop_reason.text().unwrap_or(usual_reason.into()),
    )
    .with("stop_sequence", message.get("stop_sequence"))
    .with("stop_details", message.get("stop_details"));
    emit(
        "message_delta",
        field("delta", ending).with("usage", usage),
        out,
    );
    emit("message_stop", object(), out);
    Some(())
}

/// Clients look for text, reasoning and arguments only in deltas. All else is in the block's start.
fn start_and_deltas<'a>(block: &Fields<'a>) -> (Node<'a>, Vec<Node<'a>>) {
    match block.get("type").word() {
        "text" => {
            let start = without(block, &["text"]).with("text", "");
            let delta = typed("text_delta").with("text", block.get("text"));
            (start, vec![delta])
        }
        "thinking" => {
            let start = without(block, &["thinking", "signature"])
                .with("thinking", "")
                .with("signature", "");
            let mut deltas = vec![typed("thinking_delta").with("thinking", block.get("thinking"))];
            let signature = block.get("signature");
            if signature.is_filled() {
                deltas.push(typed("signature_delta").with("signature", signature));
            }
            (start, deltas)
        }
        kind if kind.ends_with("tool_use") => {
            let start = without(block, &["input"]).with("input", object());
            let delta = typed("input_json_delta").with("partial_json", quoted(block.get("input")));
            (start, vec![delta])
        }
        _ => (without(block, &[]), Vec::new()),
    }
}
