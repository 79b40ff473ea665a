//! The changes that a request can undergo, and how they are made.

use super::ids::Ids;
use super::{ceilings, openai, reasoning, roles};
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::Node;
use crate::dialect::json::view::{Fields, Path};
use crate::dialect::request::outline::{is_set_apart, is_usual};
use crate::dialect::request::scan::{Scan, edit_body, edit_fields};
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// One change to a request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    /// The model never writes more than this.
    OutputCeiling(u32),
    /// Only this much fits in the window beside this conversation.
    OutputRoom(u32),
    /// The model takes what the first key holds only under the second.
    Rename(&'static str, &'static str),
    /// The model rejects a hint.
    Drop(Path),
    /// It rejects the hint only with this value.
    DropValue(Path, String),
    /// The hint clashes with something else in this request.
    DropClashing(Path),
    /// A field changes the answer, and the model rejects or ignores it. A request that has it must go elsewhere.
    Refuse(&'static str),
    HighestTemperature(f64),
    /// OpenAI takes no `n: 1`, no long id of a user, and only four stop sequences.
    OpenAiLimits,
    CallIds(Ids),
    /// One block of reasoning is stale, by its turn and its place there.
    DropStaleBlock(usize, usize),
    DropStaleReasoning,
    DropUnsignedThinking,
    /// Responses has never heard of the reasoning that we have translated from another vendor.
    DropForeignReasoning,
    /// Mistral's chunks of thinking go to where other vendors have reasoning.
    LiftThinkingChunks,
    /// Gemini wants a signature on a turn's first call. One that it refuses is replaced wherever it is.
    SignFirstCalls,
    ReplaceSignatures,
    /// DeepSeek wants `reasoning_content` beside calls, and some of its models in every turn of their own.
    ReasoningBesideCalls,
    ReasoningInEveryTurn,
    DeveloperAsSystem,
    /// The model takes a system message only as the first.
    OneSystemMessage,
    /// The model takes no message of the user's straight after a tool's.
    UserApartFromTool,
    /// The model takes tools' results only in a turn of their own.
    ResultsApart,
}

/// What a change may alter in one request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Nothing,
    Fields,
    Turns,
}

impl Change {
    /// Whether it holds for every request to the model, and not for one conversation alone.
    pub(crate) fn is_true_of_model(&self) -> bool {
        matches!(
            self,
            Self::OutputCeiling(_)
                | Self::Rename(..)
                | Self::Drop(_)
                | Self::DropValue(..)
                | Self::DeveloperAsSystem
                | Self::OneSystemMessage
                | Self::ResultsApart
        )
    }

    /// Most requests need no change, and this tells so without reading their turns again.
    fn reach(&self, scan: &Scan, fields: &Fields<'_>) -> Reach {
        let if_it_has = |keys: &[&str]| match keys.iter().any(|key| fields.has_key(key)) {
            true => Reach::Fields,
            false => Reach::Nothing,
        };
        let turns_if = |may_need: bool| {
            if may_need {
                Reach::Turns
            } else {
                Reach::Nothing
            }
        };
        let is_unusual = scan.plain.is_none();
        let may_have_calls = scan.plain.as_ref().is_none_or(|plain| plain.has_calls);
        match self {
            Self::OutputCeiling(_) | Self::OutputRoom(_) => Reach::Fields,
            Self::Rename(key, _) | Self::Refuse(key) => if_it_has(&[key]),
            Self::HighestTemperature(_) => if_it_has(&["temperature"]),
            Self::OpenAiLimits => if_it_has(&openai::LIMITED_FIELDS),
            Self::Drop(path) | Self::DropValue(path, _) | Self::DropClashing(path) => match path {
                [first, .., last] if is_set_apart(first) => turns_if(is_unusual || is_usual(last)),
                _ => if_it_has(&path[..1]),
            },
            Self::DropForeignReasoning => turns_if(reasoning::may_be_foreign(scan.unusual_part())),
            Self::OneSystemMessage | Self::ReasoningInEveryTurn => Reach::Turns,
            Self::CallIds(Ids::Nine)
            | Self::SignFirstCalls
            | Self::ReplaceSignatures
            | Self::ReasoningBesideCalls
            | Self::UserApartFromTool
            | Self::ResultsApart => turns_if(may_have_calls),
            Self::CallIds(_)
            | Self::DropStaleBlock(..)
            | Self::DropStaleReasoning
            | Self::DropUnsignedThinking
            | Self::LiftThinkingChunks
            | Self::DeveloperAsSystem => turns_if(is_unusual),
        }
    }

