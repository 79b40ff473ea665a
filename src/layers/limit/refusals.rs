//! The errors with which a limiter turns a call away.

use std::time::Duration;

use crate::call::alternatives::{MAX_QUEUE_WAIT, MAX_STATED_WAIT};
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::types::usage::Estimate;
use crate::util::time::rounded;

pub(super) fn paused(left: Duration, kind: Kind) -> ModelError {
    ModelError::refusal(kind, "target_paused", "the target is paused")
        .with_resume(Resume::InQueue(left))
        .postponed(left <= MAX_STATED_WAIT)
}

/// Hands a call back to Retry, which knows how long an outage is worth waiting out.
pub(super) fn still_overloaded(cause: &ModelError) -> ModelError {
    ModelError::refusal(cause.kind(), "target_paused", "the target is paused")
        .because(Some(cause))
        .with_resume(Resume::AfterProbe(Some(Duration::ZERO)))
        .postponed(true)
}

pub(super) fn wait_too_long(expected: Duration) -> ModelError {
    let message = format!("the limit leaves no room for about {}", rounded(expected));
    ModelError::refusal(Kind::RateLimited, "queue_wait_too_long", message)
        .with_resume(Resume::InQueue(expected))
        .postponed(true)
}

/// `pause` is the wait until the next probe and its cause, if the provider is shut.
pub(super) fn stalled(wait: Duration, cause: &ModelError) -> ModelError {
    let message = format!(
        "the target has accepted no call for {}",
        rounded(MAX_QUEUE_WAIT)
    );
    ModelError::refusal(Kind::RateLimited, "queue_wait_too_long", message)
        .because(Some(cause))
        .with_resume(Resume::InQueue(wait))
}

pub(super) fn queue_full(depth: usize, expected: Duration) -> ModelError {
    let message = format!("{depth} calls are already waiting for this target");
    ModelError::refusal(Kind::RateLimited, "queue_full", message).with_retry_after(expected)
}

pub(super) fn never_fits(estimate: Estimate, limit: f64) -> ModelError {
    let message = format!(
        "a request of about {} tokens can never pass a limit of {limit}",
        estimate.input
    );
    ModelError::refusal(Kind::RequestTooLarge, "exceeds_limit", message)
}
