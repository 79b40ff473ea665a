//! What a format demands of a conversation.

pub(crate) struct Rules {
    /// Whether the system prompt stands apart from the turns, which must then begin with the user's.
    pub has_one_system_prompt: bool,
    pub last_assistant_turn: LastTurn,
    /// Whether its SDKs keep each piece of a streamed answer as a turn of its own.
    pub splits_turns: bool,
    /// Whether it takes reasoning that its own vendor has not signed.
    pub takes_unsigned_reasoning: bool,
    pub caching: Caching,
    /// Whether an answer with a blank block is rejected when it comes back as a turn.
    pub rejects_blank_blocks: bool,
    /// Whether it takes earlier calls and results where the model may call no tool now.
    pub takes_calls_without_tools: bool,
    /// Whether a tool's parameters may be a choice of schemas.
    pub takes_union_parameters: bool,
    pub tool_names: Names,
    pub output_schemas: OutputSchemas,
    pub settings: SettingRules,
}

/// The settings that it takes.
pub(crate) struct SettingRules {
    pub highest_temperature: f64,
    pub takes_top_p_with_temperature: bool,
    pub takes_top_k: bool,
    /// Whether a model that thinks takes no sampling, no forced call and no prefill, as Claude does not.
    pub thinks_freely: bool,
    /// Whether a request with no output cap is rejected, or gets a low one.
    pub needs_output_cap: bool,
    pub lowest_output_cap: u32,
    pub takes_user: bool,
    pub takes_one_call_at_a_time: bool,
    /// Whether OpenRouter serves the format.
    pub takes_routing: bool,
    /// Whether it can hold a tool's arguments, or the answer, to this schema as it stands.
    pub enforces_tool: fn(&str) -> bool,
    pub enforces_output: fn(&str) -> bool,
}

/// What makes its vendor cache a prompt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    Automatic,
    Marked,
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
