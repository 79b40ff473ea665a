//! Makes a stream of a whole answer, in the same format.

use bytes::Bytes;

use super::conversation::Wishes;
use super::node::{Node, object};
use super::surrogates::with_object;
use super::translation::{AnswerTranslator, WayBack};
use crate::dialect::editor::{EventWriter, StreamEvent};
use crate::dialect::format::Format;
use crate::dialect::json::{Fields, Json, lossy_text};
use crate::types::usage::Usage;

/// `None` if the answer is not in that format.
pub(crate) fn restream(body: &[u8], format: Format, usage: Option<Usage>) -> Option<Bytes> {
    let mut out = EventWriter::new(format.framing());
    let text = lossy_text(body);
    match format {
        // In these two a whole answer is nearly one event already, so nothing of it is lost.
        Format::Gemini => with_object(&text, |answer| without(answer, &[]).emit("", &mut out))?,
        Format::Chat => {
            with_object(&text, |answer| {
                as_chunk(answer).map(|chunk| chunk.emit("", &mut out))
            })??;
            out.write(&StreamEvent::new("[DONE]"));
        }
        Format::Responses | Format::Messages | Format::Converse => {
            let translator = AnswerTranslator::new(WayBack {
                callers: format,
                providers: format,
                wishes: Wishes {
                    stream: true,
                    usage: true,
                    reasoning: true,
                },
                model: String::new(),
                started: tokio::time::Instant::now(),
                renamed: Default::default(),
            });
            return translator.whole(body, usage).ok();
        }
    }
    Some(out.take())
}

fn as_chunk<'a>(answer: &Fields<'a>) -> Option<Node<'a>> {
    let choices = Some(answer.get("choices")).filter(|choices| choices.is_list())?;
    let choices: Node<'_> = choices
        .items()
        .into_iter()
        .enumerate()
        .map(as_streamed_choice)
        .collect();
    Some(
        without(answer, &["object", "choices"])
            .with("object", "chat.completion.chunk")
            .with("choices", choices),
    )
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

/// A copy of an object, less some of its fields.
fn without<'a>(fields: &Fields<'a>, keys: &[&str]) -> Node<'a> {
    let kept = fields.all().filter(|(key, _)| !keys.contains(key));
    kept.fold(object(), |copy, (key, value)| copy.with(key, value))
}
