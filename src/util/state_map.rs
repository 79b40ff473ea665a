use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::RwLock;

/// How many targets (or tools) one layer keeps state for.
pub(crate) const MAX_ENTRIES: usize = 65_536;

/// State per key, bounded: when it is full, the least recently used half that no call holds is forgotten.
pub(crate) struct StateMap<K, V> {
    entries: RwLock<HashMap<K, Entry<V>>>,
    /// A clock that ticks on each insertion. An entry's age is the number of insertions since it was last
    /// used.
    clock: AtomicU64,
}

struct Entry<V> {
    value: Arc<V>,
    used: AtomicU64,
}

impl<K: Clone + Eq + Hash, V> StateMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        let now = self.clock.load(Relaxed);
        let entries = self.entries.read();
        let entry = entries.get(key)?;
        entry.used.store(now, Relaxed);
        Some(entry.value.clone())
    }

    pub(crate) fn get_or(&self, key: &K, create: impl FnOnce() -> Arc<V>) -> Arc<V> {
        self.get(key).unwrap_or_else(|| self.insert(key, create()))
    }

    fn insert(&self, key: &K, value: Arc<V>) -> Arc<V> {
        let mut entries = self.entries.write();
        let now = self.clock.fetch_add(1, Relaxed) + 1;
        // Sweeping only at multiples keeps insertion cheap even when every entry is held by a call.
        if entries.len() >= MAX_ENTRIES && now.is_multiple_of(MAX_ENTRIES as u64 / 16) {
            let mut ages: Vec<u64> = entries
                .values()
                .map(|entry| entry.used.load(Relaxed))
                .collect();
            let median = *ages.select_nth_unstable(entries.len() / 2).1;
            entries.retain(|_, entry| {
                entry.used.load(Relaxed) > median || Arc::strong_count(&entry.value) > 1
            });
        }
        entries
            .entry(key.clone())
            .or_insert(Entry {
                value,
                used: now.into(),
            })
            .value
            .clone()
    }

    pub(crate) fn keys(&self) -> Vec<K> {
        self.entries.read().keys().cloned().collect()
    }
}

impl<K, V> Default for StateMap<K, V> {
    fn default() -> Self {
        Self {
            entries: RwLock::default(),
            clock: AtomicU64::new(0),
        }
    }
}
