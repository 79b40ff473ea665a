//! Finds a limit on calls in flight.
//!
//! If the throttles that showed the provider to be full came with more calls in flight than any accepted call had, the
//! limit is on concurrency. Calls are then capped there, and now and then one tries above.

use super::verdicts::Sent;

/// One call tries above the cap after this many were accepted.
const ACCEPTED_PER_TRIAL: u32 = 25;
/// A trial is a call above the cap. One can pass by luck, since we see a call end later than the provider
/// does, so this many in a row must pass to lift the cap.
const TRIALS_TO_LIFT: u32 = 3;

/// How many calls were in flight with those that the provider accepted, and with those that it throttled.
#[derive(Debug, Default)]
pub(super) struct Crowding {
    most_accepted: u32,
    /// The evidence for a cap: throttles with more calls in flight than `most_accepted`, less those with no
    /// more.
    above: i32,
}

impl Crowding {
    /// Whether it came with more calls in flight than any accepted call did.
    pub(super) fn is_record(&self, sent: Sent) -> bool {
        self.most_accepted > 0 && sent.in_flight > self.most_accepted
    }

    pub(super) fn accepted(&mut self, sent: Sent) {
        if sent.in_flight > self.most_accepted {
            self.most_accepted = sent.in_flight;
            self.forget_throttles();
        }
    }

    pub(super) fn throttled(&mut self, sent: Sent) {
        self.above += if self.is_record(sent) { 1 } else { -1 };
    }

    pub(super) fn forget_throttles(&mut self) {
        self.above = 0;
    }

    pub(super) fn explains_throttles(&self) -> bool {
        self.above > 0
    }

    pub(super) fn cap(&self) -> Cap {
        Cap {
            calls: self.most_accepted,
            until_trial: 0,
            trials_passed: 0,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Cap {
    pub calls: u32,
    /// The calls that must be accepted before the next trial.
    until_trial: u32,
    trials_passed: u32,
}

impl Cap {
    /// Whether a call may join this many in flight.
    pub(super) fn has_room(&self, in_flight: u32, may_be_trial: bool) -> bool {
        let is_trial_due = may_be_trial && self.until_trial == 0;
        in_flight < self.calls + u32::from(is_trial_due)
    }

    /// Notes that a call joins this many in flight.
    pub(super) fn release(&mut self, in_flight: u32) {
        if in_flight >= self.calls {
            self.until_trial = ACCEPTED_PER_TRIAL;
        }
    }

    pub(super) fn is_trial(&self, sent: Sent) -> bool {
        sent.in_flight > self.calls
    }

    pub(super) fn accepted(&mut self, sent: Sent) {
        self.until_trial = self.until_trial.saturating_sub(1);
        if self.is_trial(sent) {
            self.calls += 1;
            self.trials_passed += 1;
            self.until_trial = 0;
        }
    }

    pub(super) fn trial_failed(&mut self) {
        self.trials_passed = 0;
    }

    pub(super) fn is_lifted(&self) -> bool {
        self.trials_passed >= TRIALS_TO_LIFT
    }
}
