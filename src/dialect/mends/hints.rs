//! Fields that only tune an answer, and that some models reject.

use super::change::{Change, Complaint, Hint};
use crate::dialect::format::Format;
use crate::dialect::object::Object;

/// A part of a hint stands before the whole, so that no more is dropped than is named.
#[rustfmt::skip]
static HINTS: &[Hint] = &[
    Hint(&["reasoning", "effort"]), Hint(&["reasoning", "summary"]), Hint(&["output_config", "effort"]),
    Hint(&["text", "verbosity"]),
    Hint(&["temperature"]), Hint(&["top_p"]), Hint(&["top_k"]), Hint(&["min_p"]), Hint(&["seed"]),
    Hint(&["frequency_penalty"]), Hint(&["presence_penalty"]), Hint(&["repetition_penalty"]),
    Hint(&["reasoning_effort"]), Hint(&["reasoning"]), Hint(&["thinking"]), Hint(&["verbosity"]),
    Hint(&["prediction"]), Hint(&["service_tier"]), Hint(&["store"]), Hint(&["metadata"]), Hint(&["user"]),
    Hint(&["safety_identifier"]), Hint(&["stream_options"]), Hint(&["parallel_tool_calls"]),
    Hint(&["context_management"]), Hint(&["provider"]), Hint(&["cache_control"]),
    Hint(&["prompt_cache_key"]), Hint(&["prompt_cache_retention"]), Hint(&["prompt_cache_options"]),
    Hint(&["messages", "reasoning_content"]), Hint(&["messages", "reasoning_details"]), Hint(&["messages", "reasoning"]),
    Hint(&["messages", "annotations"]), Hint(&["messages", "content", "cache_control"]),
    Hint(&["generationConfig", "thinkingConfig"]), Hint(&["generationConfig", "topK"]), Hint(&["generationConfig", "seed"]),
    Hint(&["generationConfig", "presencePenalty"]), Hint(&["generationConfig", "frequencyPenalty"]),
    Hint(&["inferenceConfig", "temperature"]), Hint(&["inferenceConfig", "topP"]),
];

/// Anthropic enforces only so many schemas in one request, in whatever format it is reached.
static STRICT_TOOLS: &[Hint] = &[
    Hint(&["tools", "strict"]),
    Hint(&["tools", "function", "strict"]),
    Hint(&["toolConfig", "tools", "toolSpec", "strict"]),
];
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
];

#[rustfmt::skip]
pub(super) const REJECTS_FIELD: &[&str] = &[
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
];
#[rustfmt::skip]
const REJECTS_VALUE: &[&str] = &[
    "unsupported value",                // OpenAI
    "not support", "n't support", "not allowed", "not enabled", "may only be", "cannot", "invalid",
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

pub(super) fn asked_for(complaint: &Complaint<'_>, body: &Object) -> Option<Change> {
    let rejects_field = complaint.has_any(REJECTS_FIELD);
    if complaint.has_any(TOO_MUCH_TO_ENFORCE) {
        let present = STRICT_TOOLS
            .iter()
            .find(|hint| hint.value_in(body).is_some());
        return present.map(Change::ClashingHint);
    }
    if !rejects_field && !complaint.has_any(REJECTS_VALUE) {
        return None;
    }
    let named = HINTS
        .iter()
        .filter(|hint| hint.is_safe_to_drop(complaint))
        .filter_map(|hint| Some((hint.place_in(&complaint.text)?, hint, hint.value_in(body)?)));
    // The field at fault is named first, and what it clashes with after it.
    let (_, hint, value) = named.min_by_key(|(place, ..)| *place)?;
    Some(
        if complaint.has_any(CONDITIONS) || hint.has_part_named_in(&complaint.text) {
            Change::ClashingHint(hint)
        } else if rejects_field {
            Change::Hint(hint, None)
        } else if hint.0[0] != "messages" && value.len() <= MAX_REMEMBERED_VALUE {
            Change::Hint(hint, Some(value))
        } else {
            Change::ClashingHint(hint)
        },
    )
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

    fn value_in(&self, body: &Object) -> Option<String> {
        let mut found = None;
        visit(&mut body.clone(), self.0, &mut |holder, key| {
            found = found
                .take()
                .or(holder.raw(key).map(|value| value.get().to_owned()));
            false
        });
        found
    }

    pub(super) fn remove(
        &self,
        body: &mut Object,
        format: Format,
        only_value: Option<&str>,
    ) -> bool {
        // Without it, Responses would keep the conversation.
        if self.0 == ["store"] && format == Format::Responses {
            return false;
        }
        visit(body, self.0, &mut |holder, key| {
            let is_at_fault = only_value
                .is_none_or(|value| holder.raw(key).is_some_and(|own| own.get() == value));
            is_at_fault && holder.remove(key).is_some()
        })
    }
}

/// Runs `edit` on each object that a path ends in, and says whether it changed any.
fn visit(
    holder: &mut Object,
    path: &[&str],
    edit: &mut dyn FnMut(&mut Object, &str) -> bool,
) -> bool {
    match path {
        [] => false,
        [key] => edit(holder, key),
        [key, rest @ ..] => {
            holder.edit(key, |inner| visit(inner, rest, edit))
                | holder.edit_each(key, |inner| visit(inner, rest, edit))
        }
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
