//! A whole answer of Chat Completions as one chunk.

use crate::dialect::json::tree::{Node, without};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::editor::{EventWriter, StreamEvent};

pub(crate) fn write(answer: &Fields<'_>, out: &mut EventWriter) -> Option<()> {
    let choices = Some(answer.get("choices")).filter(|choices| choices.is_list())?;
    let choices = choices.items().into_iter().enumerate();
    without(answer, &["object", "choices"])
        .with("object", "chat.completion.chunk")
        .with(
            "choices",
            choices.map(as_streamed_choice).collect::<Node<'_>>(),
        )
        .emit("", out);
    out.write(&StreamEvent::new("[DONE]"));
    Some(())
}

fn as_streamed_choice((index, choice): (usize, Json<'_>)) -> Node<'_> {
    let message = choice.get("message");
    let calls = message.get("tool_calls").items().into_iter().enumerate();
    let calls: Vec<Node<'_>> = calls
        .map(|(index, call)| without(&call.fields(), &["index"]).with("index", index))
        .collect();
    let usual_finish = if calls.is_empty() {
        "stop"
    } else {
        "tool_calls"
    };
    let finish = choice
        .get("finish_reason")
        .text()
        .filter(|reason| !reason.is_empty());
    without(
        &choice.fields(),
        &["index", "message", "delta", "finish_reason"],
    )
    .with("index", index)
    .with(
        "delta",
        without(&message.fields(), &["tool_calls"]).with_filled("tool_calls", calls),
    )
    .with("finish_reason", finish.unwrap_or(usual_finish.into()))
}
