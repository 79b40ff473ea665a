//! What a failure says beyond its kind.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a failure states about itself, beyond its kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Facts {
    /// How long to wait before trying again.
    pub retry_after: Option<Duration>,
    /// The context window or token allowance that was exceeded.
    pub token_limit: Option<u64>,
    /// The tokens that the provider counted in the request.
    pub tokens_requested: Option<u64>,
    /// The provider's id for the request, to quote to its support.
    pub request_id: Option<String>,
    /// The provider said that trying again will not help (`x-should-retry: false`).
    pub do_not_retry: bool,
    /// The request [acts](crate::ModelRequest::acting) and may have run, so it was not sent again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_have_run: bool,
}

/// When a target that failed or refused a call is worth trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Resume {
    /// Waiting does not help this request.
    Never,
    /// After this wait, which is zero if none is known.
    After(Duration),
    /// At once, to wait about this long in a queue that keeps the call's place.
    InQueue(Duration),
    /// Once a probe has succeeded. The next is due after this wait, or is under way if there is none.
    AfterProbe(Option<Duration>),
    /// After this wait and the call's own backoff. It got a 429 that other calls did not, so no queue holds it.
    AfterBackoff(Duration),
    /// At once, whatever the kind, since a layer will leave out what the target refused.
    Mended,
    /// Soon, and at the same target, since it is this process that has run short of something.
    WhenFree,
}

impl Resume {
    /// The least time until the target can answer, if that is known.
    pub fn wait(self) -> Option<Duration> {
        match self {
            Self::Never | Self::WhenFree => None,
            Self::Mended => Some(Duration::ZERO),
            Self::After(wait) | Self::InQueue(wait) | Self::AfterBackoff(wait) => Some(wait),
            Self::AfterProbe(wait) => wait,
        }
    }
}

/// How far a failed request got, which decides what it cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// A layer refused it, so it was never sent and says nothing of its target.
    Refused,
    /// No connection could be made, so the provider never saw it.
    Undelivered,
    /// The connection broke at once, as one does that has died in the pool. That says nothing of the target.
    StaleConnection,
    /// The provider turned it away before any content, which it does not bill.
    Rejected,
    /// The provider may have begun to answer, and may bill for that.
    Started,
    /// The provider answered in full, and its filter stopped the answer.
    Filtered,
}
