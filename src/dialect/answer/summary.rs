//! What the layers need to know of an answer.

use super::usage::Counts;
use crate::dialect::errors::judge::RuleMatch;
use crate::types::usage::BYTES_PER_TOKEN;

/// What one body or event says.
#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub shape: Shape,
    /// It holds text, a tool call or media.
    pub has_output: bool,
    pub has_reasoning: bool,
    /// The size of its text, reasoning and tool arguments.
    pub text_bytes: usize,
    /// It is the protocol's last event.
    pub is_last: bool,
    /// Bit sets of the choices that it continues, and of those that it finishes.
    pub open: u64,
    pub finished: u64,
    /// It has a place for a finish reason, so its server is likely to send one.
    pub promises_finish: bool,
    /// It finishes for a reason that explains an empty answer.
    pub may_be_empty: bool,
    /// It has an id or names its kind, so an `error` in it may describe a stored job and not this call.
    pub is_record: bool,
    /// Only a `content` makes it an answer, and any format may have one.
    pub is_bare_text: bool,
    pub counts: Counts,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Shape {
    /// A model's answer, or an event of one.
    Answer,
    /// Text under a name that answers have, in a format whose end we cannot tell.
    ForeignAnswer,
    Embeddings,
    KeepAlive,
    /// Only a message, as web frameworks write their errors.
    Notice,
    #[default]
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// It holds an error, for the error rules to read.
    Error,
    /// Its finish reason is a failure.
    Finish(RuleMatch, String),
}

/// Why a body or an event has no [`Summary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    TooDeep,
    CutShort,
    NotJson,
}

impl Summary {
    pub(crate) fn has_content(&self) -> bool {
        self.has_output || self.has_reasoning
    }

    /// About how many tokens its text is.
    pub(crate) fn tokens(&self) -> u32 {
        u32::try_from(self.text_bytes / BYTES_PER_TOKEN).unwrap_or(u32::MAX)
    }

    pub(crate) fn holds_error(&self) -> bool {
        matches!(self.fault, Some(Fault::Error))
    }
}

/// Whether an event's name, its type or its whole message says only that the server is still there.
pub(crate) fn is_keep_alive(word: &str) -> bool {
    const WORDS: [&str; 7] = [
        "ping",
        "pong",
        "keepalive",
        "keep-alive",
        "keep_alive",
        "heartbeat",
        "processing",
    ];
    WORDS.iter().any(|known| word.eq_ignore_ascii_case(known))
}