    /// Says whether it changed anything.
    fn make(&self, body: &mut Node<'_>, format: Format) -> Result<bool, ModelError> {
        Ok(match *self {
            Self::OutputCeiling(tokens) | Self::OutputRoom(tokens) => ceilings::lower(body, tokens),
            Self::Rename(from, to) => rename(body, from, to),
            // Without it, Responses would keep the conversation.
            Self::Drop(["store"])
            | Self::DropValue(["store"], _)
            | Self::DropClashing(["store"])
                if format == Format::Responses =>
            {
                false
            }
            Self::Drop(path) | Self::DropClashing(path) => {
                body.edit_at(path, &mut |holder, key| holder.remove(key).is_some())
            }
            Self::DropValue(path, ref value) => body.edit_at(path, &mut |holder, key| {
                let is_at_fault = holder.get(key).is_some_and(|own| own.to_text() == *value);
                is_at_fault && holder.remove(key).is_some()
            }),
            Self::Refuse(key) if openai::is_default(body, key) => false,
            Self::Refuse(key) => return Err(ModelError::unsupported(format_args!("`{key}`"))),
            Self::HighestTemperature(highest) => {
                ceilings::lower_number(body, "temperature", highest)
            }
            Self::OpenAiLimits => openai::keep_to_limits(body)?,
            Self::CallIds(ids) => body.edit_each("messages", |message| ids.replace_in(message)),
            Self::DropStaleBlock(turn, block) => {
                reasoning::remove(body, format, Some((turn, block)))
            }
            Self::DropStaleReasoning => reasoning::remove(body, format, None),
            Self::DropUnsignedThinking => body.edit_each("messages", reasoning::drop_unsigned),
            Self::DropForeignReasoning => reasoning::drop_foreign(body),
            Self::LiftThinkingChunks => body.edit_each("messages", reasoning::lift_chunks),
            Self::SignFirstCalls => body.edit_each("messages", reasoning::sign_first_call),
            Self::ReplaceSignatures => reasoning::replace_thought_signatures(body),
            Self::ReasoningBesideCalls => body.edit_each("messages", |message| {
                (message.has("tool_calls") || message.has("reasoning"))
                    && reasoning::add_content(message)
            }),
            Self::ReasoningInEveryTurn => body.edit_each("messages", |message| {
                message.is("role", "assistant") && reasoning::add_content(message)
            }),
            Self::DeveloperAsSystem => body.edit_each("messages", roles::developer_as_system),
            Self::OneSystemMessage => roles::join_system_messages(body),
            Self::UserApartFromTool => roles::set_user_apart(body),
            Self::ResultsApart => roles::set_results_apart(body, format.descriptor()),
        })
    }
}

/// Makes these changes in order, and says whether the request has changed. If not, it keeps its bytes.
pub(crate) fn apply(
    request: &mut HttpRequest,
    format: Format,
    changes: &[Change],
) -> Result<bool, ModelError> {
    let scan = Scan::of(request);
    let fields = scan.unusual_fields();
    let reach = changes
        .iter()
        .map(|change| change.reach(scan, &fields))
        .max();
    let mut outcome = Ok(false);
    let make_all = |body: &mut Node<'_>| {
        outcome = changes.iter().try_fold(false, |changed, change| {
            Ok(change.make(body, format)? | changed)
        });
        matches!(outcome, Ok(true))
    };
    match reach {
        None | Some(Reach::Nothing) => false,
        Some(Reach::Fields) => edit_fields(request, make_all),
        Some(Reach::Turns) => edit_body(request, make_all),
    };
    outcome
}

fn rename(body: &mut Node<'_>, from: &str, to: &'static str) -> bool {
    let Some(value) = body.remove(from) else {
        return false;
    };
    if !body.has(to) {
        body.set(to, value);
    }
    true
}
