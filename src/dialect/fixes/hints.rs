//! Fields that only tune an answer, and that some models reject.

use super::change::Change;
use super::complaint::Complaint;
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::without;
use crate::dialect::json::view::{Fields, Path};

/// The hints that many formats have. A part stands before the whole, so that no more is dropped than is named.
#[rustfmt::skip]
const COMMON_HINTS: &[Path] = &[
    &["reasoning", "effort"], &["reasoning", "summary"], &["output_config", "effort"], &["text", "verbosity"],
    &["temperature"], &["top_p"], &["top_k"], &["min_p"], &["seed"],
    &["frequency_penalty"], &["presence_penalty"], &["repetition_penalty"],
    &["reasoning_effort"], &["reasoning"], &["thinking"], &["verbosity"],
    &["prediction"], &["service_tier"], &["store"], &["metadata"], &["user"],
    &["safety_identifier"], &["stream_options"], &["parallel_tool_calls"],
    &["context_management"], &["provider"], &["cache_control"],
    &["prompt_cache_key"], &["prompt_cache_retention"], &["prompt_cache_options"],
    &["messages", "reasoning_content"], &["messages", "reasoning_details"], &["messages", "reasoning"],
    &["messages", "annotations"], &["messages", "content", "cache_control"], &["messages", "thinking_blocks"],
    &["messages", "tool_calls", "extra_content"], &["include"], &["client_metadata"],
];

/// Anthropic enforces only so many schemas in one request, in whatever format it is reached.
const TOO_MUCH_TO_ENFORCE: &[&str] = &[
    "too many strict tools",
    "too many optional parameters",
    "too many parameters with union types",
    "compiled grammar is too large",
    "too complex for compilation",
];

/// Names that are also everyday words of an error, and so count only where they are marked as a field's.
const EVERYDAY_WORDS: &[&str] = &[
    "user",
    "store",
    "provider",
    "metadata",
    "reasoning",
    "summary",
    "prediction",
    "include",
];

#[rustfmt::skip]
pub(crate) const REJECTS_FIELD: &[&str] = &[
    "unsupported parameter",            // OpenAI
    "unrecognized request argument",    // Azure
    "unknown parameter",                // OpenAI
    "unknown name",                     // Gemini
    "unknown field",
    "extra inputs are not permitted",   // Anthropic, Mistral, vLLM
    "extraneous key",                   // Bedrock
    "is unsupported",                   // Groq, Cerebras
    "is deprecated",                    // Anthropic
    "does not support parameter",       // xAI
    "unrecognized", "unrecognised", "not recognized", "unknown key", "unknown argument", "unknown property",
    "unsupported field", "unsupported argument", "unsupported key", "unsupported property",
    "unexpected field", "unexpected key", "unexpected parameter", "unexpected property", "unexpected argument",
    "additional properties", "additionalproperties", "extra fields", "extra_forbidden", "no such field",
];
#[rustfmt::skip]
const REJECTS_VALUE: &[&str] = &[
    "unsupported value",                // OpenAI
    "not support", "n't support", "not allowed", "not enabled", "may only be", "cannot", "invalid",
    "unsupported", "not permitted", "not accept", "not available", "not a valid", "not implemented", "forbidden",
    "expected `thinking`",              // Anthropic, where the last call has lost its thinking
];
/// Words that make a rejection depend on the rest of the request.
const CONDITIONS: &[&str] = &[
    "when ",
    "both",
    "together",
    " if ",
    "unless",
    "tool",
    "must start",
    "in conjunction",
];

/// The keys that lead to a hint. A list on the way stands for each of its objects.
#[derive(Clone, Copy)]
struct Hint(Path);

