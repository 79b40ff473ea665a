//! The calls that wait for room in an account, in order of arrival. Only the first of each line looks for room.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

/// The most calls that wait for one account.
pub(super) const MAX_WAITING: usize = 250_000;

/// Only accounts that somebody waits for have an entry.
#[derive(Clone, Default)]
pub(super) struct WaitingLines(Arc<Mutex<foldhash::HashMap<String, Line>>>);

#[derive(Default)]
struct Line {
    length: usize,
    /// tokio's lock is given out in the order that it was asked for.
    front: Arc<tokio::sync::Mutex<()>>,
}

/// A place in one account's line, which is given up when it is dropped.
pub(super) struct Place {
    lines: WaitingLines,
    pub account: String,
    front: Option<OwnedMutexGuard<()>>,
}

impl WaitingLines {
    pub(super) fn has_line(&self, account: &str) -> bool {
        self.0.lock().contains_key(account)
    }

    /// Waits to be first in line. `None` if the line is full.
    pub(super) async fn reach_front(&self, account: &str) -> Option<Place> {
        let front = self.join(account)?;
        let mut place = Place {
            lines: self.clone(),
            account: account.to_owned(),
            front: None,
        };
        place.front = Some(front.lock_owned().await);
        Some(place)
    }

    fn join(&self, account: &str) -> Option<Arc<tokio::sync::Mutex<()>>> {
        let mut lines = self.0.lock();
        let line = lines.entry(account.to_owned()).or_default();
        if line.length == MAX_WAITING {
            return None;
        }
        line.length += 1;
        Some(line.front.clone())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let Some(line) = lines.get_mut(&self.account) else {
            return;
        };
        line.length -= 1;
        if line.length == 0 {
            lines.remove(&self.account);
        }
    }
}
