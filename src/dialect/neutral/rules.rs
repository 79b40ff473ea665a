//! What a format demands of a conversation.

pub(crate) struct Rules {
    /// Whether the system prompt stands apart from the turns, which must then begin with the user's.
    pub has_one_system_prompt: bool,
    pub last_assistant_turn: LastTurn,
    /// Whether its SDKs keep each piece of a streamed answer as a turn of its own.
    pub splits_turns: bool,
    /// Whether it takes reasoning that its own vendor has not signed.
    pub takes_unsigned_reasoning: bool,
    pub takes_cache_points: bool,
    /// Whether an answer with a blank block is rejected when it comes back as a turn.
    pub rejects_blank_blocks: bool,
    /// Whether it takes earlier calls and results where the model may call no tool now.
    pub takes_calls_without_tools: bool,
    /// Whether a tool's parameters may be a choice of schemas.
    pub takes_union_parameters: bool,
    pub tool_names: Names,
    pub output_schemas: OutputSchemas,
}

/// What a model does when the last turn is its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LastTurn {
    /// It goes on writing that turn, as a prefill.
    Continued,
    /// It starts a new one.
    Followed,
    /// It depends on the model.
    Unknown,
}

/// The names that tools may have.
#[derive(Clone, Copy)]
pub(crate) struct Names {
    pub longest: usize,
    /// What they may hold beside letters and digits.
    pub signs: &'static [u8],
    /// Whether they must begin with a letter or `_`.
    pub begins_with_letter: bool,
}

impl Names {
    pub(crate) const PLAIN: Self = Self {
        longest: 64,
        signs: b"_-",
        begins_with_letter: false,
    };

    pub(crate) fn allow(self, name: &str) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || self.signs.contains(&byte);
        let is_letter = |first: char| first.is_ascii_alphabetic() || first == '_';
        (1..=self.longest).contains(&name.len())
            && name.bytes().all(is_allowed)
            && (!self.begins_with_letter || name.starts_with(is_letter))
    }
}

/// The schemas that it can hold an answer to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OutputSchemas {
    Any,
    /// Those of an object. It also has a mode for any JSON, if the prompt has that word.
    Objects,
    /// Those that keep their meaning when all other properties are forbidden.
    Closed,
}
