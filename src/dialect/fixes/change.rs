//! The changes that a request can undergo, and how they are made.

use super::ids::Ids;
use super::prefill::{self, GO_ON, PREFILL, Prefill};
use super::{cache, ceilings, ids, invented, openai, reasoning, roles, tools};
use crate::dialect::formats::descriptor::Descriptor;
use crate::dialect::formats::effort::Effort;
use crate::dialect::formats::endpoint::model_in_path;
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::Node;
use crate::dialect::json::view::{Fields, Path};
use crate::dialect::request::outline::{is_set_apart, is_usual};
use crate::dialect::request::scan::{Scan, edit_body, edit_fields};
use crate::types::changes::Changes;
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
    /// The model rejects a field even where it asks for what would happen anyway.
    DropDefault(&'static str),
    /// OpenAI takes no long id of a user, and only four stop sequences.
    OpenAiLimits,
    /// The model takes the second effort, and not the first.
    Effort(Effort, Effort),
    EffortAsLevel,
    EffortAsBudget,
    /// The model takes tools in Chat Completions only if it does not think.
    NoEffortBesideTools,
    Prefill(Prefill),
    UndoPrefill,
    DropCacheMarks,
    /// The server takes no named `tool_choice`.
    OfferOnlyNamedTool,
    /// It lacks an optional tool of this type.
    DropTool(String),
    CallIds(Ids),
    DropCallIds,
    /// One block of reasoning is stale, by its turn and its place there.
    DropStaleBlock(usize, usize),
    DropStaleReasoning,
    DropUnsignedThinking,
    /// No provider knows the items that translation has made up.
    UndoInvented,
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
        !matches!(
            self,
            Self::OutputRoom(_)
                | Self::DropClashing(_)
                | Self::DropTool(_)
                | Self::DropStaleBlock(..)
                | Self::DropStaleReasoning
                | Self::ReplaceSignatures
        )
    }

    /// Whether it takes back the other, so that a request which has had that one would only be refused again.
    pub(crate) fn undoes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::EffortAsLevel, Self::EffortAsBudget)
            | (Self::EffortAsBudget, Self::EffortAsLevel) => true,
            (Self::Rename(_, new), Self::Rename(old, _)) => new == old,
            (Self::Effort(_, new), Self::Effort(old, _)) => new == old,
            _ => false,
        }
    }

    /// The name of the field that it has changed in this body.
    fn field(&self, body: &mut Node<'_>, format: &'static Descriptor) -> String {
        let mut first_present = |paths: &[Path]| {
            let present = paths.iter().find(|path| body.json_at(path).is_some());
            present.map(|path| path.join("."))
        };
        let name = match self {
            Self::OutputCeiling(_) | Self::OutputRoom(_) => {
                return first_present(format.request.output_cap).unwrap_or("max_tokens".into());
            }
            Self::Effort(..)
            | Self::EffortAsLevel
            | Self::EffortAsBudget
            | Self::NoEffortBesideTools => {
                let places = [format.effort.budgets, format.effort.levels].concat();
                return first_present(&places).unwrap_or("reasoning_effort".into());
            }
            Self::Drop(path) | Self::DropValue(path, _) | Self::DropClashing(path) => {
                return path.join(".");
            }
            Self::Rename(key, _) | Self::Refuse(key) | Self::DropDefault(key) => key,
            Self::DropTool(kind) => &**kind,
            Self::HighestTemperature(_) => "temperature",
            Self::OpenAiLimits => "user",
            Self::Prefill(_) | Self::UndoPrefill => PREFILL,
            Self::DropCacheMarks => "cache_control",
            Self::OfferOnlyNamedTool => "tool_choice",
            Self::CallIds(_) | Self::DropCallIds => "tool_call_id",
            Self::SignFirstCalls | Self::ReplaceSignatures => "thought_signature",
            Self::DropStaleBlock(..)
            | Self::DropStaleReasoning
            | Self::DropUnsignedThinking
            | Self::LiftThinkingChunks => "reasoning",
            Self::ReasoningBesideCalls | Self::ReasoningInEveryTurn => "messages.reasoning_content",
            Self::DeveloperAsSystem => "role",
            Self::UndoInvented
            | Self::OneSystemMessage
            | Self::UserApartFromTool
            | Self::ResultsApart => format.turns.list,
        };
        name.to_owned()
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
            Self::OutputCeiling(_)
            | Self::OutputRoom(_)
            | Self::Effort(..)
            | Self::EffortAsLevel
            | Self::EffortAsBudget => Reach::Fields,
            Self::Prefill(_) => {
                turns_if(memchr::memmem::rfind(scan.body(), GO_ON.as_bytes()).is_some())
            }
            Self::UndoPrefill => Reach::Turns,
            Self::OfferOnlyNamedTool => turns_if(fields.get("tool_choice").is_object()),
            Self::NoEffortBesideTools | Self::DropTool(_) => turns_if(fields.has_key("tools")),
            Self::Rename(key, _) | Self::Refuse(key) | Self::DropDefault(key) => if_it_has(&[key]),
            Self::HighestTemperature(_) => if_it_has(&["temperature"]),
            Self::OpenAiLimits => if_it_has(&openai::LIMITED_FIELDS),
            Self::Drop(path) | Self::DropValue(path, _) | Self::DropClashing(path) => match path {
                [first, .., last] if is_set_apart(first) => turns_if(is_unusual || is_usual(last)),
                _ => if_it_has(&path[..1]),
            },
            Self::UndoInvented => turns_if(invented::may_be_in(scan.unusual_part())),
            Self::OneSystemMessage | Self::ReasoningInEveryTurn | Self::DropCacheMarks => {
                Reach::Turns
            }
            Self::CallIds(Ids::Nine)
            | Self::DropCallIds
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
    fn make(&self, body: &mut Node<'_>, format: Format, model: &str) -> Result<bool, ModelError> {
        let keys = format.descriptor();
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
            Self::Drop(path) | Self::DropClashing(path) => body.remove_at(path),
            Self::DropValue(path, ref value) => body.edit_at(path, &mut |holder, key| {
                let is_at_fault = holder.get(key).is_some_and(|own| own.to_text() == *value);
                is_at_fault && holder.remove(key).is_some()
            }),
            Self::Refuse(key) if openai::is_default(body, key) => false,
            Self::Refuse(key) => return Err(ModelError::unsupported(format_args!("`{key}`"))),
            Self::HighestTemperature(highest) => {
                ceilings::lower_number(body, "temperature", highest)
            }
            Self::DropDefault(key) => openai::is_default(body, key) && body.remove(key).is_some(),
            Self::OpenAiLimits => openai::keep_to_limits(body)?,
            Self::Effort(refused, nearest) => {
                keys.effort.replace(
                    body,
                    model,
                    |own| {
                        if own == refused { nearest } else { own }
                    },
                )
            }
            Self::EffortAsLevel => keys.effort.replace(body, model, Effort::as_level),
            Self::EffortAsBudget => keys.effort.replace(body, model, Effort::as_budget),
            Self::NoEffortBesideTools => {
                let must_stop = format == Format::Chat
                    && body.has("tools")
                    && keys.effort.read(body) != Some(Effort::OFF);
                if must_stop {
                    (keys.effort.set)(body, Effort::OFF, model);
                }
                must_stop
            }
            Self::Prefill(style) => style.apply(body),
            Self::UndoPrefill => prefill::undo(body),
            Self::DropCacheMarks => cache::drop_marks(body, keys),
            Self::OfferOnlyNamedTool => tools::offer_only_named(body),
            Self::DropTool(ref kind) => body.retain("tools", |tool| !tool.is("type", kind)),
            Self::CallIds(ids) => ids.replace_in(body, &keys.turns),
            Self::DropCallIds => format == Format::Gemini && ids::remove(body, &keys.turns),
            Self::DropStaleBlock(turn, block) => {
                reasoning::remove(body, format, Some((turn, block)))
            }
            Self::DropStaleReasoning => reasoning::remove(body, format, None),
            Self::DropUnsignedThinking => body.edit_each(keys.turns.list, |turn| {
                reasoning::drop_unsigned(turn, &keys.turns)
            }),
            Self::UndoInvented => invented::undo(body),
            Self::LiftThinkingChunks => {
                format == Format::Chat && body.edit_each("messages", reasoning::lift_chunks)
            }
            Self::SignFirstCalls => reasoning::sign_first_calls(body),
            Self::ReplaceSignatures => reasoning::replace_thought_signatures(body),
            Self::ReasoningBesideCalls => body.edit_each("messages", |message| {
                (message.has("tool_calls") || message.has("reasoning"))
                    && reasoning::add_content(message)
            }),
            Self::ReasoningInEveryTurn => body.edit_each("messages", |message| {
                message.is("role", "assistant") && reasoning::add_content(message)
            }),
            Self::DeveloperAsSystem => body.edit_each(keys.turns.list, roles::developer_as_system),
            Self::OneSystemMessage => roles::join_system_messages(body),
            Self::UserApartFromTool => roles::set_user_apart(body),
            Self::ResultsApart => roles::set_results_apart(body, keys),
        })
    }
}

