//! The calls that wait for room in an account, in order of arrival. Only the first of each line looks for room.
//!
//! An account has two lines. Calls that have already made an attempt go before new ones, so that the room which a call
//! frees by giving up an attempt goes to its own backup.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

/// The most calls that wait for one account.
pub(super) const MAX_WAITING: usize = 250_000;

/// Only accounts that somebody waits for have an entry.
#[derive(Clone, Default)]
pub(super) struct WaitingLines(Arc<Mutex<foldhash::HashMap<LineKey, Line>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LineKey {
    pub account: String,
    pub is_for_new_calls: bool,
}

#[derive(Default)]
struct Line {
    length: usize,
    /// tokio's lock is given out in the order that it was asked for.
    front: Arc<tokio::sync::Mutex<()>>,
}

/// A place in one account's line, which is given up when it is dropped.
pub(super) struct Place {
    lines: WaitingLines,
    pub line: LineKey,
    front: Option<OwnedMutexGuard<()>>,
}

impl WaitingLines {
    pub(super) fn has_line(&self, account: &str, is_for_new_calls: bool) -> bool {
        let lines = self.0.lock();
        let key = || LineKey {
            account: account.to_owned(),
            is_for_new_calls,
        };
        !lines.is_empty() && lines.contains_key(&key())
    }

    /// Waits to be first in line. `None` if the line is full.
    pub(super) async fn reach_front(&self, line: LineKey) -> Option<Place> {
        let front = self.join(&line)?;
        let mut place = Place {
            lines: self.clone(),
            line,
            front: None,
        };
        place.front = Some(front.lock_owned().await);
        Some(place)
    }

    fn join(&self, key: &LineKey) -> Option<Arc<tokio::sync::Mutex<()>>> {
        let mut lines = self.0.lock();
        let line = lines.entry(key.clone()).or_default();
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
        let Some(line) = lines.get_mut(&self.line) else {
            return;
        };
        line.length -= 1;
        if line.length == 0 {
            lines.remove(&self.line);
        }
    }
}
