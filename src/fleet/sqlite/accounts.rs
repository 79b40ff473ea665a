//! Budgets' accounts and holds, as rows. The rules are [`Account`]'s.

use std::time::Duration;

use rusqlite::{Row, params};

use super::tables::{Outcome, Tables, instant, millis};
use crate::fleet::account::Account;
use crate::fleet::store::{Charge, LEASE, process_of};

/// How often a process says that its holds are alive.
const RENEWAL: Duration = Duration::from_secs(1);
/// A hold is kept for this long, in case its process was only suspended.
const HOLD_LIFE: Duration = Duration::from_secs(86_400);

/// SQLite counts in signed integers, and no amount is too large for them.
fn amount(row: &Row<'_>, column: &str) -> rusqlite::Result<u64> {
    Ok(row.get::<_, i64>(column)?.max(0) as u64)
}

impl Tables<'_> {
    /// The account in its current period, if it has one.
    fn account(&self, name: &str) -> Outcome<Option<Account>> {
        let read = |row: &Row<'_>| {
            Ok(Account {
                spent: amount(row, "spent")?,
                held: amount(row, "held")?,
                dearest: amount(row, "dearest")?,
                since: instant(row.get("since")?),
                until: row.get::<_, Option<i64>>("until")?.map(instant),
            })
        };
        let account = self.row("SELECT * FROM accounts WHERE name = ?", [name], read)?;
        Ok(account.filter(|account| account.is_current(self.now)))
    }

    /// The same, for a charge whose period may have been changed since. If there is none, a period begins.
    fn open_account(&self, charge: &Charge) -> Outcome<Account> {
        if let Some(mut account) = self.account(&charge.account)? {
            account.set_period(charge.period);
            if account.is_current(self.now) {
                return Ok(account);
            }
        }
        self.write("DELETE FROM accounts WHERE name = ?", [&charge.account])?;
        self.write("DELETE FROM holds WHERE account = ?", [&charge.account])?;
        Ok(Account::open(charge.period, self.now))
    }

    fn save_account(&self, name: &str, account: Account) -> Outcome {
        let Account {
            spent,
            held,
            dearest,
            since,
            until,
        } = account;
        let row = params![
            name,
            spent as i64,
            held as i64,
            dearest as i64,
            millis(since),
            until.map(millis)
        ];
        self.write("REPLACE INTO accounts VALUES (?, ?, ?, ?, ?, ?)", row)?;
        Ok(())
    }

    pub(super) fn hold(&self, id: &str, charges: &[Charge]) -> Outcome<Option<usize>> {
        let mut to_take = Vec::new();
        for (index, charge) in charges.iter().enumerate() {
            let account = self.open_account(charge)?;
            let find = "SELECT 1 FROM holds WHERE account = ? AND id = ?";
            let is_taken = self.row(find, [&charge.account, id], |_| Ok(()))?.is_some();
            if is_taken {
                continue;
            }
            if !charge.fits(account.spent) {
                return Ok(Some(index));
            }
            to_take.push((charge, account));
        }
        for (charge, mut account) in to_take {
            account.hold(charge.amount);
            self.save_account(&charge.account, account)?;
            let row = params![
                charge.account,
                id,
                process_of(id),
                charge.amount as i64,
                charge.if_lost as i64,
                charge.per_second as i64,
                millis(self.now),
            ];
            self.write(
                "INSERT INTO holds VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7)",
                row,
            )?;
        }
        Ok(None)
    }

    /// Notes a settlement, and says whether that is the first time. `answered` will not come again.
    pub(super) fn is_new_settlement(&self, id: &str, answered: &[String]) -> Outcome<bool> {
        for id in answered {
            self.write("DELETE FROM settled WHERE id = ?", [id])?;
        }
        Ok(self.write("INSERT OR IGNORE INTO settled VALUES (?)", [id])? == 1)
    }

    pub(super) fn spend(&self, id: &str, charge: &Charge, used: u64) -> Outcome {
        let mut account = self.open_account(charge)?;
        let take =
            "DELETE FROM holds WHERE account = ? AND id = ? RETURNING amount, alive_at NOTNULL";
        let read = |row: &Row<'_>| Ok((amount(row, "amount")?, row.get(1)?));
        match self.row(take, [&charge.account, id], read)? {
            Some((held, true)) => account.settle(held, used),
            Some((written_off, false)) => account.replace(written_off, used),
            None if used == 0 => return Ok(()),
            None => account.settle(0, used),
        }
        self.save_account(&charge.account, account)
    }

    pub(super) fn correct(&self, charge: &Charge, ago: Duration, used: u64) -> Outcome {
        let mut account = self.open_account(charge)?;
        // The first charge may have opened the account a moment after it was sent.
        let spent_by = self.now - ago + RENEWAL;
        account.replace(account.still_counts(charge.amount, spent_by), used);
        self.save_account(&charge.account, account)
    }

    /// An account without the holds of processes that have died.
    pub(super) fn read_account(&self, name: &str) -> Outcome<Option<Account>> {
        let Some(mut account) = self.account(name)? else {
            return Ok(None);
        };
        let read = |row: &Row<'_>| {
            let charge = Charge {
                amount: amount(row, "amount")?,
                if_lost: amount(row, "if_lost")?,
                per_second: amount(row, "per_second")?,
                ..Charge::default()
            };
            let ran = instant(row.get("alive_at")?) - instant(row.get("taken_at")?);
            Ok((row.get::<_, String>("id")?, charge, ran))
        };
        let find = "SELECT * FROM holds INDEXED BY holds_by_age WHERE alive_at < ? AND account = ?";
        for (id, charge, ran) in self.rows(find, params![millis(self.now - LEASE), name], read)? {
            let used = account.write_off(&charge, ran + RENEWAL);
            let mark = "UPDATE holds SET amount = ?, alive_at = NULL WHERE account = ? AND id = ?";
            self.write(mark, params![used as i64, name, id])?;
            self.save_account(name, account)?;
        }
        Ok(Some(account))
    }

    pub(super) fn renew_holds(&self, process: &str) -> Outcome {
        let renew =
            "UPDATE holds SET alive_at = ? WHERE alive_at < ? AND process = ? AND taken_at > ?";
        let [now, due, too_old] =
            [Duration::ZERO, RENEWAL, HOLD_LIFE].map(|ago| millis(self.now - ago));
        self.write(renew, params![now, due, process, too_old])?;
        Ok(())
    }

    pub(super) fn forget_ended_accounts(&self) -> Outcome {
        let now = millis(self.now);
        self.write(
            "DELETE FROM holds WHERE account IN (SELECT name FROM accounts WHERE until <= ?)",
            [now],
        )?;
        self.write("DELETE FROM accounts WHERE until <= ?", [now])?;
        let too_old = millis(self.now - HOLD_LIFE);
        self.write(
            "DELETE FROM holds WHERE alive_at ISNULL AND taken_at < ?",
            [too_old],
        )?;
        Ok(())
    }
}
