//! Caps needless races, which the first attempt wins, at a share of a target's calls.
//!
//! Each call earns that share of a race, and a needless race costs a whole one. A race under way may turn
//! out needless, so it holds a whole one too. But in a hang every call needs its race at once. So each race
//! that a backup wins lets a few more go unheld, until a first attempt wins one.
//!
//! A call that misses its deadline for want of a race shows that they are needed, and earns a few more.

const SHARE: f64 = 0.05;
const RACES_PER_MISS: f64 = 2.0;
const FIRST_BALANCE: f64 = 5.0;
const MOST_SAVED: f64 = 1_000.0;
const MOST_OWED: f64 = 200.0;
const UNHELD_PER_WIN: u32 = 16;
/// The backups' lead counts their wins less the races that they lose or miss, within these bounds.
const LONGEST_LEAD: i32 = 10;
const SURELY_LOSING: i32 = -3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    BackupWon,
    FirstWon,
    /// Both failed, or the call was dropped. That says nothing of who wins.
    Undecided,
    /// The backup sent nothing, or the first attempt failed and would have moved on.
    Void,
}

#[derive(Debug)]
pub(super) struct RaceAllowance {
    balance: f64,
    under_way: u32,
    /// How many of those need no hold.
    unheld: u32,
    backups_lead: i32,
}

impl Default for RaceAllowance {
    fn default() -> Self {
        Self {
            balance: FIRST_BALANCE,
            under_way: 0,
            unheld: 0,
            backups_lead: 0,
        }
    }
}

impl RaceAllowance {
    pub(super) fn count_call(&mut self) {
        self.balance = (self.balance + SHARE).min(MOST_SAVED);
    }

    pub(super) fn count_miss(&mut self) {
        self.balance = (self.balance + RACES_PER_MISS).min(MOST_SAVED);
    }

    pub(super) fn are_backups_losing(&self) -> bool {
        self.backups_lead == SURELY_LOSING
    }

    /// An urgent race needs no hold, and only a balance that is not yet spent.
    pub(super) fn try_start(&mut self, is_urgent: bool) -> bool {
        let held = if is_urgent {
            0
        } else {
            self.under_way.saturating_sub(self.unheld)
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
        self.unheld = match outcome {
            Outcome::BackupWon => self.unheld.saturating_add(UNHELD_PER_WIN),
            Outcome::FirstWon => 0,
            Outcome::Undecided | Outcome::Void => self.unheld,
        };
        if outcome == Outcome::FirstWon {
            self.balance = (self.balance - 1.0).max(-MOST_OWED);
        }
    }

    /// An answer while no race is under way ends any hang.
    pub(super) fn target_answered(&mut self) {
        if self.under_way == 0 {
            self.backups_lead = 0;
            self.unheld = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backups_win_lets_more_races_go_until_one_is_needless() {
        let mut allowance = RaceAllowance::default();
        let start_all =
            |allowance: &mut RaceAllowance| (0..100).filter(|_| allowance.try_start(false)).count();
        assert_eq!(start_all(&mut allowance), 5);
        allowance.end(Outcome::BackupWon);
        assert_eq!(start_all(&mut allowance), 17);
        allowance.end(Outcome::FirstWon);
        assert_eq!(start_all(&mut allowance), 0);
    }
}
