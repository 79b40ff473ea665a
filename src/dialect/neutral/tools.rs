//! The names and ids of tools and calls, as each vendor takes them.

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::conversation::{Conversation, Part, Text, ToolChoice};
use super::rules::Names;

/// OpenAI's limit, which is the lowest.
const MAX_ID: usize = 40;
const HASH_LENGTH: usize = 12;

/// The caller's name for each tool that had to be given another.
pub(crate) type Renamed = HashMap<String, String>;

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(&byte)
}

pub(crate) fn is_portable_id(id: &str) -> bool {
    (1..=MAX_ID).contains(&id.len()) && id.bytes().all(is_plain)
}

pub(crate) fn short_hash(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))[..HASH_LENGTH].to_owned()
}

/// An id for something that its provider gave none.
pub(crate) fn new_id(prefix: &str) -> String {
    // `fastrand` seeds itself from the clock, on which two processes can agree.
    let unique =
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    format!("{prefix}{unique:016x}")
}

/// Gives each tool a name that the format takes, wherever it is named.
pub(crate) fn rename(conversation: &mut Conversation<'_>, names: Names) -> Renamed {
    let mut renamed = Renamed::default();
    let mut mend = |name: &mut Text<'_>| {
        if !names.allow(name) {
            let valid = valid_name(name);
            renamed.insert(valid.clone(), name.to_string());
            *name = valid.into();
        }
    };
    conversation
        .tools
        .iter_mut()
        .for_each(|tool| mend(&mut tool.name));
    if let ToolChoice::Named(name) = &mut conversation.tool_choice {
        mend(name);
    }
    for part in conversation
        .turns
        .iter_mut()
        .flat_map(|turn| &mut turn.parts)
    {
        match part {
            Part::Call(call) => mend(&mut call.name),
            Part::Result(result) => mend(&mut result.name),
            _ => {}
        }
    }
    renamed
}

/// As much of the name as the model can read, and a hash that keeps it apart from others.
fn valid_name(name: &str) -> String {
    const READABLE_LENGTH: usize = 50;
    let plain = |byte: u8| {
        if is_plain(byte) {
            char::from(byte)
        } else {
            '_'
        }
    };
    let readable: String = name.bytes().take(READABLE_LENGTH).map(plain).collect();
    let opening = if readable.starts_with(|first: char| first.is_ascii_alphabetic()) {
        ""
    } else {
        "_"
    };
    format!("{opening}{readable}_{}", short_hash(name))
}
