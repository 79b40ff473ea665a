//! Tells which calls the provider let in, in the order in which they were sent.
//!
//! An answer can take a minute, and a 429 comes at once. So a call counts as accepted as soon as it has
//! outlived the time in which this provider's 429s come, and slow answers do not slow the learning.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::types::error::ModelError;

/// How long to wait for a call's 429 before counting it as accepted, until real 429s have been timed. The
/// next constant bounds the timed figure.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
const MARGIN: Duration = Duration::from_millis(10);
/// Each 429 keeps this share of the slowest time seen before it.
const MEMORY: f64 = 0.98;

/// A call that has left.
#[derive(Clone, Copy, Debug)]
pub(in crate::layers::limit) struct Sent {
    /// Its place in the order of sending, from 1.
    pub serial: u64,
    pub at: Instant,
    /// The calls in flight once it had left, itself included.
    pub in_flight: u32,
    /// How many times the usual size its request is.
    pub size: f64,
}

/// A failure that asks us to hold back.
#[derive(Clone, Debug)]
pub(in crate::layers::limit) struct Throttle {
    pub call_id: u64,
    /// How often its call has been sent to this target, this time included.
    pub tries: u32,
    pub came_at: Instant,
    pub stated_wait: Option<Duration>,
    /// False for a failure such as an overload, which pauses the target and says nothing of its limit.
    pub is_rate_limit: bool,
    pub cause: ModelError,
}

#[derive(Debug)]
pub(in crate::layers::limit) enum Verdict {
    Accepted,
    Throttled(Box<Throttle>),
    /// It never reached the provider.
    Void,
}

#[derive(Debug)]
struct Unjudged {
    sent: Sent,
    verdict: Option<Verdict>,
    /// How many throttles had come back when it left.
    throttles_back: u64,
}

#[derive(Debug, Default)]
pub(super) struct Verdicts {
    unjudged: VecDeque<Unjudged>,
    last_serial: u64,
    slowest_throttle: Option<Duration>,
    throttles_back: u64,
    throttles_judged: u64,
}

impl Verdicts {
    pub(super) fn last_serial(&self) -> u64 {
        self.last_serial
    }

    pub(super) fn unjudged(&self) -> usize {
        self.unjudged.len()
    }

    /// Throttles that have come back, and wait for the verdict on an earlier call.
    pub(super) fn throttles_waiting(&self) -> u64 {
        self.throttles_back - self.throttles_judged
    }

    /// How long a call must have been out to count as accepted.
    pub(super) fn patience(&self) -> Duration {
        self.slowest_throttle.map_or(FIRST_PATIENCE, |slowest| {
            (slowest.mul_f64(1.5) + MARGIN).min(LONGEST_PATIENCE)
        })
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        Some(self.unjudged.front()?.sent.at + self.patience())
    }

    pub(super) fn send(&mut self, in_flight: u32, size: f64, now: Instant) -> Sent {
        self.last_serial += 1;
        let sent = Sent {
            serial: self.last_serial,
            at: now,
            in_flight,
            size,
        };
        self.unjudged.push_back(Unjudged {
            sent,
            verdict: None,
            throttles_back: self.throttles_back,
        });
        sent
    }

    /// Takes this call off the list if it is the oldest, and no throttle is waiting that could change how it
    /// is judged.
    pub(super) fn take_if_next(&mut self, sent: Sent) -> bool {
        let throttles_judged = self.throttles_judged;
        let is_next = |call: &mut Unjudged| {
            call.sent.serial == sent.serial && call.throttles_back == throttles_judged
        };
        self.unjudged.pop_front_if(is_next).is_some()
    }

    pub(super) fn record(&mut self, sent: Sent, verdict: Verdict) {
        let is_throttle = matches!(verdict, Verdict::Throttled(_));
        if let Verdict::Throttled(throttle) = &verdict {
            self.throttles_back += 1;
            let remembered = self.slowest_throttle.unwrap_or_default().mul_f64(MEMORY);
            self.slowest_throttle = Some(remembered.max(throttle.came_at - sent.at));
        }
        match self
            .unjudged
            .binary_search_by_key(&sent.serial, |call| call.sent.serial)
        {
            Ok(index) => self.unjudged[index].verdict = Some(verdict),
            // It was taken for accepted too soon, and is judged again.
            Err(index) if is_throttle => {
                let throttles_back = self.throttles_judged;
                self.unjudged.insert(
                    index,
                    Unjudged {
                        sent,
                        verdict: Some(verdict),
                        throttles_back,
                    },
                );
            }
            Err(_) => {}
        }
    }

    /// The verdict on the oldest unjudged call, once there is one. Its `in_flight` leaves out the calls
    /// that turned out to be throttled.
    pub(super) fn pop(&mut self, now: Instant) -> Option<(Sent, Verdict)> {
        let oldest = self.unjudged.front()?;
        if oldest.verdict.is_none() && now < oldest.sent.at + self.patience() {
            return None;
        }
        let Unjudged {
            mut sent,
            verdict,
            throttles_back,
        } = self.unjudged.pop_front()?;
        let doomed = self.throttles_judged.saturating_sub(throttles_back);
        sent.in_flight = sent.in_flight.saturating_sub(doomed as u32).max(1);
        let verdict = verdict.unwrap_or(Verdict::Accepted);
        self.throttles_judged += u64::from(matches!(verdict, Verdict::Throttled(_)));
        Some((sent, verdict))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::kind::Kind;

    #[test]
    fn calls_are_judged_in_order_and_not_counted_beside_those_that_were_throttled() {
        let start = Instant::now();
        let came_at = start + Duration::from_millis(60);
        let mut verdicts = Verdicts::default();
        let [_, second, _] = [1, 2, 3].map(|in_flight| verdicts.send(in_flight, 1.0, start));
        let cause = ModelError::new(Kind::RateLimited, "");
        let throttle = Throttle {
            call_id: 2,
            tries: 1,
            came_at,
            stated_wait: None,
            is_rate_limit: true,
            cause,
        };
        verdicts.record(second, Verdict::Throttled(Box::new(throttle)));
        assert!(verdicts.pop(came_at).is_none());

        let due = verdicts.next_due().unwrap();
        let judged = std::iter::from_fn(|| verdicts.pop(due));
        let judged: Vec<_> = judged
            .map(|(sent, verdict)| (sent.in_flight, matches!(verdict, Verdict::Accepted)))
            .collect();
        assert_eq!(
            (due - start, judged),
            (
                Duration::from_millis(100),
                vec![(1, true), (2, false), (2, true)]
            )
        );
    }
}
