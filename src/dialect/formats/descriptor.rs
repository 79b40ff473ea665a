//! All that the rest of the library knows of one format. No field has a default, so a new format must state each.
//!
//! Relays mix formats, and a request's path does not always say which it has. So most readers look for the keys of
//! every format at once.

use http::StatusCode;
use regex::bytes::Regex;

#[cfg(feature = "translate")]
use super::codec::Codec;
use super::effort::EffortKeys;
use crate::dialect::json::tree::{Node, field};
use crate::dialect::json::view::{Fields, Json, Path};
use crate::dialect::neutral::answer::AnswerReader;
use crate::dialect::stream::framing::Framing;
use crate::dialect::stream::splice::Splicer;
use crate::types::usage::{Tier, Usage};

pub(crate) struct Descriptor {
    pub wire: Wire,
    pub request: RequestKeys,
    pub effort: EffortKeys,
    pub turns: TurnKeys,
    pub usage: UsageKeys,
    pub errors: ErrorWriter,
    pub stream: StreamKeys,
    pub is_whole_answer: fn(&Fields<'_>) -> bool,
    pub answer_reader: fn() -> Box<dyn AnswerReader>,
    #[cfg(feature = "translate")]
    pub codec: &'static Codec,
}

/// How its requests and streams travel.
pub(crate) struct Wire {
    /// Its paths below a base URL, with `{model}` where the model's name stands.
    pub path: &'static str,
    pub stream_path: &'static str,
    /// The query without which a stream is not in this framing.
    pub stream_query: Option<&'static str>,
    pub framing: Framing,
    /// Its name as an `api` in a file.
    #[cfg_attr(not(feature = "translate"), expect(dead_code))]
    pub api: &'static str,
    /// How its path for counting a prompt's tokens ends, and the key under which the answer has the count.
    pub token_count: Option<(&'static str, &'static str)>,
    /// Whether a stream that ends with no finish reason is always cut short.
    pub always_states_finish: bool,
    /// What the vendor puts before its models' names, and a path has already.
    pub model_prefix: &'static str,
    /// Where the vendor serves OpenAI's format, below the base URL of this one.
    pub compatible_path: &'static str,
    /// The header that takes the key. `None` for a bearer token.
    pub key_header: Option<&'static str>,
    /// Headers that a request must have, with the values that we give where the caller gives none.
    pub required_headers: &'static [(&'static str, &'static str)],
    /// OpenTelemetry's name for a call.
    pub operation: &'static str,
}

/// Where a request has what the layers need. Each key may be in camel case or in snake case.
pub(crate) struct RequestKeys {
    /// The first is the one that a probe uses.
    pub output_cap: &'static [Path],
    pub choices: &'static [Path],
    pub stop: &'static [Path],
    /// Reads the tier of service that it asks for.
    pub tier: fn(&Fields<'_>) -> Option<Tier>,
    /// Fields that ask for an answer in JSON, if their value has that word.
    pub output_format: &'static [Path],
    /// An object with a `budget_tokens` that must stay below the output cap.
    pub thinking: &'static [Path],
    /// Fields that only tune an answer, beyond those that many formats have.
    pub hints: &'static [Path],
    /// Fields that tune an answer, and that a hook can only mean in this format's sense.
    pub parameters: &'static [&'static str],
    /// What a probe has beside its turn and its cap, as keys and JSON.
    pub probe_fields: &'static [(&'static str, &'static str)],
    pub tools: Path,
    /// The flag on a tool that has its schema enforced.
    pub strict_tools: &'static [Path],
    /// How the types begin of the tools that the caller runs. The provider may run any other.
    pub callers_tool_types: &'static [&'static str],
    /// The keys that mark such a tool, where tools have no type and no name.
    pub callers_tool_keys: &'static [&'static str],
    /// Fields with which a request changes what the provider keeps, or has it call the user's servers.
    pub acting: &'static [&'static str],
    /// Fields that have the provider search.
    pub searching: &'static [&'static str],
    /// Fields that name stored state. Lists add no key to a path.
    pub stored: &'static [Path],
    /// Keys that name stored state at any depth.
    pub stored_anywhere: &'static [&'static str],
    /// Keys that ask for a write to the prompt cache.
    pub cache_marks: &'static [&'static str],
    /// Keys whose strings are encoded bytes, and so are not billed as text.
    pub encoded: &'static [&'static str],
    pub attachment: FindAttachment,
}

