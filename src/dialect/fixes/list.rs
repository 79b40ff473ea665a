//! Every fix: the change, the words by which a provider asks for it, and the presets that need it from the start.

use super::change::Change;
use super::complaint::Complaint;
use super::ids::Ids;
use super::{hints, output_cap, reasoning};
use crate::dialect::request::scan::Scan;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

struct Fix {
    change: Change,
    /// A refusal asks for it if it has a phrase from each of these groups. With none, no words do.
    words: &'static [&'static [&'static str]],
    presets: &'static [&'static str],
}

const fn repair(change: Change, presets: &'static [&'static str]) -> Fix {
    Fix {
        change,
        words: &[],
        presets,
    }
}

const fn mend(change: Change, words: &'static [&'static [&'static str]]) -> Fix {
    Fix {
        change,
        words,
        presets: &[],
    }
}

const OPENAI: &[&str] = &["openai", "azure"];
/// Those that reject other vendors' reasoning in earlier turns. DeepSeek does too, but for `reasoning_content`.
const NO_REASONING_CONTENT: &[&str] = &[
    "openai", "azure", "gemini", "bedrock", "groq", "mistral", "xai",
];
const NO_REASONING: &[&str] = &[
    "openai", "azure", "gemini", "bedrock", "groq", "mistral", "xai", "deepseek",
];
const NO_SIGNATURES: &[&str] = &[
    "openai", "azure", "bedrock", "groq", "mistral", "xai", "deepseek",
];
#[rustfmt::skip]
const NO_CHUNKS: &[&str] = &[
    "openai", "azure", "gemini", "bedrock", "openrouter", "groq", "deepseek", "xai", "ollama", "vllm", "llamacpp",
];

#[rustfmt::skip]
const STALE_REASONING: &[&str] = &[
    "in `thinking` block", "in thinking block",     // Anthropic
    "in `redacted_thinking` block",                 // Anthropic
    "thinking.signature",                           // Anthropic
    "each thinking block must",                     // Anthropic
    "encrypted content", "encrypted_content",       // OpenAI
    "of type 'reasoning'", "'reasoning' item",      // OpenAI
    "item with id 'rs_",                            // OpenAI
];

/// Repairs are made in this order, and a refusal gets the first mend that it asks for.
#[rustfmt::skip]
static FIXES: &[Fix] = &[
    repair(Change::Refuse("n"), &["groq", "ollama"]),
    repair(Change::Refuse("logprobs"), &["groq"]),
    repair(Change::Refuse("tool_choice"), &["ollama"]),
    repair(Change::Refuse("logit_bias"), &["gemini", "groq", "mistral", "ollama"]),

    repair(Change::Drop(&["frequency_penalty"]), &["groq"]),
    repair(Change::Drop(&["metadata"]), &["gemini"]),
    repair(Change::Drop(&["prediction"]), &["gemini"]),
    repair(Change::Drop(&["prompt_cache_key"]), &["gemini", "groq"]),
    repair(Change::Drop(&["prompt_cache_options"]), &["gemini", "groq", "mistral"]),
    repair(Change::Drop(&["prompt_cache_retention"]), &["gemini", "groq", "mistral"]),
    repair(Change::Drop(&["safety_identifier"]), &["gemini", "mistral"]),
    repair(Change::Drop(&["service_tier"]), &["mistral"]),
    repair(Change::Drop(&["store"]), &["gemini", "mistral"]),
    repair(Change::Drop(&["stream_options"]), &["mistral"]),
    repair(Change::Drop(&["user"]), &["mistral"]),
    repair(Change::Drop(&["verbosity"]), &["gemini", "mistral"]),

    repair(output_cap::NEW_NAME, OPENAI),
    repair(output_cap::OLD_NAME, &["mistral", "deepseek", "ollama"]),
    repair(Change::Rename("seed", "random_seed"), &["mistral"]),
    repair(Change::HighestTemperature(1.5), &["mistral"]),
    repair(Change::OpenAiLimits, OPENAI),

    repair(Change::CallIds(Ids::UpTo(40)), OPENAI),
    repair(Change::CallIds(Ids::Plain), &["anthropic", "bedrock"]),
    repair(Change::CallIds(Ids::Nine), &["mistral"]),

    repair(Change::LiftThinkingChunks, NO_CHUNKS),
    repair(Change::SignFirstCalls, &["gemini"]),
    repair(Change::ReasoningBesideCalls, &["deepseek"]),
    repair(Change::DropUnsignedThinking, &["anthropic"]),
    repair(Change::Drop(&["messages", "reasoning_content"]), NO_REASONING_CONTENT),
    repair(Change::Drop(&["messages", "reasoning"]), NO_REASONING),
    repair(Change::Drop(&["messages", "reasoning_details"]), NO_REASONING),
    repair(Change::Drop(&["messages", "thinking_blocks"]), NO_REASONING),
    repair(Change::Drop(&["messages", "tool_calls", "extra_content"]), NO_SIGNATURES),
    repair(Change::Drop(&["messages", "annotations"]), &["groq"]),
    mend(Change::ReplaceSignatures, &[&["thought signature", "thought_signature"]]),
    mend(Change::ReasoningInEveryTurn, &[&["reasoning_content"], &["passed back", "missing"]]),
    mend(Change::DropStaleReasoning, &[STALE_REASONING]),

    Fix { change: Change::DeveloperAsSystem, words: &[&["developer"], &["role", "variant"]], presets: &["mistral", "deepseek"] },
    repair(Change::UserApartFromTool, &["mistral"]),
    // Qwen's template.
    mend(Change::OneSystemMessage, &[&["system message must be at the beginning"]]),
    // Llama on Bedrock.
    mend(Change::ResultsApart, &[&["tool result blocks cannot be provided in the same turn"]]),
];

/// What a preset needs from the start.
pub(crate) fn repairs_of(preset: &str) -> Vec<Change> {
    let needed = FIXES.iter().filter(|fix| fix.presets.contains(&preset));
    needed.map(|fix| fix.change.clone()).collect()
}

/// The change that a refusal of this request asks for, given those that were made already. A cap's number and a
/// hint's name are read from its words, so those are in no list.
pub(crate) fn mend_for(
    error: &ModelError,
    request: &HttpRequest,
    made: &[Change],
) -> Option<Change> {
    let complaint = &Complaint::of(error);
    let scan = Scan::peek(request);
    let body = &scan.json()?.fields();
    let is_asked_for = |fix: &&Fix| {
        !fix.words.is_empty() && fix.words.iter().all(|group| complaint.has_any(group))
    };
    let listed = || match &FIXES.iter().find(is_asked_for)?.change {
        Change::DropStaleReasoning => Some(stale_reasoning(complaint, made)),
        change => Some(change.clone()),
    };
    output_cap::asked_for(complaint, body)
        .or_else(listed)
        .or_else(|| hints::asked_for(complaint, body))
}

/// A provider names only the first stale block. After two, there are likely to be many.
fn stale_reasoning(complaint: &Complaint<'_>, made: &[Change]) -> Change {
    let is_first = !made
        .iter()
        .any(|change| matches!(change, Change::DropStaleBlock(..)));
    match reasoning::place_in(&complaint.text).filter(|_| is_first) {
        Some((turn, block)) => Change::DropStaleBlock(turn, block),
        None => Change::DropStaleReasoning,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::presets::PRESETS;

    #[test]
    fn fixes_name_only_presets_that_exist() {
        for name in FIXES.iter().flat_map(|fix| fix.presets) {
            assert!(PRESETS.iter().any(|preset| preset.name == *name), "{name}");
        }
    }
}
