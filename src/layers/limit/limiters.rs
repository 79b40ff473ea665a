//! Finds the limiters that a target's calls must pass.
//!
//! A limiter is one layer's settings around a queue. The queues are kept apart, so that a new layer can inherit them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, Once};

use super::limiter::{Limiter, State};
use super::limits::Limits;
use super::settings::{Settings, SharedLimits};
use crate::types::target::{Target, store_key};
use crate::util::state_map::StateMap;

#[derive(Default)]
pub(super) struct Limiters {
    pub settings: Arc<Settings>,
    /// Each target's own limiter, or its group's if it has no limits of its own. This one hears its
    /// headers and its 429s.
    pub by_target: StateMap<Target, Limiter>,
    by_group: Mutex<BTreeMap<String, Arc<Limiter>>>,
    queues: Arc<Queues>,
    /// The targets of the layer that the queues are inherited from.
    inherited: Vec<Target>,
    /// Counts the settings that the queues have had. Of two layers that share them, the later one's limits hold.
    generation: u64,
    is_applied: Once,
}

#[derive(Default)]
struct Queues {
    by_target: StateMap<Target, Mutex<State>>,
    by_group: Mutex<BTreeMap<String, Arc<Mutex<State>>>>,
}

impl Limiters {
    /// The same settings, with no state.
    pub(super) fn afresh(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            ..Self::default()
        }
    }

    pub(super) fn with_new_settings(self) -> Self {
        Self {
            by_target: StateMap::default(),
            by_group: Mutex::default(),
            generation: self.generation + 1,
            is_applied: Once::new(),
            ..self
        }
    }

    pub(super) fn inheriting(settings: Arc<Settings>, older: &Self) -> Self {
        Self {
            settings,
            queues: older.queues.clone(),
            inherited: older.by_target.keys(),
            generation: older.generation + 1,
            ..Self::default()
        }
    }

    /// Gives inherited queues the new limits, without waiting for their next call.
    pub(super) fn apply_to_queues(&self) {
        self.is_applied.call_once(|| {
            let groups = || self.settings.shared.values();
            let names: BTreeSet<&String> = groups().map(|group| &group.name).collect();
            self.queues
                .by_group
                .lock()
                .retain(|name, _| names.contains(name));
            for group in groups() {
                self.of_group(group);
            }
            for target in self.queues.by_target.keys().iter().chain(&self.inherited) {
                self.first(target);
            }
        });
    }

    pub(super) fn first(&self, target: &Target) -> Arc<Limiter> {
        let settings = &self.settings;
        self.by_target.get_or(target, || {
            // The 429s of a key that one request brings must not slow the whole group.
            let group = settings
                .shared
                .get(target)
                .filter(|_| target.listed() == target);
            match (settings.own.get(target), group) {
                (None, Some(group)) => self.of_group(group),
                (own, _) => {
                    let limits = own.unwrap_or(&settings.otherwise);
                    let state = self.queues.by_target.get_or(target, || State::new(limits));
                    self.limiter(state, limits, target.store_key(), false)
                }
            }
        })
    }

    /// The group's limiter, for a target that has passed `first`, its own.
    pub(super) fn second(&self, target: &Target, first: &Limiter) -> Option<Arc<Limiter>> {
        if first.is_group {
            return None;
        }
        Some(self.of_group(self.settings.shared.get(target)?))
    }

    fn of_group(&self, SharedLimits { name, limits }: &SharedLimits) -> Arc<Limiter> {
        let create = || {
            let mut queues = self.queues.by_group.lock();
            let state = queues
                .entry(name.clone())
                .or_insert_with(|| State::new(limits));
            self.limiter(state.clone(), limits, store_key(&[name]), true)
        };
        self.by_group
            .lock()
            .entry(name.clone())
            .or_insert_with(create)
            .clone()
    }

    fn limiter(
        &self,
        state: Arc<Mutex<State>>,
        limits: &Limits,
        store_key: String,
        is_group: bool,
    ) -> Arc<Limiter> {
        state.lock().keep_to(limits, self.generation);
        Arc::new(Limiter {
            state,
            is_group,
            limits: *limits,
            store_key,
            settings: self.settings.clone(),
        })
    }
}
