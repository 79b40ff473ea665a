//! Takes the text straight out of an event that is a [lookalike](crate::dialect::lookalike) of the one before it.
//!
//! If all that an event did was to add its one piece of text to the latest block, its lookalikes do the same.

use std::borrow::Cow;

use crate::dialect::json::lookalike::{Pattern, PatternMaker};
use crate::dialect::json::view::Json;
use crate::dialect::neutral::answer::{Block, BlockKind};

#[derive(Default)]
pub(crate) struct Shortcut {
    /// The name and pattern of the latest event. A later event that matches differs only in its text, and
    /// need not be parsed.
    known: Option<(String, Pattern)>,
    patterns: PatternMaker,
}

impl Shortcut {
    /// Takes an event that did nothing but add `piece` to `block`.
    pub(crate) fn learn(&mut self, name: &str, event: &str, block: &Block, piece: &str) {
        // With a name in it, its text can decide whether it begins another call.
        let names_tool = block.kind == BlockKind::Call && event.contains("\"name\"");
        if names_tool {
            return;
        }
        let is_source = |pattern: &Pattern| {
            let text = text_in(event.as_bytes(), pattern).unwrap_or_default();
            pattern.has_one_text()
                && event.matches(text.raw()).count() == 1
                && text.text().as_deref() == Some(piece)
        };
        let pattern = self.patterns.make(event.as_bytes()).filter(is_source);
        self.known = pattern.map(|pattern| (name.to_owned(), pattern));
    }

    /// The text of an event that matches the known pattern. It belongs to the latest block. `None` means that
    /// the event must be parsed.
    pub(crate) fn piece_of<'a>(&mut self, name: &str, event: &'a [u8]) -> Option<Cow<'a, str>> {
        let (known_name, pattern) = self.known.as_ref()?;
        let piece = text_in(event, pattern)
            .filter(|_| name == known_name)
            .and_then(Json::text);
        match piece {
            Some(_) => self.patterns.note_match(),
            None => self.known = None,
        }
        piece
    }
}

fn text_in<'a>(event: &'a [u8], pattern: &Pattern) -> Option<Json<'a>> {
    let found = pattern
        .find(event)
        .filter(|found| found.length == event.len())?;
    Json::from_bytes(event.get(found.text.start - 1..=found.text.end)?)
}
