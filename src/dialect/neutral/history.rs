//! Puts a conversation's turns into the shape that the strictest format demands.
//!
//! Callers' histories have flaws that their own vendor forgave, and a flaw stays for every later turn. So:
//!
//! - nothing is blank, and the user and the assistant take turns;
//! - each call has an id of its own that every vendor takes, and a JSON object for its arguments;
//! - each call's result comes first in the next turn, in the order of the calls. A result that is missing is
//!   said to be so, and one that answers no call becomes text.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::conversation::{Conversation, FunctionCall, Part, Role, Text, ToolResult, Turn};
use super::reading::{Result, cannot_carry};
use super::rules::{LastTurn, Rules};
use super::tools::{is_portable_id, short_hash};
use crate::dialect::fixes::roles::FILLER;
use crate::dialect::json::structure::nests_too_deep;
use crate::dialect::json::surrogates::without_halves;
use crate::dialect::json::tree::field;
use crate::dialect::json::view::Json;

const NO_RESULT: &str = "The call has no result.";

pub(crate) fn tidy(conversation: &mut Conversation<'_>, from: &Rules, to: &Rules) -> Result<()> {
    let mut turns = std::mem::take(&mut conversation.turns);
    if from.splits_turns {
        turns = merged(turns);
    }
    let asks_for_new_turn = turns
        .last()
        .is_some_and(|last| last.role != Role::Assistant && !last.parts.is_empty());
    for turn in &mut turns {
        if turn.role == Role::Assistant {
            join_pieces(&mut turn.parts);
        }
        lift_cache_points(&mut turn.parts);
        if turn.parts.iter().any(|part| is_lost_reasoning(part, to)) {
            conversation.note("reasoning");
        }
        turn.parts.retain_mut(|part| is_worth_sending(part, to));
        check_parts(turn)?;
    }
    if to.has_one_system_prompt {
        turns.sort_by_key(|turn| turn.role != Role::System);
    }
    let mut turns = merged(turns);
    let last = turns.last().map(|turn| turn.role);
    if asks_for_new_turn && matches!(last, None | Some(Role::Assistant)) {
        // The last turn was blank, or has joined the system prompt.
        turns.push(filler());
    }
    check_last_turn(&turns, from, to)?;
    let mut turns = Pairing::of(turns, conversation);

    let first = turns.iter().position(|turn| turn.role != Role::System);
    let begins_with_user = first.is_some_and(|first| turns[first].role == Role::User);
    if to.has_one_system_prompt && !begins_with_user && !turns.is_empty() {
        turns.insert(first.unwrap_or(turns.len()), filler());
    }
    conversation.turns = turns;
    Ok(())
}

fn filler() -> Turn<'static> {
    Turn {
        role: Role::User,
        parts: vec![Part::Text(FILLER.into())],
    }
}

/// A model's text is cut at its citations or as it streamed, even inside a word, so nothing goes between the pieces.
fn join_pieces(parts: &mut Vec<Part<'_>>) {
    parts.dedup_by(|next, earlier| match (earlier, next) {
        (Part::Text(earlier), Part::Text(next)) => {
            if !next.is_empty() {
                earlier.to_mut().push_str(next);
            }
            true
        }
        _ => false,
    });
}

/// A mark inside a result goes after it, where every format can have one.
fn lift_cache_points(parts: &mut Vec<Part<'_>>) {
    for mut part in std::mem::take(parts) {
        let mark = match &mut part {
            Part::Result(result) => result
                .content
                .extract_if(.., |inner| matches!(inner, Part::CachePoint(_)))
                .last(),
            _ => None,
        };
        parts.push(part);
        parts.extend(mark);
    }
}

fn is_lost_reasoning(part: &Part<'_>, to: &Rules) -> bool {
    match part {
        Part::Reasoning(_) => !to.takes_unsigned_reasoning,
        other => matches!(other, Part::SealedReasoning),
    }
}

fn is_worth_sending(part: &mut Part<'_>, to: &Rules) -> bool {
    match part {
        Part::Text(text) => !text.trim().is_empty(),
        Part::Reasoning(text) => to.takes_unsigned_reasoning && !text.is_empty(),
        Part::SealedReasoning | Part::ProviderTool(_) => false,
        Part::Result(result) => {
            result.content.retain_mut(|part| is_worth_sending(part, to));
            true
        }
        Part::Media(_) | Part::Call(_) | Part::CachePoint(_) => true,
    }
}

