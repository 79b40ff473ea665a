//! What a streak's failures have in common, which decides whom an open circuit holds back, and what a
//! probe must show.
//!
//! One request never speaks for a target. Until three different ones have failed, only those are held
//! back. After that, so is every request of about their size. Any other goes through: its failure widens
//! the suspicion, and its success closes the circuit. So does a call with far more time than any that timed out.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::Duration;

use bytes::Bytes;
use foldhash::quality::FixedState;

use crate::call::ending::Ending;
use crate::call::state::Call;
use crate::types::kind::Kind;

const REQUESTS_TO_AGREE: usize = 3;
/// A size is far from another if it differs by more than this factor.
const FAR: usize = 3;
/// A call has far more time than another from this factor on.
const FAR_MORE_TIME: u32 = 2;
const MAX_FAILURES: usize = 32;
/// A probe must outlive the slowest failure by this factor, and last at least this long.
const OUTLIVING_FACTOR: u32 = 2;
const SHORTEST_OUTLIVING: Duration = Duration::from_secs(2);

/// What tells one request from another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fingerprint {
    identity: u64,
    size: usize,
}

impl Fingerprint {
    /// With no body to go by, each call is a request of its own, and all are of one size.
    pub(super) fn of(body: &Bytes, call: &Call) -> Self {
        let identity = if body.is_empty() {
            call.id()
        } else {
            FixedState::default().hash_one(body)
        };
        Self {
            identity,
            size: body.len(),
        }
    }
}

/// What shows that a fault is over. An answer can take minutes, so a probe need only get further than
/// the failures did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Proof {
    /// It has been out for this long, or its content has begun.
    Outliving(Duration),
    FirstContent,
    WholeAnswer,
}

impl Proof {
    /// What overturns a failure that came this long after its request left.
    pub(super) fn against(kind: Kind, ending: Ending, took: Duration) -> Self {
        match ending {
            Ending::CutShort {
                output_seen: 1.., ..
            }
            | Ending::Finished { .. } => Self::WholeAnswer,
            _ if kind == Kind::Timeout => Self::FirstContent,
            _ => Self::Outliving((took * OUTLIVING_FACTOR).max(SHORTEST_OUTLIVING)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FailedRequest {
    /// Its place in the order of starting.
    pub serial: u64,
    pub request: Fingerprint,
    pub proof: Proof,
    /// For a timeout, the time that its call had, if that was limited.
    pub time_allowed: Option<Duration>,
}

/// The latest failure of each request that no success has outweighed.
#[derive(Debug, Default)]
pub(super) struct Evidence(VecDeque<FailedRequest>);

impl Evidence {
    pub(super) fn add(&mut self, failure: FailedRequest) {
        self.0
            .retain(|known| known.request.identity != failure.request.identity);
        if self.0.len() == MAX_FAILURES {
            self.0.pop_front();
        }
        self.0.push_back(failure);
    }

    /// A success outweighs the failures of calls that started before it.
    pub(super) fn outweigh(&mut self, serial: u64) {
        if !self.0.is_empty() {
            self.0.retain(|failure| failure.serial > serial);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Whether an open circuit holds this request back, because it is like those that failed. A circuit that
    /// has seen no failures itself holds back all.
    pub(super) fn suspects(&self, body: &Bytes, call: &Call) -> bool {
        if self.spares_time(time_allowed(call)) {
            return false;
        }
        if self.covers_size(body.len()) {
            return true;
        }
        // Only a body of the same size is worth hashing.
        let mut of_same_size = self
            .0
            .iter()
            .filter(|failure| failure.request.size == body.len());
        of_same_size.any(|failure| failure.request.identity == Fingerprint::of(body, call).identity)
    }

    /// Whether a call with this much time may pass, because every failure was a timeout of a call with far
    /// less.
    fn spares_time(&self, time: Option<Duration>) -> bool {
        let was_hurried = |failure: &FailedRequest| {
            let limit = failure.time_allowed.map(|allowed| allowed * FAR_MORE_TIME);
            limit.is_some_and(|limit| time.is_none_or(|time| time > limit))
        };
        !self.0.is_empty() && self.0.iter().all(was_hurried)
    }

    /// Whether every request of this size is held back.
    pub(super) fn covers_size(&self, size: usize) -> bool {
        let sizes = || self.0.iter().map(|failure| failure.request.size);
        let is_near = sizes().any(|failed| failed / FAR <= size)
            && sizes().any(|failed| size / FAR <= failed);
        self.0.is_empty() || self.0.len() >= REQUESTS_TO_AGREE && is_near
    }

    /// Whether a request of this size may pass, because only requests of other sizes have failed.
    pub(super) fn spares_size(&self, size: usize) -> bool {
        !self.covers_size(size) && self.0.iter().all(|failure| failure.request.size != size)
    }

    pub(super) fn proof_needed(&self) -> Proof {
        let proofs = self.0.iter().map(|failure| failure.proof);
        proofs.max().unwrap_or(Proof::FirstContent)
    }
}

pub(super) fn time_allowed(call: &Call) -> Option<Duration> {
    Some(
        call.chosen_deadline()?
            .saturating_duration_since(call.started()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_three_different_requests_to_cover_a_size_and_a_later_success_outweighs_them() {
        let mut evidence = Evidence::default();
        let covered = [1, 1, 2, 2, 3].map(|identity| {
            let request = Fingerprint {
                identity,
                size: 900,
            };
            evidence.add(FailedRequest {
                serial: identity,
                request,
                proof: Proof::FirstContent,
                time_allowed: None,
            });
            evidence.covers_size(1_000)
        });
        assert_eq!(covered, [false, false, false, false, true]);
        assert_eq!(
            [299, 300, 2_700, 2_703].map(|size| evidence.covers_size(size)),
            [false, true, true, false]
        );
        evidence.outweigh(1);
        assert!(!evidence.covers_size(1_000));
    }
}
