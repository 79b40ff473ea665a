//! What a refusal says, and what can be done about it.

use crate::types::error::ModelError;

/// The keys that lead to a hint. A list on the way stands for each of its objects.
#[derive(Debug, PartialEq)]
pub(crate) struct Hint(pub(super) &'static [&'static str]);

/// One change to a request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    /// The model never writes more than this.
    OutputCeiling(u32),
    /// Only this much fits in the window beside this conversation.
    OutputRoom(u32),
    /// The model wants its output cap under this name.
    CapName(&'static str),
    /// The model rejects a hint: always, or only with this value.
    Hint(&'static Hint, Option<String>),
    /// The hint clashes with something else in this request.
    ClashingHint(&'static Hint),
    /// One block of reasoning is stale, by its turn and its place there.
    StaleBlock(usize, usize),
    StaleReasoning,
    /// Tool calls need a signature of Gemini's, or DeepSeek's `reasoning_content`.
    ThoughtSignatures,
    ReasoningContent,
    DeveloperRole,
    /// The model takes a system message only as the first.
    OneSystemMessage,
    /// The model takes tools' results only in a turn of their own.
    ResultsApart,
}

/// What a refusal says, in lower case.
pub(super) struct Complaint<'a> {
    pub text: String,
    pub error: &'a ModelError,
}

impl Complaint<'_> {
    pub(super) fn has_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase))
    }
}
