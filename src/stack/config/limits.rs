//! Reads one entry under `[limits]`.

use super::file::{Count, Limit, Positive};
use crate::layers::limit::limits::Limits;
use crate::types::bucket::Rate;

const MINUTE: f64 = 60.0;
const DAY: f64 = 86_400.0;
/// Beside the minute and the day.
const MAX_OTHER_WINDOWS: usize = 2;

/// Requests, tokens, input tokens and output tokens.
type Amounts = [Option<Positive>; 4];

pub(super) fn read(entry: &Limit) -> Result<Limits, &'static str> {
    let per_minute = [
        entry.requests_per_minute,
        entry.tokens_per_minute,
        entry.input_tokens_per_minute,
        entry.output_tokens_per_minute,
    ];
    let [requests, tokens @ ..] = per_minute;
    let has_no_tokens = tokens.iter().all(Option::is_none);
    if entry.request_burst.is_some() && requests.is_none()
        || entry.token_burst.is_some() && has_no_tokens
    {
        return Err("a burst needs a rate per minute");
    }
    if entry.windows.len() > MAX_OTHER_WINDOWS {
        return Err("there can be two `windows` at most, beside the minute and the day");
    }

    let bursts = [
        entry.request_burst,
        entry.token_burst,
        entry.token_burst,
        entry.token_burst,
    ];
    let mut limits = add(Limits::default(), per_minute, MINUTE, bursts);
    limits = add(
        limits,
        [entry.requests_per_day, entry.tokens_per_day, None, None],
        DAY,
        [None; 4],
    );
    for window in &entry.windows {
        let amounts = [
            window.requests,
            window.tokens,
            window.input_tokens,
            window.output_tokens,
        ];
        if window.every.0.is_zero() || amounts.iter().all(Option::is_none) {
            return Err(
                "a window needs a length above zero, and `requests` or some kind of tokens",
            );
        }
        limits = add(limits, amounts, window.every.0.as_secs_f64(), [None; 4]);
    }
    Ok(entry
        .concurrency
        .map_or(limits, |Count(calls)| limits.concurrency(calls)))
}

fn add(mut limits: Limits, amounts: Amounts, seconds: f64, bursts: [Option<Count>; 4]) -> Limits {
    let setters = [
        Limits::requests,
        Limits::tokens,
        Limits::input_tokens,
        Limits::output_tokens,
    ];
    for ((amount, burst), set) in amounts.into_iter().zip(bursts).zip(setters) {
        if let Some(Positive(amount)) = amount {
            let burst = burst.map_or(amount.max(1.0), |Count(burst)| burst.into());
            let mut rate = Rate::over(amount, seconds);
            rate.burst = burst;
            limits = set(limits, rate);
        }
    }
    limits
}
