//! Finds a limit on calls in flight.
//!
//! If the 429s that showed the provider to be full came with more calls in flight than any accepted call
//! had, the limit may be on concurrency. Calls are then capped there, and now and then one tries above.
//! A burst into a rate limit looks the same at first, so the guess is dropped when such trials succeed,
//! or when the provider is full below the cap.

use std::time::Duration;

use tokio::time::Instant;

use super::verdicts::Sent;
use crate::limit::opening::Opening;

/// One call tries above the cap after this many were accepted, or after a time that doubles with each trial.
const ACCEPTED_PER_TRIAL: u32 = 25;
const FIRST_TRIAL_GAP: Duration = Duration::from_millis(250);
const LONGEST_TRIAL_GAP: Duration = Duration::from_secs(120);
/// A trial can pass by luck, since we see a call end later than the provider does. This many refute the cap.
const TRIALS_TO_REFUTE: u32 = 3;
/// Each wrong guess makes the next wait one more time for the provider to be full, up to this many.
const MOST_DOUBT: u32 = 6;
/// A cap that lasts for this many accepted calls was no wrong guess.
const ACCEPTED_TO_TRUST: u32 = 100;

#[derive(Debug, Default)]
pub(super) struct Cap {
    guess: Option<Guess>,
    most_accepted: u32,
    /// Among the unexplained 429s, how many more came above `most_accepted` than did not.
    evidence: i32,
    wrong_guesses: u32,
    guesses_to_skip: u32,
}

#[derive(Debug)]
struct Guess {
    calls: u32,
    /// How far trials have raised it.
    raised: u32,
    accepted: u32,
    /// How many calls must have been accepted for a trial to go before its time.
    early_trial_from: u32,
    next_trial: Instant,
    trial_gap: Duration,
}

impl Cap {
    pub(super) fn calls(&self) -> Option<u32> {
        self.guess.as_ref().map(|guess| guess.calls)
    }

    pub(super) fn is_exceeded_by(&self, in_flight: u32) -> bool {
        self.calls().is_some_and(|calls| in_flight > calls)
    }

    /// Whether it came with more calls in flight than any accepted call did.
    pub(super) fn is_record(&self, sent: Sent) -> bool {
        self.most_accepted > 0 && sent.in_flight > self.most_accepted
    }

    /// When a call may join this many in flight.
    pub(super) fn opening(&self, in_flight: u32) -> Opening {
        match &self.guess {
            Some(guess) if in_flight > guess.calls => Opening::WhenACallEnds,
            Some(guess) if in_flight == guess.calls && guess.accepted < guess.early_trial_from => {
                Opening::At(guess.next_trial)
            }
            _ => Opening::Now,
        }
    }

    /// Notes that a call joins this many in flight.
    pub(super) fn release(&mut self, in_flight: u32, now: Instant) {
        if let Some(guess) = self.guess.as_mut().filter(|guess| in_flight >= guess.calls) {
            guess.early_trial_from = guess.accepted.saturating_add(ACCEPTED_PER_TRIAL);
            guess.trial_gap = (guess.trial_gap * 2).min(LONGEST_TRIAL_GAP);
            guess.next_trial = now + guess.trial_gap;
        }
    }

    /// With one caller too many, the same call makes every trial. So the next waits for its time, which
    /// grows until that call finds a slot first.
    pub(super) fn space_out_trials(&mut self) {
        if let Some(guess) = &mut self.guess {
            guess.early_trial_from = u32::MAX;
        }
    }

    pub(super) fn accepted(&mut self, sent: Sent) {
        self.most_accepted = self.most_accepted.max(sent.in_flight);
        let Some(guess) = &mut self.guess else {
            return;
        };
        guess.accepted = guess.accepted.saturating_add(1);
        if guess.accepted == ACCEPTED_TO_TRUST {
            self.wrong_guesses = 0;
        }
        if sent.in_flight > guess.calls {
            guess.calls += 1;
            guess.raised += 1;
            guess.next_trial = sent.at;
            guess.trial_gap = FIRST_TRIAL_GAP;
        }
        if guess.raised >= TRIALS_TO_REFUTE {
            self.refute();
        }
    }

    /// `is_first` if no earlier 429 is unexplained.
    pub(super) fn throttled(&mut self, sent: Sent, is_first: bool) {
        if is_first {
            self.evidence = 0;
        }
        self.evidence += if self.is_record(sent) { 1 } else { -1 };
    }

    /// The provider is full. Says whether a cap explains that, and sets it if so.
    pub(super) fn explains_full(&mut self, now: Instant) -> bool {
        if let Some(guess) = self
            .guess
            .as_mut()
            .filter(|guess| guess.raised > 0 && guess.accepted >= ACCEPTED_PER_TRIAL)
        {
            guess.calls -= std::mem::take(&mut guess.raised);
            return true;
        }
        if self.guess.is_some() {
            self.refute();
        } else if self.guesses_to_skip > 0 {
            self.guesses_to_skip -= 1;
        } else if self.evidence > 0 && self.most_accepted > 0 {
            self.guess(now);
        }
        self.guess.is_some()
    }

    /// Caps calls at the most that were accepted together.
    pub(super) fn guess(&mut self, now: Instant) {
        self.guess = Some(Guess {
            calls: self.most_accepted,
            raised: 0,
            accepted: 0,
            early_trial_from: ACCEPTED_PER_TRIAL,
            next_trial: now + FIRST_TRIAL_GAP,
            trial_gap: FIRST_TRIAL_GAP,
        });
    }

    /// The limit may have fallen, so what was accepted before says no more.
    pub(super) fn start_over(&mut self) {
        self.most_accepted = 0;
    }

    fn refute(&mut self) {
        self.guess = None;
        self.guesses_to_skip = self.wrong_guesses;
        self.wrong_guesses = (self.wrong_guesses + 1).min(MOST_DOUBT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capped_at_8(now: Instant) -> Cap {
        let mut cap = Cap::default();
        cap.accepted(Sent {
            serial: 8,
            at: now,
            in_flight: 8,
            size: 1.0,
        });
        cap.throttled(
            Sent {
                serial: 9,
                at: now,
                in_flight: 9,
                size: 1.0,
            },
            true,
        );
        assert!(cap.explains_full(now));
        cap
    }

    #[test]
    fn one_call_at_a_time_tries_above_and_three_successes_lift_the_cap() {
        let now = Instant::now();
        let mut cap = capped_at_8(now);
        let openings = [7, 8, 9].map(|in_flight| cap.opening(in_flight));
        assert_eq!(
            openings,
            [
                Opening::Now,
                Opening::At(now + FIRST_TRIAL_GAP),
                Opening::WhenACallEnds
            ]
        );
        let caps = [9, 10, 11].map(|in_flight| {
            cap.accepted(Sent {
                serial: 10,
                at: now,
                in_flight,
                size: 1.0,
            });
            cap.calls()
        });
        assert_eq!(caps, [Some(9), Some(10), None]);
    }

    #[test]
    fn being_full_takes_back_a_lucky_trial_and_otherwise_refutes_the_cap() {
        let now = Instant::now();
        let mut cap = capped_at_8(now);
        for in_flight in [8; 25].into_iter().chain([9]) {
            cap.accepted(Sent {
                serial: 10,
                at: now,
                in_flight,
                size: 1.0,
            });
        }
        assert!(cap.explains_full(now) && cap.calls() == Some(8));
        assert!(!cap.explains_full(now));
    }
}
