use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;

use super::store::ConversationStore;

/// About what an entry takes beside its value.
const ENTRY_BYTES: usize = 320;

/// A [`ConversationStore`] in this process's memory. When it is full, it forgets what was used longest ago.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::conversation::{ConversationLayer, MemoryStore};
///
/// let layer = ConversationLayer::new(MemoryStore::new(1 << 30, Duration::from_secs(7 * 24 * 3_600)));
/// ```
pub struct MemoryStore {
    max_bytes: usize,
    life: Duration,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    by_key: HashMap<String, Entry>,
    /// The keys, by the number of their last use.
    by_use: BTreeMap<u64, String>,
    uses: u64,
    bytes: usize,
}

struct Entry {
    value: Bytes,
    last_use: u64,
    used_at: Instant,
}

impl MemoryStore {
    /// A store of at most `max_bytes`, which keeps each value for `life` after its last use.
    pub fn new(max_bytes: usize, life: Duration) -> Self {
        Self {
            max_bytes,
            life,
            entries: Mutex::default(),
        }
    }

    fn forget_old(&self, entries: &mut Entries) {
        while let Some(key) = entries.by_use.values().next().cloned() {
            let has_expired = entries.by_key[&key].used_at.elapsed() >= self.life;
            if !has_expired && entries.bytes <= self.max_bytes {
                break;
            }
            entries.remove(&key);
        }
    }
}

/// 256 MiB, and a day.
impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(256 << 20, Duration::from_secs(24 * 3_600))
    }
}

impl Entries {
    fn remove(&mut self, key: &str) -> Option<Bytes> {
        let entry = self.by_key.remove(key)?;
        self.by_use.remove(&entry.last_use);
        self.bytes -= entry.value.len() + ENTRY_BYTES;
        Some(entry.value)
    }

    fn insert(&mut self, key: &str, value: Bytes) {
        self.uses += 1;
        self.bytes += value.len() + ENTRY_BYTES;
        self.by_use.insert(self.uses, key.to_owned());
        let entry = Entry {
            value,
            last_use: self.uses,
            used_at: Instant::now(),
        };
        self.by_key.insert(key.to_owned(), entry);
    }
}

#[async_trait]
impl ConversationStore for MemoryStore {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, BoxError> {
        let mut entries = self.entries.lock();
        self.forget_old(&mut entries);
        let value = entries.remove(key);
        Ok(value.inspect(|value| entries.insert(key, value.clone())))
    }

    async fn put(&self, key: &str, value: Bytes) -> Result<(), BoxError> {
        let mut entries = self.entries.lock();
        entries.remove(key);
        // One that can never fit must not push out all the rest.
        if value.len() + ENTRY_BYTES <= self.max_bytes {
            entries.insert(key, value);
        }
        self.forget_old(&mut entries);
        Ok(())
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("bytes", &self.entries.lock().bytes)
            .finish_non_exhaustive()
    }
}
