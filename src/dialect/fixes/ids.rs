//! The ids of tool calls that each vendor takes.

use sha2::{Digest, Sha256};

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

    /// Replaces those in one message of Chat Completions or of Messages, and says whether there were any.
    pub(crate) fn replace_in(self, message: &mut Node<'_>) -> bool {
        let in_block = |block: &mut Node<'_>| {
            (block.is("type", "tool_use") && self.replace(block, "id"))
                | self.replace(block, "tool_use_id")
        };
        self.replace(message, "tool_call_id")
            | message.edit_each("tool_calls", |call| self.replace(call, "id"))
            | message.edit_each("content", in_block)
    }

    fn replace(self, holder: &mut Node<'_>, key: &'static str) -> bool {
        let replacement = holder.text(key).and_then(|id| self.replacement(&id));
        replacement.map(|id| holder.set(key, id)).is_some()
    }
}
