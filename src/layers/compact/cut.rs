//! Decides what goes from a conversation that is too long.
//!
//! First, any tool result that would alone fill half of the room is shortened. Then the oldest turns go. If what must
//! stay is still too long, its tool results are shortened further. Sizes are our own estimates, scaled by the counts
//! in the provider's error, so one round is usually enough.

use serde_json::value::RawValue;

use super::shorten::shorten_results;
use crate::dialect::request::estimate::input_tokens;
use crate::dialect::request::scan::Scan;
use crate::dialect::request::turns::{Role, Turn, Turns, without_tool_results};
use crate::types::facts::Facts;
use crate::types::payload::HttpRequest;
use crate::types::usage::BYTES_PER_TOKEN;

/// The share of the window to fill, which leaves room for the answer and for uneven token sizes.
const FILL: f64 = 0.75;
/// A tool result keeps at least this many bytes.
const SHORTEST_RESULT: usize = 200;

pub(super) struct Cut {
    pub kept: Turns,
    pub dropped: Vec<Turn>,
    size_before: usize,
}

fn tokens(turn: &RawValue) -> usize {
    input_tokens(turn.get().as_bytes()) as usize
}

fn total(turns: &[Turn]) -> usize {
    turns.iter().map(|turn| tokens(turn)).sum()
}

/// The size, by our estimate, at which the whole request should fit.
pub(super) fn fitting_size(request: &HttpRequest, overflow: &Facts) -> usize {
    let estimate = Scan::peek(request).estimate();
    let share = match (overflow.token_limit, overflow.tokens_requested) {
        (Some(limit), Some(requested)) if requested > limit => {
            let for_answer = f64::from(estimate.output_cap.unwrap_or(0)).min(limit as f64 / 2.0);
            (FILL * limit as f64).min(limit as f64 - for_answer) / requested as f64
        }
        _ => 0.5,
    };
    (f64::from(estimate.input) * share) as usize
}

impl Cut {
    /// `size` is for the whole request.
    pub(super) fn to_size(request: &HttpRequest, size: usize) -> Option<Self> {
        let mut turns = Turns::of(request)?;
        let size_before = total(&turns.list);
        let beside_turns = (input_tokens(request.body()) as usize).saturating_sub(size_before);
        let room = size.saturating_sub(beside_turns);

        let mut longest_result = (room * BYTES_PER_TOKEN / 2).max(SHORTEST_RESULT);
        shorten_results(&mut turns.list, longest_result);
        let dropped = drop_oldest(&mut turns, room);
        while total(&turns.list) > room && longest_result > SHORTEST_RESULT {
            longest_result = (longest_result * 2 / 3).max(SHORTEST_RESULT);
            shorten_results(&mut turns.list, longest_result);
        }
        Some(Self {
            kept: turns,
            dropped,
            size_before,
        })
    }

    pub(super) fn has_changed(&self) -> bool {
        total(&self.kept.list) < self.size_before
    }
}

/// Drops turns until the rest fit, or until no more may go. Returns them.
fn drop_oldest(turns: &mut Turns, room: usize) -> Vec<Turn> {
    let roles = turns.roles();
    let last = |wanted: Role| roles.iter().rposition(|&role| role == wanted);
    // Results before this answer calls that the provider has stored.
    let first_spoken = roles
        .iter()
        .position(|role| !matches!(role, Role::System | Role::Observation))
        .unwrap_or(roles.len());
    let request = last(Role::User).unwrap_or(first_spoken);
    let attachment = last(Role::Attachment).filter(|&index| index > request);
    let last_step = last(Role::Assistant).unwrap_or(0).max(request);

    let mut excess = total(&turns.list).saturating_sub(room);
    let mut is_done = false;
    let mut dropped = Vec::new();
    for (index, turn) in std::mem::take(&mut turns.list).into_iter().enumerate() {
        let role = roles[index];
        // Earlier exchanges are cut whole, so that what is left begins with the user. The last exchange is
        // cut one step of its tool loop at a time.
        let boundary = if index <= request {
            Role::User
        } else {
            Role::Assistant
        };
        is_done |= index == last_step || excess == 0 && (role == boundary || dropped.is_empty());
        let must_stay = role == Role::System
            || index < first_spoken
            || index == request && role != Role::Assistant
            || Some(index) == attachment;
        if is_done || must_stay {
            turns.list.push(turn);
            continue;
        }
        // What the user has said since may take back what the request asks for.
        let is_interjection = role == Role::Interjection && index > request;
        let remainder =
            is_interjection.then(|| without_tool_results(&turn).unwrap_or_else(|| turn.clone()));
        let saved = tokens(&turn).saturating_sub(remainder.as_deref().map_or(0, tokens));
        excess = excess.saturating_sub(saved);
        turns.list.extend(remainder);
        dropped.push(turn);
    }
    dropped
}
