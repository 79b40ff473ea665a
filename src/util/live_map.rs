//! A bounded map that forgets only what has ended, for state that must not be lost while it counts.

use std::borrow::Borrow;
use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

/// Past this many live entries, new ones are refused.
pub(crate) const MAX_LIVE_ENTRIES: usize = 1_000_000;
/// A sweep reads every entry, so a full map does not make one for each refusal.
const SWEEP_GAP_WHEN_FULL: Duration = Duration::from_secs(1);

/// Ask [`has_room_for`](Self::has_room_for) before each insertion.
pub(crate) struct LiveMap<K, V> {
    entries: HashMap<K, V>,
    /// New keys to meet before the next sweep. It grows with the map, so sweeps cost a constant for each key.
    until_sweep: usize,
    swept_at: Option<Instant>,
}

impl<K: Eq + Hash, V> LiveMap<K, V> {
    pub(crate) fn has_room_for<Q: Eq + Hash + ?Sized>(
        &mut self,
        key: &Q,
        now: Instant,
        mut is_live: impl FnMut(&mut V) -> bool,
    ) -> bool
    where
        K: Borrow<Q>,
    {
        if self.entries.contains_key(key) {
            return true;
        }
        let is_full = self.entries.len() >= MAX_LIVE_ENTRIES;
        let is_sweep_stale = self
            .swept_at
            .is_none_or(|at| now >= at + SWEEP_GAP_WHEN_FULL);
        if self.until_sweep == 0 || is_full && is_sweep_stale {
            self.swept_at = Some(now);
            self.entries.retain(|_, value| is_live(value));
            self.until_sweep = (self.entries.len() / 4).max(256);
        }
        self.until_sweep -= 1;
        self.entries.len() < MAX_LIVE_ENTRIES
    }
}

impl<K, V> Deref for LiveMap<K, V> {
    type Target = HashMap<K, V>;

    fn deref(&self) -> &HashMap<K, V> {
        &self.entries
    }
}

impl<K, V> DerefMut for LiveMap<K, V> {
    fn deref_mut(&mut self) -> &mut HashMap<K, V> {
        &mut self.entries
    }
}

impl<K, V> Default for LiveMap<K, V> {
    fn default() -> Self {
        Self {
            entries: HashMap::default(),
            until_sweep: 0,
            swept_at: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_has_room_as_soon_as_its_entries_have_ended() {
        let now = Instant::now();
        let mut map = LiveMap::default();
        map.extend((0..MAX_LIVE_ENTRIES).map(|key| (key, ())));
        assert!(!map.has_room_for(&usize::MAX, now, |()| true));
        assert!(map.has_room_for(&usize::MAX, now + SWEEP_GAP_WHEN_FULL, |()| false));
    }
}
