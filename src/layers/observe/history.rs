use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::call::event::{Event, Observer};
use crate::types::attempt::Action;
use crate::types::kind::Kind;

/// The newest failed attempts that providers saw. Install a clone as an [`Observer`].
///
/// It saves and loads through serde, with a format version.
///
/// ```
/// use llm_tower::observe::{History, ObserveLayer};
///
/// let history = History::default();
/// let layer = ObserveLayer::new(history.clone());
/// let saved = serde_json::to_string(&history)?;
/// let loaded: History = serde_json::from_str(&saved)?;
/// assert_eq!(loaded.statistics(), history.statistics());
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Log", into = "Log")]
pub struct History(Arc<Mutex<Log>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Log {
    version: Version,
    capacity: usize,
    failures: VecDeque<Failure>,
}

/// One failed attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// When its call ended, in milliseconds since 1970.
    pub time_ms: u64,
    /// The provider's name.
    pub provider: String,
    /// The model's name.
    pub model: String,
    /// What went wrong.
    pub kind: Kind,
    /// The message, redacted.
    pub message: String,
    /// The call's earlier attempts on the same target.
    pub retry_count: u32,
    /// Whether the call was answered in the end.
    pub recovered: bool,
    /// Whether the call went on to another target.
    pub used_fallback: bool,
}

/// A [`History`], counted. It saves and loads through serde, with a format version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statistics {
    version: Version,
    /// One entry for each provider, model and kind, in that order.
    pub tallies: Vec<Tally>,
}

/// The failures of one kind on one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// The provider's name.
    pub provider: String,
    /// The model's name.
    pub model: String,
    /// What went wrong.
    pub kind: Kind,
    /// How often.
    pub failures: usize,
    /// How many of those were in calls that were answered in the end.
    pub recovered: usize,
    /// How many were in calls that went on to another target.
    pub used_fallback: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32")]
struct Version(u32);

const VERSION: Version = Version(1);

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        let unknown = || {
            format!(
                "this release reads format version {}, and the data has version {version}",
                VERSION.0
            )
        };
        (version == VERSION.0)
            .then_some(VERSION)
            .ok_or_else(unknown)
    }
}

impl History {
    /// Keeps the newest `capacity` failures. The default is 1,000.
    pub fn new(capacity: usize) -> Self {
        Log {
            version: VERSION,
            capacity,
            failures: VecDeque::new(),
        }
        .into()
    }

    /// The failures, oldest first.
    pub fn failures(&self) -> Vec<Failure> {
        self.0.lock().failures.iter().cloned().collect()
    }

    /// The failures, counted by target and kind.
    pub fn statistics(&self) -> Statistics {
        let mut tallies = BTreeMap::new();
        for Failure {
            provider,
            model,
            kind,
            recovered,
            used_fallback,
            ..
        } in self.failures()
        {
            let key = (provider.clone(), model.clone(), kind);
            let tally = tallies.entry(key).or_insert(Tally {
                provider,
                model,
                kind,
                failures: 0,
                recovered: 0,
                used_fallback: 0,
            });
            tally.failures += 1;
            tally.recovered += usize::from(recovered);
            tally.used_fallback += usize::from(used_fallback);
        }
        Statistics {
            version: VERSION,
            tallies: tallies.into_values().collect(),
        }
    }
}

impl Observer for History {
    fn observe(&self, event: &Event<'_>) {
        let Event::CallEnded {
            attempts: attempts @ [_, ..],
            served_by,
        } = *event
        else {
            return;
        };
        let time_ms = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_millis() as u64;
        let used_fallback = attempts
            .iter()
            .any(|attempt| matches!(attempt.action, Action::FellBack(_)));
        let sent = || {
            attempts
                .iter()
                .filter(|attempt| attempt.sent && attempt.kind != Kind::Local)
        };
        let mut log = self.0.lock();
        log.failures
            .extend(sent().enumerate().map(|(index, attempt)| {
                Failure {
                    time_ms,
                    provider: attempt.target.provider().to_owned(),
                    model: attempt.target.model().to_owned(),
                    kind: attempt.kind,
                    message: attempt.message.clone(),
                    retry_count: sent()
                        .take(index)
                        .filter(|earlier| earlier.target == attempt.target)
                        .count() as u32,
                    recovered: served_by.is_some(),
                    used_fallback,
                }
            }));
        let excess = log.failures.len().saturating_sub(log.capacity);
        log.failures.drain(..excess);
    }
}

impl Default for History {
    fn default() -> Self {
        Self::new(1_000)
    }
}

impl From<Log> for History {
    fn from(log: Log) -> Self {
        Self(Arc::new(Mutex::new(log)))
    }
}

impl From<History> for Log {
    fn from(history: History) -> Self {
        history.0.lock().clone()
    }
}
