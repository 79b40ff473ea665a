//! Caps needless races, which the backup does not win, at a share of a target's calls.
//!
//! Each call earns that share of a race, and a needless race costs a whole one. A race under way may turn
//! out needless, so it holds a whole one too. That hold is waived while backups are winning: in a hang,
//! every call needs its race at once.

const SHARE: f64 = 0.05;
const FIRST_BALANCE: f64 = 5.0;
const MOST_SAVED: f64 = 1_000.0;
const MOST_OWED: f64 = 50.0;
/// The backups' lead counts their wins less the races that they lose or miss, within these bounds.
const LONGEST_LEAD: i32 = 10;
const SURELY_LOSING: i32 = -3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    BackupWon,
    FirstWon,
    /// Both failed, or the call was dropped. That was needless too, and says nothing of who wins.
    Undecided,
    /// The backup sent nothing, or the first attempt failed and would have moved on anyway.
    Void,
}

#[derive(Debug)]
pub(super) struct RaceAllowance {
    balance: f64,
    under_way: u32,
    backups_lead: i32,
}

impl Default for RaceAllowance {
    fn default() -> Self {
        Self {
            balance: FIRST_BALANCE,
            under_way: 0,
            backups_lead: 0,
        }
    }
}

impl RaceAllowance {
    pub(super) fn count_call(&mut self) {
        self.balance = (self.balance + SHARE).min(MOST_SAVED);
    }

    pub(super) fn are_backups_losing(&self) -> bool {
        self.backups_lead == SURELY_LOSING
    }

    pub(super) fn try_start(&mut self) -> bool {
        let held = if self.backups_lead > 0 {
            0
        } else {
            self.under_way
        };
        let may_start = self.balance - f64::from(held) >= 1.0;
        self.under_way += u32::from(may_start);
        may_start
    }

    pub(super) fn end(&mut self, outcome: Outcome) {
        self.under_way -= 1;
        let change = match outcome {
            Outcome::BackupWon => 1,
            Outcome::Undecided => 0,
            Outcome::FirstWon | Outcome::Void => -1,
        };
        self.backups_lead = (self.backups_lead + change).clamp(SURELY_LOSING, LONGEST_LEAD);
        if matches!(outcome, Outcome::FirstWon | Outcome::Undecided) {
            self.balance = (self.balance - 1.0).max(-MOST_OWED);
        }
    }

    /// An answer while no race is under way ends any hang.
    pub(super) fn target_answered(&mut self) {
        if self.under_way == 0 {
            self.backups_lead = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn races_are_unlimited_only_while_backups_lead() {
        let mut allowance = RaceAllowance::default();
        let start_all =
            |allowance: &mut RaceAllowance| (0..100).filter(|_| allowance.try_start()).count();
        assert_eq!(start_all(&mut allowance), 5);
        allowance.end(Outcome::BackupWon);
        assert_eq!(start_all(&mut allowance), 100);
        allowance.end(Outcome::FirstWon);
        assert_eq!(start_all(&mut allowance), 0);
    }
}
