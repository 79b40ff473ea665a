//! Where a call's time went.

use std::time::Duration;

use serde::Serialize;

use super::target::Target;

/// Where a call's time went, from [`ModelResponse::timing`](crate::ModelResponse::timing).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// How long it waited for a rate limit or a budget. The pause before a retry shows between its attempts.
    pub queued: Duration,
    /// From its start until the caller had a whole answer, or a stream's first content.
    pub first_token: Duration,
    /// The requests that were sent for it, in order, the one that was answered included.
    pub attempts: Vec<AttemptTime>,
}

/// One request in a [`Timing`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AttemptTime {
    /// Who was asked.
    pub target: Target,
    /// How long after the call's start it left.
    pub sent_after: Duration,
    /// From then until it ended. `None` for a stream that still runs.
    pub took: Option<Duration>,
}