/// What a string shows the request to have attached.
type FindAttachment = fn(parent_key: &[u8], key: &[u8], text: &[u8]) -> Option<Attachment>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attachment {
    Image,
    /// A document, audio or video, whose tokens cannot be told from its bytes.
    OfAnySize,
}

/// The shape of a request's turns, and of the blocks in them.
pub(crate) struct TurnKeys {
    pub list: &'static str,
    pub blocks: &'static str,
    pub model_role: &'static str,
    /// Whether a string may stand in the place of the blocks.
    pub takes_bare_text: bool,
    /// Keys whose strings are the ids of tool calls.
    pub call_ids: &'static [&'static str],
    /// Where a turn has the ids that pair calls with their results.
    pub call_id_paths: &'static [Path],
    /// Where a block has a call's arguments, if they are JSON and not a string.
    pub arguments: &'static [Path],
    pub is_reasoning: fn(&Node<'_>) -> bool,
    /// Whether a block is reasoning with no signature, in a format that signs it.
    pub lacks_signature: fn(&Node<'_>) -> bool,
    pub is_result: fn(&Fields<'_>) -> bool,
    /// A block's results that are JSON and not a string.
    pub structured_results: for<'a> fn(&Fields<'a>) -> Vec<Json<'a>>,
    /// Whether the string at this path in this turn is what a tool said.
    pub is_result_text: fn(Json<'_>, &[&[u8]]) -> bool,
}

impl TurnKeys {
    /// A turn with nothing but this text.
    pub(crate) fn of_text<'a>(&self, role: &'a str, text: &'a str) -> Node<'a> {
        let turn = field("role", role);
        if self.takes_bare_text {
            turn.with(self.blocks, text)
        } else {
            turn.with(self.blocks, vec![field("text", text)])
        }
    }
}

/// What is known of its streams without reading them.
pub(crate) struct StreamKeys {
    /// The name of a field that its events with content have, and other formats' do not.
    #[cfg_attr(not(feature = "translate"), expect(dead_code))]
    pub own_key: &'static str,
    /// Finds the first event of a call that the caller is to run. No text can match, since its quotation marks are escaped.
    pub call_start: fn() -> &'static Regex,
    /// Writes what shows that a stream is alive, and that the format's clients skip.
    pub keep_alive: fn(&mut Vec<u8>),
    pub splicer: fn() -> Box<dyn Splicer>,
}

/// Where an answer's usage has each count.
pub(crate) struct UsageKeys {
    /// An input that always includes what was read from the cache.
    pub whole_input: &'static [Path],
    /// An input that includes it only beside `cache_reads_in_input`.
    pub input: &'static [Path],
    pub cache_reads_in_input: &'static [Path],
    pub cache_reads_apart: &'static [Path],
    pub cache_writes: &'static [Path],
    pub output: &'static [Path],
    pub reasoning: &'static [Path],
    pub total: &'static [Path],
    /// Reads what else it has that bears on the price, such as long-lived cache writes, audio and searches.
    pub details: fn(&Fields<'_>) -> Usage,
}

/// Writes a failure as the format's clients expect it.
pub(crate) struct ErrorWriter {
    pub body: for<'a> fn(&ErrorText<'a>) -> Node<'a>,
    /// The words by which clients know that a prompt is too long. Empty if they go by its code.
    pub overflow_opening: &'static str,
    /// A header that goes with the body.
    pub header: fn(&ErrorText<'_>) -> Option<(&'static str, &'static str)>,
    /// The name and the data of the event that fails a stream.
    pub event_name: &'static str,
    pub event: for<'a> fn(&ErrorText<'a>) -> Node<'a>,
    /// Whether the error must follow its event once more, as bare JSON.
    pub repeats_unframed: bool,
}

/// A failure, ready to be written.
pub(crate) struct ErrorText<'a> {
    pub status: StatusCode,
    pub is_overload: bool,
    /// Whether the same request may well succeed.
    pub is_passing: bool,
    pub stream: &'a StreamPosition,
    pub code: &'a str,
    pub message: &'a str,
}

/// How far a stream has come, for a format whose last event must say so.
#[derive(Default)]
pub(crate) struct StreamPosition {
    pub response_id: String,
    pub next_sequence_number: u64,
}
