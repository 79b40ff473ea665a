//! Turns whose role or place a model does not take. Their words stay as they are.

use crate::dialect::formats::descriptor::Descriptor;
use crate::dialect::json::tree::{Node, field};
use crate::dialect::json::view::Json;

/// Stands where a format needs a turn, and nobody said anything.
pub(crate) const FILLER: &str = "...";

pub(crate) fn developer_as_system(message: &mut Node<'_>) -> bool {
    let is_developers = message.is("role", "developer");
    if is_developers {
        message.set("role", "system");
    }
    is_developers
}

/// Joins all system messages into one at the start.
pub(crate) fn join_system_messages(body: &mut Node<'_>) -> bool {
    let is_system =
        |message: &Node<'_>| message.is("role", "system") || message.is("role", "developer");
    let Some(messages) = body
        .list("messages")
        .filter(|messages| messages.iter().skip(1).any(is_system))
    else {
        return false;
    };
    let system = messages.iter_mut().filter(|message| is_system(message));
    let Some(texts) = system.map(text_of).collect::<Option<Vec<_>>>() else {
        return false;
    };
    messages.retain(|message| !is_system(message));
    messages.insert(
        0,
        field("role", "system").with("content", texts.join("\n\n")),
    );
    true
}

/// `None` if it holds anything but text.
fn text_of(message: &mut Node<'_>) -> Option<String> {
    message.text("content").or_else(|| {
        let parts = message.list("content")?.iter();
        let texts: Option<Vec<String>> = parts.map(|part| part.text("text")).collect();
        Some(texts?.join("\n\n"))
    })
}

/// Puts a turn of the model's between each tool's message and a user's that follows it.
pub(crate) fn set_user_apart(body: &mut Node<'_>) -> bool {
    rebuild_messages(body, |message, messages| {
        let follows_tool = messages.last().is_some_and(|last| last.is("role", "tool"));
        if follows_tool && message.is("role", "user") {
            messages.push(field("role", "assistant").with("content", FILLER));
        }
        messages.push(message);
    })
}

/// Splits each turn that has both results and other blocks. The roles must still take turns.
pub(crate) fn set_results_apart(body: &mut Node<'_>, format: &'static Descriptor) -> bool {
    let keys = &format.turns;
    let is_result =
        |block: &Node<'_>| (keys.is_result)(&Json::known_valid(&block.to_text()).fields());
    // A mark for the cache is no turn by itself.
    let is_cache_mark = |block: &Node<'_>| {
        block
            .entries()
            .iter()
            .all(|(key, _)| format.request.cache_marks.contains(key))
    };
    rebuild_messages(body, |mut message, messages| {
        let blocks = message.list(keys.blocks).cloned().unwrap_or_default();
        let (results, others): (Vec<_>, Vec<_>) = blocks.into_iter().partition(is_result);
        if !results.is_empty() && !others.iter().all(is_cache_mark) {
            message.set(keys.blocks, results);
            messages.extend([message.clone(), keys.of_text(keys.model_role, FILLER)]);
            message.set(keys.blocks, others);
        }
        messages.push(message);
    })
}

/// Has `add` put each message onto a new list, and says whether that has become longer.
fn rebuild_messages<'a>(
    body: &mut Node<'a>,
    mut add: impl FnMut(Node<'a>, &mut Vec<Node<'a>>),
) -> bool {
    let Some(messages) = body.list("messages") else {
        return false;
    };
    let count = messages.len();
    for message in std::mem::take(messages) {
        add(message, messages);
    }
    messages.len() > count
}
