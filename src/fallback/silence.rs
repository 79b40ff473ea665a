//! Whether a target has stopped answering all its callers.

use std::time::Duration;

use tokio::time::Instant;

const LATE_FOR_SILENCE: u32 = 4;
/// A target that works through a burst makes many requests late at once, and keeps answering.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Silence {
    /// When the latest request was sent that the target has answered.
    latest_answered: Option<Instant>,
    last_answer_at: Option<Instant>,
    /// The requests sent after that one which have become late since.
    late: u32,
    since: Option<Instant>,
}

impl Silence {
    pub(super) fn answered(&mut self, sent_at: Instant, now: Instant) {
        *self = Self {
            latest_answered: self.latest_answered.max(Some(sent_at)),
            last_answer_at: Some(now),
            ..Self::default()
        };
    }

    pub(super) fn became_late(&mut self, sent_at: Instant, now: Instant) {
        if self.latest_answered < Some(sent_at) {
            self.late = self.late.saturating_add(1);
        }
        if self.late >= LATE_FOR_SILENCE && self.since.is_none() {
            let earliest = self.last_answer_at.map(|at| at + SHORTEST_SILENCE);
            self.since = earliest.max(Some(now));
        }
    }

    /// For how long the target has been silent, if it is.
    pub(super) fn length(&self, now: Instant) -> Option<Duration> {
        now.checked_duration_since(self.since?)
    }

    /// Whether exactly one request has gone unanswered since the last answer.
    pub(super) fn is_one_request(&self) -> bool {
        self.late == 1
    }

    /// Whether the target has answered a request that was sent after this time.
    pub(super) fn has_passed_over(&self, sent_at: Instant) -> bool {
        self.latest_answered > Some(sent_at)
    }
}