/// Makes these changes in order, and says whether the request has changed. If not, it keeps its bytes.
pub(crate) fn apply(
    request: &mut HttpRequest,
    format: Format,
    changes: &[Change],
) -> Result<bool, ModelError> {
    let has_prefill = Changes::has(request, PREFILL);
    let has_beta = request.uri().path().starts_with("/beta/");
    let applies = |change: &&Change| match change {
        Change::UndoPrefill => has_prefill,
        Change::Prefill(Prefill::BetaPrefix) => has_beta,
        _ => true,
    };
    let changes = changes.iter().filter(applies);
    let scan = Scan::of(request);
    let fields = scan.unusual_fields();
    let reach = changes
        .clone()
        .map(|change| change.reach(scan, &fields))
        .max();
    if matches!(reach, None | Some(Reach::Nothing)) {
        return Ok(false);
    }
    let path = request.uri().path();
    let model = model_in_path(path)
        .map_or("", |span| &path[span])
        .to_owned();
    let mut changed = Vec::new();
    let mut outcome = Ok(());
    let make_all = |body: &mut Node<'_>| {
        outcome = changes.clone().try_for_each(|change| {
            if change.make(body, format, &model)? {
                changed.push(change.field(body, format.descriptor()));
            }
            Ok::<(), ModelError>(())
        });
        outcome.is_ok() && !changed.is_empty()
    };
    let is_changed = match reach {
        Some(Reach::Turns) => edit_body(request, make_all),
        _ => edit_fields(request, make_all),
    };
    outcome?;
    for field in changed {
        if field == PREFILL && has_prefill {
            Changes::forget(request, PREFILL);
        } else {
            Changes::note(request, &field);
        }
    }
    Ok(is_changed)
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
