//! Reads limits and balances from response headers.

use http::HeaderMap;

use super::span::span;
use crate::types::quota::{Allowance, Quota, Resource};
use crate::util::text::header;

const MINUTE: f64 = 60.0;
const DAY: f64 = 86_400.0;
/// No provider states more limits than this.
const MAX_GROUPS: usize = 32;

/// The headers of one limit. `name` is what is left of theirs, such as `tokens` or `req-minute`.
#[derive(Default)]
struct Group<'a> {
    name: &'a str,
    limit: Option<f64>,
    remaining: Option<f64>,
    reset: Option<&'a str>,
    period: Option<f64>,
}

fn groups(headers: &HeaderMap) -> Vec<Group<'_>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for (header, value) in headers {
        let header = header.as_str();
        let parts = match header.strip_prefix("x-ratelimit-") {
            Some(rest) => rest.split_once('-'),
            None => header
                .strip_prefix("anthropic-ratelimit-")
                .and_then(|rest| rest.rsplit_once('-'))
                .map(|(name, field)| (field, name)),
        };
        let Some((field, name)) = parts else {
            continue;
        };
        let Ok(value) = value.to_str() else {
            continue;
        };
        if groups.len() == MAX_GROUPS {
            break;
        }
        let index = groups
            .iter()
            .position(|group| group.name == name)
            .unwrap_or_else(|| {
                groups.push(Group {
                    name,
                    ..Group::default()
                });
                groups.len() - 1
            });
        // Azure sends -1 for "unknown".
        let number = || {
            value
                .trim()
                .parse()
                .ok()
                .filter(|number: &f64| (0.0..1e15).contains(number))
        };
        match field {
            "limit" => groups[index].limit = number(),
            "remaining" => groups[index].remaining = number(),
            "renewalperiod" => groups[index].period = number(),
            "reset" => groups[index].reset = Some(value.trim()),
            _ => {}
        }
    }
    groups
}

/// Whether a limit on requests or tokens is zero.
pub(crate) fn grants_nothing(headers: &HeaderMap) -> bool {
    let is_zero = |group: &Group<'_>| group.resource().is_some() && group.limit == Some(0.0);
    header(headers, "x-ratelimit-limit") == Some("0") || groups(headers).iter().any(is_zero)
}

/// The reset of each limit that has nothing left, as its header gives it.
pub(crate) fn spent_resets(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    groups(headers)
        .into_iter()
        .filter(|group| group.remaining == Some(0.0))
        .filter_map(|group| group.reset)
}

pub(crate) fn read(headers: &HeaderMap) -> Option<Quota> {
    let mut quota = Quota::default();
    for (resource, stated) in groups(headers)
        .iter()
        .filter_map(|group| group.allowance(headers))
    {
        // Of several windows, the one with the least left binds.
        let is_tighter = |known: Allowance| {
            (stated.remaining, stated.per_second) < (known.remaining, known.per_second)
        };
        if quota.get(resource).is_none_or(is_tighter) {
            quota.set(resource, Some(stated));
        }
    }
    // Anthropic's `tokens` headers only restate its input and output limits. Taken as a limit on total
    // tokens, they would make each call reserve its whole output cap.
    if quota.get(Resource::InputTokens).is_some() && quota.get(Resource::OutputTokens).is_some() {
        quota.set(Resource::Tokens, None);
    }
    (quota != Quota::default()).then_some(quota)
}

impl Group<'_> {
    /// `None` unless the whole name is understood, since `input-images` is no limit on tokens.
    fn resource(&self) -> Option<Resource> {
        let (counted, _) = self.split_name();
        match counted {
            "requests" | "req" | "project-requests" => Some(Resource::Requests),
            "tokens" | "project-tokens" => Some(Resource::Tokens),
            "input-tokens" => Some(Resource::InputTokens),
            "output-tokens" => Some(Resource::OutputTokens),
            _ => None,
        }
    }

    fn allowance(&self, headers: &HeaderMap) -> Option<(Resource, Allowance)> {
        let resource = self.resource()?;
        let limit = self.limit.filter(|&limit| limit >= 1.0)?;
        let remaining = self.remaining?.min(limit);
        let window = self
            .period
            .filter(|&period| period > 0.0)
            .or_else(|| self.split_name().1);
        let window = window.unwrap_or_else(|| self.implied_window(limit, remaining, headers));
        Some((
            resource,
            Allowance {
                limit,
                remaining,
                per_second: limit / window,
            },
        ))
    }

    /// What is counted, and the seconds of the window if the name ends in one, as `req-10-second` does.
    fn split_name(&self) -> (&str, Option<f64>) {
        let (rest, unit) = match self.name.rsplit_once('-') {
            Some((rest, "second")) => (rest, 1.0),
            Some((rest, "minute")) => (rest, MINUTE),
            Some((rest, "hour")) => (rest, 3_600.0),
            Some((rest, "day")) => (rest, DAY),
            Some((rest, "month")) => (rest, 30.0 * DAY),
            _ => return (self.name, None),
        };
        let with_count = rest
            .rsplit_once('-')
            .and_then(|(counted, count)| Some((counted, count.parse::<u16>().ok()?)));
        let (counted, count) = with_count.unwrap_or((rest, 1));
        (counted, Some(unit * f64::from(count.max(1))))
    }

    /// The limit's window, worked out from the refill: the reset is the time that the used part takes to come
    /// back. This finds windows longer than a minute, such as Groq's day of requests.
    fn implied_window(&self, limit: f64, remaining: f64, headers: &HeaderMap) -> f64 {
        let Some(text) = self.reset.filter(|_| remaining < limit) else {
            return MINUTE;
        };
        let reset = span(text, headers).unwrap_or_default().as_secs_f64();
        let implied = reset * limit / (limit - remaining);
        // Dates and whole seconds are too coarse to divide, and can mark the end of a fixed window.
        let is_precise = text.ends_with('s');
        match implied {
            _ if is_precise
                && (0.7 * DAY..1.5 * DAY).contains(&implied)
                && (reset > MINUTE || text.contains('.') || text.ends_with("ms")) =>
            {
                DAY
            }
            _ if reset > MINUTE + 2.0 => implied.min(31.0 * DAY),
            _ => MINUTE,
        }
    }
}
