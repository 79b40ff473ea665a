use std::time::Duration;

use super::ending::Ending;
use super::telemetry::Description;
use crate::types::attempt::Attempt;
use crate::types::error::ModelError;
use crate::types::target::Target;
use crate::types::usage::Usage;
use crate::util::time::rounded;

/// A wait in a queue that is worth a line in the log.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(1);

/// Hears what the layers decide, as they decide it. Install one with
/// [`ObserveLayer`](crate::observe::ObserveLayer). It runs inside the call, so keep it quick.
/// If it panics, it misses that event and the call goes on.
pub trait Observer: Send + Sync + 'static {
    /// Called once for each event.
    fn observe(&self, event: &Event<'_>);
}

impl<F: Fn(&Event<'_>) + Send + Sync + 'static> Observer for F {
    fn observe(&self, event: &Event<'_>) {
        self(event);
    }
}

/// The state of a circuit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CircuitState {
    /// Calls pass.
    #[default]
    Closed,
    /// One probe at a time passes.
    HalfOpen,
    /// Calls are refused.
    Open,
}

/// Something that happened during a call.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A target began to answer: a stream's first content came, or a whole response.
    FirstToken {
        /// Who answers.
        target: &'a Target,
        /// Time since the attempt was sent.
        after: Duration,
    },
    /// An attempt's answer is complete.
    Succeeded {
        /// Who answered.
        target: &'a Target,
        /// Time since the attempt was sent.
        after: Duration,
        /// The usage that it reported.
        usage: Option<Usage>,
    },
    /// An attempt failed, or a layer refused it.
    Failed {
        /// Who was tried.
        target: &'a Target,
        /// What went wrong.
        error: &'a ModelError,
    },
    /// A request that left has ended, in whatever way. There is exactly one for each, also for a stream
    /// that is dropped and for the loser of a hedge, so their sum is what a budget has spent.
    #[non_exhaustive]
    AttemptEnded {
        /// The [id](crate::call::Call::id) of its call.
        call_id: u64,
        /// Whether it is a [probe](crate::Route::probe). This is the only event that a probe has.
        is_probe: bool,
        /// Who pays.
        tenant: Option<&'a str>,
        /// Who was asked.
        target: &'a Target,
        /// How it ended, which also says whether its charge [is estimated](Ending::is_estimated).
        ending: Ending,
        /// What a budget charges for it. With no budget, the usage that the provider reported.
        usage: Option<Usage>,
        /// The price of that, if a budget knows the target's.
        cost: Option<f64>,
        /// Time since it was sent.
        after: Duration,
        /// Why it failed, if it did.
        error: Option<&'a ModelError>,
        /// The attempt in OpenTelemetry's words, if Classify sent it.
        description: Option<&'a Description>,
    },
    /// The same target will be tried again.
    Retrying {
        /// Who is tried.
        target: &'a Target,
        /// What went wrong.
        error: &'a ModelError,
        /// The wait before the next attempt.
        delay: Duration,
        /// The number of the next attempt, from 1.
        attempt: u32,
        /// The most attempts that this target will get.
        of: u32,
    },
    /// Another target will be tried.
    FallingBack {
        /// Who failed.
        from: &'a Target,
        /// Who is next.
        to: &'a Target,
        /// What went wrong.
        error: &'a ModelError,
    },
    /// An attempt is late, so a copy of it or the next target starts beside it.
    Hedging {
        /// Who is late.
        target: &'a Target,
    },
    /// The request was made smaller, and will be tried on the same target.
    Compacted {
        /// Whose window was too small.
        target: &'a Target,
    },
    /// The call joined a limiter's queue.
    Queued {
        /// Whose queue.
        target: &'a Target,
        /// Calls in the queue, this one included.
        depth: usize,
        /// The expected wait.
        expected: Duration,
    },
    /// The call left a limiter's queue, admitted or not.
    Dequeued {
        /// Whose queue.
        target: &'a Target,
        /// Calls left in the queue.
        depth: usize,
        /// How long it waited.
        waited: Duration,
    },
    /// A target's circuit changed state.
    CircuitChanged {
        /// Whose circuit.
        target: &'a Target,
        /// The new state.
        state: CircuitState,
    },
    /// The call is over, whether it was answered, failed or dropped.
    CallEnded {
        /// Its failed attempts.
        attempts: &'a [Attempt],
        /// Whose answer the caller got, if it got a complete one.
        served_by: Option<&'a Target>,
    },
}

impl Event<'_> {
    /// Logs decisions. Providers' messages are left out: they can quote a prompt.
    pub(crate) fn trace(&self, span: &tracing::Span) {
        match *self {
            Self::Retrying {
                target,
                error,
                delay,
                attempt,
                of,
            } => {
                tracing::warn!(target: "llm_tower", parent: span, %target, error.r#type = error.code(), delay = %rounded(delay), attempt, of, "retrying");
            }
            Self::FallingBack { from, to, error } if error.is_refusal() => {
                tracing::info!(target: "llm_tower", parent: span, %from, %to, error.r#type = error.code(), "falling back");
            }
            Self::FallingBack { from, to, error } => {
                tracing::warn!(target: "llm_tower", parent: span, %from, %to, error.r#type = error.code(), "falling back");
            }
            Self::CircuitChanged { target, state } => {
                tracing::warn!(target: "llm_tower", parent: span, %target, ?state, "circuit changed");
            }
            Self::Hedging { target } => {
                tracing::info!(target: "llm_tower", parent: span, %target, "hedging")
            }
            Self::Queued {
                target,
                depth,
                expected,
            } if expected >= LONG_WAIT => {
                tracing::info!(target: "llm_tower", parent: span, %target, depth, expected = %rounded(expected), "queued");
            }
            Self::Compacted { target } => {
                tracing::info!(target: "llm_tower", parent: span, %target, "compacted")
            }
            // These are our own words, and quote no more of the request than the name of a field or a type.
            Self::Failed { target, error }
                if error.code() == "unsupported_request" && error.is_refusal() =>
            {
                tracing::warn!(target: "llm_tower", parent: span, %target, reason = ?error.message(), "target skipped");
            }
            Self::Failed { target, error } => {
                tracing::debug!(target: "llm_tower", parent: span, %target, error.r#type = error.code(), rule = error.rule(), "attempt failed");
            }
            _ => {}
        }
    }
}
