//! The [`Store`] in a file, for the processes of one machine.

mod accounts;
mod file;
mod limits;
mod tables;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::params;

use self::tables::{Outcome, Tables, instant, millis};
use self::writer::Writer;
use crate::fleet::store::{Admission, Charge, Claim, Levels, Notice, Settlement, Store};
use crate::types::config_error::ConfigError;
use crate::util::time::later;

/// What has ended is deleted at the first heartbeat, and then once in this many.
const BEATS_BETWEEN_SWEEPS: u32 = 2_400;

/// A [`Store`] in an SQLite file, which the processes of one machine can share.
///
/// To keep only budgets and daily limits in it, use [`StackLayer::state`](crate::StackLayer::state). In a
/// [`Fleet`](super::Fleet), it shares all that Redis does.
///
/// ```no_run
/// use llm_tower::BudgetLayer;
/// use llm_tower::budget::Budget;
/// use llm_tower::fleet::{Fleet, SqliteStore};
///
/// let layer = BudgetLayer::new([Budget::money("total", 5.0)]).fleet(&Fleet::new(SqliteStore::open("llm.db")?));
/// # Ok::<(), llm_tower::ConfigError>(())
/// ```
pub struct SqliteStore {
    path: PathBuf,
    writer: Arc<Writer>,
    /// Settlements whose answers have arrived, and which therefore need not be remembered.
    answered: Mutex<Vec<String>>,
    beats: AtomicU32,
}

impl SqliteStore {
    /// Opens the file, or creates it and its folder. One that is corrupt, is another program's or is from a newer
    /// release is an error, and is left as it is.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let unusable = |cause: &dyn fmt::Display| {
            ConfigError::new(format!("{} cannot be used: {cause}", path.display()))
        };
        // SQLite would take some relative names, such as `:memory:`, for no file at all.
        let path = std::path::absolute(path).map_err(|cause| unusable(&cause))?;
        let connection = file::open(&path).map_err(|cause| unusable(&cause))?;
        Ok(Self {
            path,
            writer: Writer::new(connection),
            answered: Mutex::default(),
            beats: AtomicU32::new(0),
        })
    }

    async fn settle_once(
        &self,
        id: &str,
        settle: impl Fn(&Tables<'_>, &str) -> Outcome + Send + 'static,
    ) -> Outcome {
        let answered = std::mem::take(&mut *self.answered.lock());
        let own_id = id.to_owned();
        let once = move |tables: &Tables<'_>| {
            if tables.is_new_settlement(&own_id, &answered)? {
                settle(tables, &own_id)?;
            }
            Ok(())
        };
        self.writer.run(once).await?;
        self.answered.lock().push(id.to_owned());
        Ok(())
    }
}

fn forget_what_has_ended(tables: &Tables<'_>) -> Outcome {
    tables.write("DELETE FROM limits WHERE until < ?", [millis(tables.now)])?;
    tables.write("DELETE FROM circuits WHERE until < ?", [millis(tables.now)])?;
    tables.forget_ended_accounts()
}

#[async_trait]
impl Store for SqliteStore {
    fn identity(&self) -> Option<String> {
        Some(format!("sqlite:{}", self.path.display()))
    }

    fn is_embedded(&self) -> bool {
        true
    }

    /// It counts no others, since that would keep an idle process writing.
    async fn heartbeat(&self, process: &str) -> Outcome<u32> {
        let process = process.to_owned();
        let sweeps = self
            .beats
            .fetch_add(1, Relaxed)
            .is_multiple_of(BEATS_BETWEEN_SWEEPS);
        let beat = move |tables: &Tables<'_>| {
            if sweeps {
                forget_what_has_ended(tables)?;
            }
            tables.renew_holds(&process)
        };
        self.writer.run(beat).await?;
        Ok(1)
    }

    async fn reserve(&self, claim: &Claim) -> Outcome<Admission> {
        let (admission, _) = self.reserve_and_read(claim).await?;
        Ok(admission)
    }

    async fn reserve_and_read(&self, claim: &Claim) -> Outcome<(Admission, Levels)> {
        let claim = claim.clone();
        self.writer.run(move |tables| tables.reserve(&claim)).await
    }

    async fn renew(&self, claim: &Claim) -> Outcome {
        let claim = claim.clone();
        self.writer
            .run(move |tables| tables.renew_lease(&claim))
            .await
    }

    async fn settle(&self, settlement: &Settlement) -> Outcome {
        let settlement = settlement.clone();
        self.writer
            .run(move |tables| tables.settle(&settlement))
            .await
    }

    async fn announce(&self, notice: &Notice) -> Outcome {
        let key = notice.target.store_key();
        let text = serde_json::to_string(notice)?;
        let open_for = notice.open_for;
        let save = move |tables: &Tables<'_>| {
            let until = millis(later(tables.now, open_for));
            tables.write(
                "REPLACE INTO circuits VALUES (?, ?, ?)",
                params![key, text, until],
            )
        };
        self.writer.run(save).await.map(drop)
    }

    async fn open_circuits(&self) -> Outcome<Vec<Notice>> {
        let find = |tables: &Tables<'_>| {
            let read =
                |row: &rusqlite::Row<'_>| Ok((row.get(0)?, instant(row.get(1)?) - tables.now));
            tables.rows(
                "SELECT notice, until FROM circuits WHERE until > ? LIMIT 1000",
                [millis(tables.now)],
                read,
            )
        };
        let open: Vec<(String, Duration)> = self.writer.run(find).await?;
        Ok(open
            .iter()
            .filter_map(|(text, left)| Notice::stored(text, *left))
            .collect())
    }

    async fn hold(&self, id: &str, charges: &[Charge]) -> Outcome<Option<usize>> {
        let id = id.to_owned();
        let charges = charges.to_vec();
        self.writer
            .run(move |tables| tables.hold(&id, &charges))
            .await
    }

    async fn spend(&self, id: &str, charges: &[Charge], used: &[u64]) -> Outcome {
        let spending: Vec<(Charge, u64)> =
            charges.iter().cloned().zip(used.iter().copied()).collect();
        let spend = move |tables: &Tables<'_>, id: &str| {
            spending
                .iter()
                .try_for_each(|(charge, used)| tables.spend(id, charge, *used))
        };
        self.settle_once(id, spend).await
    }

    async fn correct(&self, id: &str, charge: &Charge, ago: Duration, used: u64) -> Outcome {
        let charge = charge.clone();
        self.settle_once(id, move |tables, _| tables.correct(&charge, ago, used))
            .await
    }

    async fn spent(&self, account: &str) -> Outcome<u64> {
        let name = account.to_owned();
        let account = self
            .writer
            .run(move |tables| tables.read_account(&name))
            .await?;
        Ok(account.map_or(0, |account| account.spent))
    }

    async fn settled(&self, account: &str) -> Outcome<u64> {
        let name = account.to_owned();
        let account = self
            .writer
            .run(move |tables| tables.read_account(&name))
            .await?;
        Ok(account.map_or(0, |account| account.settled()))
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