pub(crate) fn asked_for(complaint: &Complaint<'_>, body: &Fields<'_>) -> Option<Change> {
    let formats = || Format::descriptors().map(|format| &format.request);
    if complaint.has_any(TOO_MUCH_TO_ENFORCE) {
        let mut flags = formats().flat_map(|keys| keys.strict_tools);
        let present = flags.find(|path| Hint(path).value_in(body).is_some())?;
        return Some(Change::DropClashing(present));
    }
    let rejects_field = complaint.has_any(REJECTS_FIELD);
    if !rejects_field && !complaint.has_any(REJECTS_VALUE) {
        return None;
    }
    let named = COMMON_HINTS
        .iter()
        .chain(formats().flat_map(|keys| keys.hints))
        .map(|path| Hint(path))
        .filter(|hint| hint.is_safe_to_drop(complaint))
        .filter_map(|hint| Some((hint.place_in(&complaint.text)?, hint, hint.value_in(body)?)));
    // The field at fault is named first, and what it clashes with after it.
    let (_, hint, value) = named.min_by_key(|(place, ..)| *place)?;
    let depends_on_request =
        complaint.has_any(CONDITIONS) || hint.has_part_named_in(&complaint.text);
    let is_setting = hint.0[0] != "messages" && value.len() <= MAX_REMEMBERED_VALUE;
    Some(match hint {
        Hint(path) if rejects_field && !depends_on_request => Change::Drop(path),
        Hint(path) if is_setting && !depends_on_request => Change::DropValue(path, value),
        Hint(path) => Change::DropClashing(path),
    })
}

/// A longer value is no setting, and may be particular to one conversation.
const MAX_REMEMBERED_VALUE: usize = 16;

impl Hint {
    /// OpenRouter's `provider` says who may see the prompt, so only a server that does not know it may go without.
    fn is_safe_to_drop(&self, complaint: &Complaint<'_>) -> bool {
        if self.0 != ["provider"] {
            return true;
        }
        // A relay that passes on its own provider's error uses the word too.
        let is_relayed = complaint.has_any(&["from provider"]);
        complaint.has_any(REJECTS_FIELD) && !is_relayed && !self.has_part_named_in(&complaint.text)
    }

    /// Where a complaint first names it. For a path such as `reasoning.effort`, that is where the path begins.
    fn place_in(&self, complaint: &str) -> Option<usize> {
        let name = self.0.last()?;
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let is_mark = |letter: char| "`'\".[".contains(letter);
        let spellings = [name.to_lowercase(), snake_case(name)];
        let places = spellings
            .iter()
            .flat_map(|spelling| complaint.match_indices(spelling));
        let mut named = places.filter(|&(at, spelling)| {
            let before = &complaint[..at];
            let after = &complaint[at + spelling.len()..];
            let is_marked =
                before.ends_with(is_mark) || before.ends_with(": ") || after.starts_with(':');
            !before.ends_with(is_in_name)
                && !after.starts_with(is_in_name)
                && (is_marked || !EVERYDAY_WORDS.contains(name))
        });
        let (at, _) = named.next()?;
        Some(
            complaint[..at]
                .trim_end_matches(|letter| is_in_name(letter) || letter == '.')
                .len(),
        )
    }

    /// A refusal of `reasoning.efort` says nothing of `reasoning` in other requests.
    fn has_part_named_in(&self, complaint: &str) -> bool {
        let name = self
            .0
            .last()
            .map(|name| snake_case(name))
            .unwrap_or_default();
        complaint.match_indices(&name).any(|(at, _)| {
            matches!(complaint.as_bytes()[at + name.len()..], [b'.' | b'[', next, ..] if next.is_ascii_alphanumeric())
        })
    }

    fn value_in(&self, body: &Fields<'_>) -> Option<String> {
        without(body, &[]).json_at(self.0)
    }
}

fn snake_case(name: &str) -> String {
    let letters = name.chars().flat_map(|letter| {
        letter
            .is_ascii_uppercase()
            .then_some('_')
            .into_iter()
            .chain([letter])
    });
    letters.collect::<String>().to_lowercase()
}
