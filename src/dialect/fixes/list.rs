//! Every fix: the change, the words by which a provider asks for it, and the presets that need it from the start.

use super::change::Change;
use super::complaint::Complaint;
use super::ids::Ids;
use super::prefill::Prefill;
use super::{ceilings, effort, hints, output_cap, reasoning, tools};
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::without;
use crate::dialect::request::optional_tools::OptionalTools;
use crate::dialect::request::scan::Scan;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

struct Fix {
    change: Change,
    /// A refusal asks for it if it has a phrase from each of these groups. With none, no words do.
    words: &'static [&'static [&'static str]],
    presets: &'static [&'static str],
}

/// A fix that a refusal asks for by naming a hint, a cap or a number, or that no refusal asks for.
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

const fn both(
    change: Change,
    presets: &'static [&'static str],
    words: &'static [&'static [&'static str]],
) -> Fix {
    Fix {
        change,
        words,
        presets,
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
    "`thinking` block",                             // Anthropic
    "in `redacted_thinking` block",                 // Anthropic
    "thinking.signature",                           // Anthropic
    "each thinking block must",                     // Anthropic
    "`redacted_thinking` blocks",                   // Anthropic: they "cannot be modified"
    "thinking block", "reasoning block",
    "encrypted content", "encrypted_content",       // OpenAI
    "of type 'reasoning'", "'reasoning' item",      // OpenAI
    "item with id 'rs_",                            // OpenAI
];

#[rustfmt::skip]
const CALL_IDS: &[&str] = &["call_id", "call id", "call.id", "calls[", "calls.", "use_id", "use.id", "useid"];
#[rustfmt::skip]
const BAD_FORM: &[&str] = &["too long", "length", "at most", "characters", "pattern", "regular expression", "format", "alphanumeric"];
const SIGNATURES: &[&str] = &["thought signature", "thought_signature", "thoughtsignature"];
const CACHE_MARKS: &[&str] = &[
    "cache_control",
    "cachepoint",
    "cache point",
    "prompt caching",
];

/// Repairs are made in this order. A refusal gets the first mend that it asks for and that changes the request. So
/// the words need only name the subject, and they still fit when a server puts its complaint in another way.
#[rustfmt::skip]
static FIXES: &[Fix] = &[
    repair(Change::Prefill(Prefill::Implied), &["llamacpp"]),
    repair(Change::Prefill(Prefill::ContinueFinalMessage), &["vllm"]),
    repair(Change::Prefill(Prefill::Prefix), &["mistral"]),
    repair(Change::Prefill(Prefill::BetaPrefix), &["deepseek"]),
    mend(Change::UndoPrefill, &[&["prefill", "prefix", "final message", "final_message", "last message", "assistant message"]]),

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
    both(Change::DropDefault("n"), OPENAI, &[&["'n'", "`n`", "\"n\""]]),
    both(Change::OpenAiLimits, OPENAI, &[&["user", "safety_identifier"], BAD_FORM]),
    mend(Change::NoEffortBesideTools, &[&["tools"], &["effort"], &["none"]]),
    mend(Change::DropCacheMarks, &[CACHE_MARKS]),
    both(Change::OfferOnlyNamedTool, &["llamacpp"], &[&["tool_choice", "tool choice"], &["type", "string", "object", "support"]]),

    both(Change::CallIds(Ids::UpTo(40)), OPENAI, &[CALL_IDS, BAD_FORM]),
    both(Change::CallIds(Ids::Plain), &["anthropic", "bedrock"], &[CALL_IDS, BAD_FORM]),
    both(Change::CallIds(Ids::Nine), &["mistral"], &[CALL_IDS, BAD_FORM]),
    // Vertex.
    mend(Change::DropCallIds, &[&["\"id\"", "'id'", ".id"], &["function_call", "function_response", "functioncall", "functionresponse"]]),

    both(Change::LiftThinkingChunks, NO_CHUNKS, &[&["thinking", ".content", "\"content\""]]),
    both(Change::SignFirstCalls, &["gemini"], &[SIGNATURES, &["missing", "required", "must"]]),
    repair(Change::ReasoningBesideCalls, &["deepseek"]),
    both(Change::DropUnsignedThinking, &["anthropic"], &[&["signature"]]),
    repair(Change::Drop(&["messages", "reasoning_content"]), NO_REASONING_CONTENT),
    repair(Change::Drop(&["messages", "reasoning"]), NO_REASONING),
    repair(Change::Drop(&["messages", "reasoning_details"]), NO_REASONING),
    repair(Change::Drop(&["messages", "thinking_blocks"]), NO_REASONING),
    repair(Change::Drop(&["messages", "tool_calls", "extra_content"]), NO_SIGNATURES),
    repair(Change::Drop(&["messages", "annotations"]), &["groq"]),
    mend(Change::ReplaceSignatures, &[SIGNATURES]),
    mend(Change::ReasoningInEveryTurn, &[&["reasoning_content"], &["passed back", "missing", "required", "must"]]),
    mend(Change::DropStaleReasoning, &[STALE_REASONING]),

    both(Change::UserApartFromTool, &["mistral"], &[&["role", "user"], &["after", "follow", "alternate"]]),
    both(Change::DeveloperAsSystem, &["mistral", "deepseek", "ollama"], &[&["developer", "role"]]),
    // Qwen's template.
    mend(Change::OneSystemMessage, &[&["system"], &["beginning", "first", "only one"]]),
    // Llama on Bedrock.
    mend(Change::ResultsApart, &[&["tool result blocks cannot be provided in the same turn"]]),
];

/// What a preset needs from the start.
pub(crate) fn repairs_of(preset: &str) -> Vec<Change> {
    let needed = FIXES.iter().filter(|fix| fix.presets.contains(&preset));
    needed.map(|fix| fix.change.clone()).collect()
}

/// The changes that a refusal of this request may be asking for, the likeliest first, given those that were made
/// already. Numbers, levels and the names of hints are read from its words, so those are in no list.
pub(crate) fn mends_for(
    error: &ModelError,
    request: &HttpRequest,
    format: Format,
    made: &[Change],
) -> Vec<Change> {
    let complaint = &Complaint::of(error);
    let scan = Scan::peek(request);
    let body = &scan.json().unwrap_or_default().fields();
    let is_asked_for = |fix: &&Fix| {
        !fix.words.is_empty() && fix.words.iter().all(|group| complaint.has_any(group))
    };
    let listed = FIXES
        .iter()
        .filter(is_asked_for)
        .map(|fix| match &fix.change {
            Change::DropStaleReasoning => stale_reasoning(complaint, made),
            change => change.clone(),
        });
    let temperature = body.get("temperature").number();
    let highest = temperature.and_then(|own| ceilings::of_temperature(complaint, own));
    let optional = request.extensions().get::<OptionalTools>();
    let refused_tool =
        optional.and_then(|optional| tools::optional_refused(complaint, body, optional));

    let mut mends = Vec::new();
    mends.extend(output_cap::asked_for(complaint, body));
    mends.extend(listed);
    mends.extend(highest.map(Change::HighestTemperature));
    mends.extend(effort::asked_for(
        complaint,
        &format.descriptor().effort,
        &mut without(body, &[]),
    ));
    mends.extend(refused_tool.map(Change::DropTool));
    mends.extend(hints::asked_for(complaint, body));
    mends.retain(|mend| !made.iter().any(|earlier| mend.undoes(earlier)));
    mends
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