fn check_parts(turn: &Turn<'_>) -> Result<()> {
    let is_in_place = |part: &Part<'_>| match part {
        Part::Text(_) | Part::CachePoint(_) => true,
        Part::Media(_) | Part::Result(_) => turn.role == Role::User,
        _ => turn.role == Role::Assistant,
    };
    if turn.parts.iter().all(is_in_place) {
        Ok(())
    } else {
        Err(cannot_carry(
            "media or a tool's part in a turn of the wrong role",
        ))
    }
}

/// Joins neighbours of one role, and drops turns in which nothing is said.
fn merged(turns: Vec<Turn<'_>>) -> Vec<Turn<'_>> {
    let says_something = |turn: &Turn<'_>| {
        turn.parts
            .iter()
            .any(|part| !matches!(part, Part::CachePoint(_) | Part::Reasoning(_)))
    };
    let mut merged: Vec<Turn<'_>> = Vec::new();
    for turn in turns.into_iter().filter(|turn| !turn.parts.is_empty()) {
        if merged
            .last()
            .is_some_and(|last| last.role != turn.role && !says_something(last))
        {
            merged.pop();
        }
        match merged.last_mut() {
            Some(last) if last.role == turn.role => last.parts.extend(turn.parts),
            _ => merged.push(turn),
        }
    }
    merged.pop_if(|last| !says_something(last));
    merged
}

/// Anthropic and Bedrock go on writing a last turn of the assistant's, and OpenAI starts a new one.
fn check_last_turn(turns: &[Turn<'_>], from: &Rules, to: &Rules) -> Result<()> {
    let last = turns.iter().rfind(|turn| turn.role != Role::System);
    let Some(last) = last.filter(|turn| turn.role == Role::Assistant) else {
        return Ok(());
    };
    let ends_in_calls = last.parts.iter().any(|part| matches!(part, Part::Call(_)));
    let meaning = from.last_assistant_turn;
    let means_the_same = meaning == to.last_assistant_turn && meaning != LastTurn::Unknown;
    if means_the_same && !ends_in_calls {
        Ok(())
    } else {
        Err(cannot_carry(
            "a last turn from the assistant, such as a prefill",
        ))
    }
}

/// Gives each call a place for its result, and moves each result to its place.
#[derive(Default)]
struct Pairing<'a> {
    turns: Vec<Turn<'a>>,
    ids: HashSet<Text<'a>>,
    /// The places that are still empty, as a turn and a part, by the call's own id and by its tool's name.
    by_id: HashMap<Text<'a>, VecDeque<Place>>,
    by_name: HashMap<Text<'a>, VecDeque<Place>>,
    filled: HashSet<Place>,
    has_replaced_id: bool,
    has_stray_result: bool,
}

type Place = (usize, usize);

