//! Notices a provider that words its throttles like an empty account.
//!
//! An empty account stays empty. If calls keep succeeding soon after such a failure, with nobody having
//! paid anything, it was a throttle. Later ones are then treated as throttles, until one lasts.

use std::time::Duration;

use tokio::time::Instant;

/// A throttle lifts within this time.
const SOON: Duration = Duration::from_secs(150);
/// One recovery can be a top-up.
const RECOVERIES_TO_BELIEVE: u32 = 2;
const MEMORY: Duration = Duration::from_secs(3_600);

#[derive(Debug, Default)]
pub(super) struct BillingVerdict {
    /// The first such failure since the last success.
    denied_at: Option<Instant>,
    recoveries: u32,
    last_recovery: Option<Instant>,
}

impl BillingVerdict {
    /// Notes a failure that reads as billing, and says whether to take it for a throttle.
    pub(super) fn denied(&mut self, now: Instant) -> bool {
        let has_lasted = now > *self.denied_at.get_or_insert(now) + SOON;
        if has_lasted || self.last_recovery.is_some_and(|last| now > last + MEMORY) {
            self.recoveries = 0;
        }
        self.recoveries >= RECOVERIES_TO_BELIEVE
    }

    pub(super) fn succeeded(&mut self, sent_at: Instant) {
        if let Some(denied_at) = self.denied_at.take_if(|denied_at| sent_at > *denied_at)
            && sent_at <= denied_at + SOON
        {
            self.recoveries = self.recoveries.saturating_add(1);
            self.last_recovery = Some(sent_at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_quick_recoveries_overturn_the_verdict_and_a_lasting_failure_restores_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut verdict = BillingVerdict::default();
        for minute in [0, 60] {
            assert!(!verdict.denied(at(minute)));
            verdict.succeeded(at(minute + 30));
        }
        assert!(verdict.denied(at(120)) && !verdict.denied(at(300)));
    }
}
