//! The ids of tool calls that each vendor takes.

use sha2::{Digest, Sha256};

use super::object::Object;

/// Which tool-call ids are accepted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ids {
    Any,
    UpTo(usize),
    /// Up to 64 letters, digits, `_` and `-`.
    Plain,
    /// Exactly nine letters and digits.
    Nine,
}

impl Ids {
    pub(super) fn accepts(self, id: &str) -> bool {
        match self {
            Self::Any => true,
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
    pub(crate) fn replacement(self, id: &str) -> Option<String> {
        let letter = |byte: &u8| char::from_digit(u32::from(byte % 36), 36);
        (!self.accepts(id)).then(|| Sha256::digest(id)[..9].iter().filter_map(letter).collect())
    }

    pub(super) fn mend(self, holder: &mut Object, key: &str) -> bool {
        holder
            .text(key)
            .and_then(|id| self.replacement(&id))
            .map(|id| holder.set(key, id))
            .is_some()
    }
}
