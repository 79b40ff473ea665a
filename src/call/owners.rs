//! Remembers which target made each piece of stored state.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::types::target::Target;

/// The ids in each of the two generations.
const GENERATION: usize = 500_000;

/// Which target made each stored response, file or container. Clones share what they know.
///
/// Where its routes span accounts, Fallback adds this to an HTTP request's extensions, and Classify puts in the ids that
/// the answer names. It keeps a hash of each in two generations. When the newer is full, the older is forgotten.
#[derive(Clone, Default)]
pub struct Owners(Arc<Mutex<Generations>>);

#[derive(Default)]
struct Generations {
    hasher: RandomState,
    newer: HashMap<u64, Target>,
    older: HashMap<u64, Target>,
}

impl Generations {
    fn insert(&mut self, id: &[u8], owner: Target) {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(self.hasher.hash_one(id), owner);
    }
}

impl Owners {
    /// Notes that a target made what has this id.
    pub fn insert(&self, id: &[u8], owner: &Target) {
        self.0.lock().insert(id, owner.listed().clone());
    }

    /// Who made what has this id. Asking keeps it remembered for longer.
    pub fn get(&self, id: &[u8]) -> Option<Target> {
        let mut known = self.0.lock();
        let hash = known.hasher.hash_one(id);
        let owner = known.newer.get(&hash).or(known.older.get(&hash))?.clone();
        known.insert(id, owner.clone());
        Some(owner)
    }
}

impl fmt::Debug for Owners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owners").finish_non_exhaustive()
    }
}
