//! The names and ids of tools and calls, as each vendor takes them.

use foldhash::{HashMap, HashSet};
use sha2::{Digest, Sha256};

use super::conversation::{Conversation, Part, Text, ToolChoice};
use super::reading::{Result, cannot_carry, cannot_carry_type};
use super::rules::Names;
use crate::dialect::request::optional_tools::OptionalTools;
use crate::util::text::unique_id;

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
    format!("{prefix}{}", unique_id())
}

/// Refuses a request that needs a tool of the provider's own. One that the recipient may go without is left out, and
/// so are its earlier calls.
pub(crate) fn leave_out_providers(
    conversation: &mut Conversation<'_>,
    optional: &OptionalTools,
) -> Result<()> {
    let declared = conversation
        .provider_tools
        .iter()
        .map(|&kind| ("a tool", kind));
    let used = conversation.parts().filter_map(|part| match part {
        Part::ProviderTool(kind) => Some(("a call or a result", *kind)),
        _ => None,
    });
    let mut is_any_left_out = false;
    for (what, kind) in declared.chain(used) {
        if !optional.include(kind) {
            return Err(cannot_carry_type(what, kind));
        }
        is_any_left_out = true;
    }
    if !is_any_left_out {
        return Ok(());
    }
    let is_choice_left = match &conversation.tool_choice {
        ToolChoice::Named(name) => conversation.tools.iter().any(|tool| tool.name == *name),
        ToolChoice::Any => !conversation.tools.is_empty(),
        _ => true,
    };
    if !is_choice_left {
        return Err(cannot_carry(
            "a `tool_choice` that demands a tool of the provider's",
        ));
    }
    let kinds = conversation.provider_tools.clone();
    conversation.changed.extend(kinds);
    conversation.note("tools");
    Ok(())
}

/// The ids of all calls so far.
pub(crate) fn call_ids(conversation: &Conversation<'_>) -> HashSet<String> {
    let ids = conversation.parts().filter_map(|part| match part {
        Part::Call(call) => Some(call.id.to_string()),
        _ => None,
    });
    ids.collect()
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
