//! The ids and items that translation makes up for a Responses caller. They come back in later requests, and no
//! provider has ever heard of them.

use memchr::memmem;

use crate::dialect::json::tree::{Node, field};

/// Follows the prefix that OpenAI requires of each kind of id.
const MARK: &str = "_foreign_";
/// How the text of our own `compaction` item begins.
pub(crate) const SUMMARY_OPENING: &str =
    "This is a summary of the conversation so far, which takes its place.";

pub(crate) fn invented_id(prefix: &str, unique: &str) -> String {
    format!("{prefix}{MARK}{unique}")
}

pub(crate) fn is_invented(id: &str) -> bool {
    id.trim_start_matches(|letter: char| letter.is_ascii_lowercase())
        .starts_with(MARK)
}

pub(crate) fn is_own_summary(content: &str) -> bool {
    content.starts_with(SUMMARY_OPENING)
}

/// A quick look, which spares most requests a closer one.
pub(crate) fn may_be_in(body: &[u8]) -> bool {
    [MARK, SUMMARY_OPENING, "\"incomplete\""]
        .iter()
        .any(|text| memmem::find(body, text.as_bytes()).is_some())
}

/// Drops such reasoning and any that a break has cut, takes such ids off other items, and makes a message of a summary.
/// Says whether there were any.
pub(crate) fn undo(body: &mut Node<'_>) -> bool {
    let has_our_id = |item: &Node<'_>| item.text("id").is_some_and(|id| is_invented(&id));
    let was_cut =
        |item: &Node<'_>| item.is("status", "incomplete") && !item.has("encrypted_content");
    let has_dropped = body.retain("input", |item| {
        !(item.is("type", "reasoning") && (has_our_id(item) || was_cut(item)))
    });
    let has_edited = body.edit_each("input", |item| match item.text("encrypted_content") {
        Some(summary) if is_own_summary(&summary) => {
            *item = field("role", "user").with("content", summary);
            true
        }
        _ => has_our_id(item) && !item.is("type", "item_reference") && item.remove("id").is_some(),
    });
    has_dropped || has_edited
}
