//! Whether a target ends its streams with a finish reason.
//!
//! Some servers never send one, and others leave it out only when they are cut off. A stream that ends
//! in a bare `[DONE]` looks the same either way, so it is judged by how the target's last streams ended.

/// How many endings are remembered.
const REMEMBERED: u32 = u32::BITS;
/// A target usually sends a finish reason if more than one ending in this many had one.
const USUALLY: u32 = 4;
/// A server whose events have a place for the reason is believed to leave it empty from this many endings on.
const ENDINGS_TO_BELIEVE: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct FinishHistory {
    /// A bit for each ending, set if it had a finish reason. The newest is the lowest.
    had_reason: u32,
    endings: u32,
}

impl FinishHistory {
    pub(super) fn record(&mut self, had_reason: bool) {
        self.had_reason = self.had_reason << 1 | u32::from(had_reason);
        self.endings = (self.endings + 1).min(REMEMBERED);
    }

    /// Whether a stream that ended with no finish reason is whole, because this target's streams usually end
    /// so.
    pub(super) fn accepts_bare_end(&self, promised_reason: bool) -> bool {
        let usually_sends = self.had_reason.count_ones() * USUALLY >= self.endings;
        !usually_sends && (!promised_reason || self.endings >= ENDINGS_TO_BELIEVE)
    }
}

#[cfg(test)]
mod tests {
    use super::FinishHistory;

    /// How many bare endings in a row count as cuts, after this many that had a reason.
    fn cuts_after(with_reason: usize, promised_reason: bool) -> usize {
        let mut history = FinishHistory::default();
        (0..with_reason).for_each(|_| history.record(true));
        let is_cut = |_: &usize| {
            history.record(false);
            !history.accepts_bare_end(promised_reason)
        };
        (0..).take_while(is_cut).count()
    }

    #[test]
    fn a_target_that_never_sent_a_reason_is_soon_believed() {
        assert_eq!((cuts_after(0, false), cuts_after(0, true)), (0, 2));
    }

    #[test]
    fn a_target_that_stops_sending_reasons_is_believed_in_the_end() {
        assert_eq!((cuts_after(1, false), cuts_after(1_000, true)), (3, 24));
    }
}