impl<'a> Pairing<'a> {
    fn of(turns: Vec<Turn<'a>>, conversation: &mut Conversation<'a>) -> Vec<Turn<'a>> {
        let mut pairing = Self::default();
        for turn in turns {
            match turn.role {
                Role::System => pairing.turns.push(turn),
                Role::Assistant => pairing.add_assistants(turn),
                Role::User => turn
                    .parts
                    .into_iter()
                    .for_each(|part| pairing.add_users(part)),
            }
        }
        if pairing.has_replaced_id {
            conversation.note("tool_call_id");
        }
        if pairing.has_stray_result || pairing.filled.len() < pairing.ids.len() {
            conversation.note("tool_results");
        }
        // A turn whose results have all moved leaves two of the assistant's side by side.
        merged(pairing.turns)
    }

    fn add_assistants(&mut self, mut turn: Turn<'a>) {
        let next_turn = self.turns.len() + 1;
        let mut results = Vec::new();
        // A result with no id can only answer the latest calls.
        self.by_name = HashMap::default();
        for part in &mut turn.parts {
            let Part::Call(call) = part else { continue };
            let place = (next_turn, results.len());
            let places = self.by_id.entry(call.id.clone()).or_default();
            // Some servers use the same ids in every turn, and a result then belongs to the latest.
            if places.front().is_some_and(|&(turn, _)| turn != next_turn) {
                places.clear();
            }
            places.push_back(place);
            self.by_name
                .entry(call.name.clone())
                .or_default()
                .push_back(place);
            self.mend(call);
            results.push(Part::Result(ToolResult {
                call_id: call.id.clone(),
                name: call.name.clone(),
                content: vec![Part::Text(NO_RESULT.into())],
                is_error: true,
            }));
        }
        self.turns.push(turn);
        if !results.is_empty() {
            self.turns.push(Turn {
                role: Role::User,
                parts: results,
            });
        }
    }

    fn mend(&mut self, call: &mut FunctionCall<'a>) {
        if !is_portable_id(&call.id) || self.ids.contains(&call.id) {
            self.has_replaced_id |= !call.id.is_empty();
            // It depends only on what came before, so that it is the same on every turn and the cache stays warm.
            call.id = format!(
                "call_{}",
                short_hash(&format!("{} {}", self.ids.len(), call.id))
            )
            .into();
        }
        self.ids.insert(call.id.clone());
        call.arguments = as_object(std::mem::take(&mut call.arguments));
    }

    fn add_users(&mut self, part: Part<'a>) {
        let Part::Result(result) = part else {
            return self.push_users(part);
        };
        let Some((turn, index)) = self.take_place(&result) else {
            self.has_stray_result = true;
            let label = if result.is_error {
                "A tool call failed:"
            } else {
                "A tool call returned:"
            };
            self.push_users(Part::Text(label.into()));
            return result
                .content
                .into_iter()
                .for_each(|part| self.push_users(part));
        };
        if let Part::Result(place) = &mut self.turns[turn].parts[index] {
            place.content = result.content;
            place.is_error = result.is_error;
        }
    }

    fn take_place(&mut self, result: &ToolResult<'a>) -> Option<Place> {
        let by_id = self
            .by_id
            .get_mut(&result.call_id)
            .filter(|_| !result.call_id.is_empty() || result.name.is_empty());
        let mut first_empty = |places: &mut VecDeque<Place>| {
            std::iter::from_fn(|| places.pop_front()).find(|&place| self.filled.insert(place))
        };
        by_id
            .and_then(&mut first_empty)
            .or_else(|| first_empty(self.by_name.get_mut(&result.name)?))
    }

    fn push_users(&mut self, part: Part<'a>) {
        match self.turns.last_mut() {
            Some(last) if last.role == Role::User => last.parts.push(part),
            _ => self.turns.push(Turn {
                role: Role::User,
                parts: vec![part],
            }),
        }
    }
}

/// Arguments that are no JSON object are kept as text inside one.
fn as_object(arguments: Text<'_>) -> Text<'_> {
    if matches!(arguments.trim(), "" | "null") {
        return "{}".into();
    }
    let is_object =
        Json::parse(&arguments).is_ok_and(Json::is_object) && !nests_too_deep(arguments.as_bytes());
    if !is_object {
        return field("arguments", arguments).to_text().into();
    }
    match without_halves(&arguments) {
        Text::Owned(mended) => mended.into(),
        Text::Borrowed(_) => arguments,
    }
}

/// Turns calls and results into text, for a format that takes them only beside tools that may be called.
pub(crate) fn calls_to_text(conversation: &mut Conversation<'_>) {
    if conversation
        .parts()
        .any(|part| matches!(part, Part::Call(_)))
    {
        conversation.note("tool_calls");
    }
    for turn in &mut conversation.turns {
        for part in std::mem::take(&mut turn.parts) {
            match part {
                Part::Call(call) => turn.parts.push(Part::Text(
                    format!("I called {} with {}", call.name, call.arguments).into(),
                )),
                Part::Result(result) => {
                    let outcome = if result.is_error {
                        "failed"
                    } else {
                        "returned"
                    };
                    turn.parts
                        .push(Part::Text(format!("{} {outcome}:", result.name).into()));
                    turn.parts.extend(result.content);
                }
                other => turn.parts.push(other),
            }
        }
    }
}
