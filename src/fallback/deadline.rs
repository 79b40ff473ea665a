//! When a call's deadline puts an attempt in doubt: at the last moment that leaves the backup its time.

use std::time::Duration;

use tokio::time::Instant;

use crate::call::alternatives::Alternatives;
use crate::types::latencies::Usual;

/// The time that a call has for its target and the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    /// When it came to this target.
    pub from: Instant,
    pub until: Instant,
    pub alternatives: Alternatives,
    /// What the next target usually takes, if that is known.
    pub backup: Option<Usual>,
}

impl Deadline {
    fn time(&self) -> Duration {
        self.until.saturating_duration_since(self.from)
    }

    /// When to doubt a request that left at `sent_at`, if at all. `own` is what its target usually takes,
    /// and `is_reliable` whether it has lately kept to that.
    pub(super) fn doubt_at(
        &self,
        sent_at: Instant,
        own: Option<Usual>,
        is_reliable: bool,
    ) -> Option<Instant> {
        // A backup that is not known, or seems too slow for any such call, is taken to be like this target.
        let backup = self.backup.filter(|usual| usual.median < self.time());
        let backup_takes = backup.or(own).map_or(Duration::ZERO, |usual| usual.median);
        let for_slow_backup = (backup_takes * 5 / 4).min(self.time() * 7 / 8);
        let last_moment = self.until - self.alternatives.reserve(self.time()).max(for_slow_backup);

        // A target that has been answering in time gets as long as that takes.
        let expected_by = own
            .map(|usual| sent_at + usual.slowest.min(usual.p95 * 5 / 4))
            .filter(|&by| is_reliable && last_moment < by && by < self.until);
        match expected_by {
            Some(by) => (by + backup_takes < self.until).then_some(by),
            None => Some(last_moment),
        }
    }

    /// Whether it is too late for a backup to have a fair chance. Never before the last quarter of the time,
    /// since only a race can show that the backup has become quicker.
    pub(super) fn is_hopeless(&self, now: Instant) -> bool {
        let least_time = self
            .backup
            .map_or(self.time() / 16, |usual| usual.median / 2);
        now + least_time.min(self.time() / 4) >= self.until
    }

    pub(super) fn backup_has_time(&self, now: Instant) -> bool {
        self.backup
            .is_some_and(|usual| now + usual.p95 < self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn half_goes_to_an_unknown_backup_unless_the_target_needs_it() {
        let start = Instant::now();
        let deadline = Deadline {
            from: start,
            until: start + 8 * SECOND,
            alternatives: Alternatives::default(),
            backup: None,
        };
        let doubt_after = |seconds: Option<u32>| {
            let own = seconds.map(|seconds| seconds * SECOND);
            let own = own.map(|time| Usual {
                answers: 20,
                span: time,
                median: time,
                p95: time,
                slowest: time,
            });
            deadline
                .doubt_at(start, own, true)
                .map(|at| (at - start).as_secs())
        };
        assert_eq!(
            [None, Some(2), Some(6), Some(9)].map(doubt_after),
            [Some(4), Some(4), None, Some(1)]
        );
    }
}
