//! The ids of tool calls that each vendor takes.

use sha2::{Digest, Sha256};

use crate::dialect::formats::descriptor::TurnKeys;
use crate::dialect::json::tree::Node;

/// Which tool-call ids are accepted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ids {
    UpTo(usize),
    /// Up to 64 letters, digits, `_` and `-`.
    Plain,
    /// Exactly nine letters and digits.
    Nine,
}

impl Ids {
    pub(crate) fn accepts(self, id: &str) -> bool {
        match self {
            Self::UpTo(longest) => id.len() <= longest,
            Self::Plain => {
                (1..=64).contains(&id.len())
                    && id
                        .bytes()
                        .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
            }
            Self::Nine => id.len() == 9 && id.bytes().all(|b| b.is_ascii_alphanumeric()),
        }
    }

    /// A replacement for an id that would be rejected. The same id always gets the same one.
    fn replacement(self, id: &str) -> Option<String> {
        let letter = |byte: &u8| char::from_digit(u32::from(byte % 36), 36);
        (!self.accepts(id)).then(|| Sha256::digest(id)[..9].iter().filter_map(letter).collect())
    }

    /// Replaces those in a request's turns, and says whether there were any.
    pub(crate) fn replace_in(self, body: &mut Node<'_>, keys: &TurnKeys) -> bool {
        // A result may answer a call that the provider has stored under its old id.
        if body.has("previous_response_id") || body.has("conversation") {
            return false;
        }
        let mut changed = false;
        for path in keys.call_id_paths {
            changed |= body.edit_each(keys.list, |turn| {
                turn.edit_at(path, &mut |holder, key| self.replace(holder, key))
            });
        }
        changed
    }

    fn replace<'a>(self, holder: &mut Node<'a>, key: &'a str) -> bool {
        let replacement = holder.text(key).and_then(|id| self.replacement(&id));
        replacement.map(|id| holder.set(key, id)).is_some()
    }
}

/// For a server that pairs calls and results by their names and order alone. Says whether there were any.
pub(crate) fn remove(body: &mut Node<'_>, keys: &TurnKeys) -> bool {
    let mut changed = false;
    for path in keys.call_id_paths {
        changed |= body.edit_each(keys.list, |turn| turn.remove_at(path));
    }
    changed
}
