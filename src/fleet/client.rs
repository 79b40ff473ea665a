//! Asks a store within a time limit, and notices when it is away.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;

use super::store::Store;

/// Leaves a margin under the 100 ms that a decision may take.
const DECISION_TIME: Duration = Duration::from_millis(85);
/// A timer this late shows that the delay is this process's own, and the store then gets more time.
const STALL: Duration = Duration::from_millis(15);
const MAX_EXTENSIONS: u32 = 4;
const HEARTBEAT: Duration = Duration::from_millis(250);
/// Updates that may wait for the store at once, and how long most of them are worth sending.
const MAX_PENDING: usize = 500_000;
const UPDATE_LIFE: Duration = Duration::from_secs(60);

/// A [`Store`] as the layers use it: no decision takes over 100 ms, and while the store is away calls go
/// on without it. Give the same one to each layer, or to the [`StackLayer`](crate::StackLayer).
///
/// ```no_run
/// # #[cfg(feature = "redis")] fn main() -> Result<(), llm_tower::ConfigError> {
/// use llm_tower::{StackLayer, fleet::Fleet};
///
/// let stack = StackLayer::default().fleet(&Fleet::redis("redis://127.0.0.1:6379")?);
/// # Ok(()) }
/// # #[cfg(not(feature = "redis"))] fn main() {}
/// ```
#[derive(Clone)]
pub struct Fleet(Arc<Inner>);

struct Inner {
    store: Arc<dyn Store>,
    /// False if it keeps only what must outlast a process: accounts, and limits over long periods.
    shares_everything: bool,
    process: String,
    last_id: AtomicU64,
    is_beating: AtomicBool,
    is_away: AtomicBool,
    processes: AtomicU32,
    pending: Arc<Semaphore>,
}

impl Fleet {
    /// A fleet on any store.
    pub fn new(store: impl Store) -> Self {
        Self::on(Arc::new(store), true)
    }

    #[cfg(feature = "sqlite")]
    pub(crate) fn for_lasting_state(store: impl Store) -> Self {
        Self::on(Arc::new(store), false)
    }

    fn on(store: Arc<dyn Store>, shares_everything: bool) -> Self {
        // `fastrand` seeds itself from the clock, so two processes could draw the same id from it.
        let unique =
            std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
        let fleet = Self(Arc::new(Inner {
            store,
            shares_everything,
            process: format!("{unique:x}"),
            last_id: AtomicU64::new(0),
            is_beating: AtomicBool::new(false),
            is_away: AtomicBool::new(false),
            processes: AtomicU32::new(1),
            pending: Arc::new(Semaphore::new(MAX_PENDING)),
        }));
        fleet.start();
        fleet
    }

    /// A fleet on Redis or Valkey. It connects in the background: see [`RedisStore::open`](super::RedisStore::open) for the URL.
    #[cfg(feature = "redis")]
    pub fn redis(url: &str) -> Result<Self, crate::types::config_error::ConfigError> {
        super::redis::RedisStore::open(url).map(Self::new)
    }

    /// False from a failed or slow request to the store until its next good heartbeat.
    pub fn is_connected(&self) -> bool {
        !self.0.is_away.load(Relaxed)
    }

    /// Waits up to `limit` for the store to answer, and says whether it did. Call it at start-up, so
    /// that the first calls do not meet a connection that is still being made.
    pub async fn ready(&self, limit: Duration) -> bool {
        let answered = async {
            while !self.beat(limit).await {
                sleep(HEARTBEAT / 10).await;
            }
        };
        timeout(limit, answered).await.is_ok()
    }

    /// Waits up to `limit` for settlements that are still on their way. Call it before a process exits.
    pub async fn flush(&self, limit: Duration) -> bool {
        let settled = async {
            while self.0.pending.available_permits() < MAX_PENDING {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(limit, settled).await.is_ok()
    }

    pub(crate) fn has_store_of(&self, other: &Self) -> bool {
        let identity = self.store().identity();
        identity.is_some()
            && identity == other.store().identity()
            && self.shares_everything() == other.shares_everything()
    }

    pub(crate) fn shares_everything(&self) -> bool {
        self.0.shares_everything
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.0.store
    }

    pub(crate) fn new_id(&self) -> String {
        format!(
            "{}-{:x}",
            self.0.process,
            self.0.last_id.fetch_add(1, Relaxed)
        )
    }

    /// Whether half of the room for updates is taken, which leaves the rest for calls in flight.
    pub(crate) fn is_backlogged(&self) -> bool {
        self.0.pending.available_permits() < MAX_PENDING / 2
    }

    /// How many processes divide each limit between them without the store's help.
    pub(crate) fn share(&self) -> u32 {
        if self.is_connected() {
            1
        } else {
            self.0.processes.load(Relaxed)
        }
    }

    /// Runs a decision, unless the store is away. `None` means that it gave no answer.
    pub(crate) async fn ask<T>(
        &self,
        decision: impl Future<Output = Result<T, BoxError>>,
    ) -> Option<T> {
        self.start();
        if self.is_connected() {
            self.within(DECISION_TIME, decision).await
        } else {
            None
        }
    }

    /// Sends an update in the background, again and again for a minute if the store is away.
    pub(crate) fn tell<F>(&self, update: impl Fn(Arc<dyn Store>) -> F + Send + 'static)
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.tell_for(UPDATE_LIFE, update);
    }

    /// The same, for an update that is worth sending for this long.
    pub(crate) fn tell_for<F>(
        &self,
        life: Duration,
        update: impl Fn(Arc<dyn Store>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let mut begun = None;
        if self.store().is_embedded() && self.is_connected() {
            let mut first_try = Box::pin(update(self.0.store.clone()));
            match first_try.as_mut().now_or_never() {
                Some(Ok(())) => return,
                Some(Err(_)) => {}
                None => begun = Some(first_try),
            }
        }
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let Ok(place) = self.0.pending.clone().try_acquire_owned() else {
            return;
        };
        let fleet = self.clone();
        runtime.spawn(async move {
            let since = Instant::now();
            while since.elapsed() < life {
                if fleet.is_connected() {
                    let next_try = || Box::pin(update(fleet.0.store.clone()));
                    let sending = begun.take().unwrap_or_else(next_try);
                    if fleet
                        .within(Duration::from_secs(1), sending)
                        .await
                        .is_some()
                    {
                        break;
                    }
                }
                sleep(HEARTBEAT).await;
            }
            drop(place);
        });
    }

    async fn within<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = Result<T, BoxError>>,
    ) -> Option<T> {
        // A store that panics is away like any other, and the heartbeat must live to see it return.
        let request = AssertUnwindSafe(request)
            .catch_unwind()
            .map(|it| it.unwrap_or_else(|_| Err("it panicked".into())));
        let mut request = pin!(request);
        let mut extensions = 0..MAX_EXTENSIONS;
        let cause = loop {
            let asked = Instant::now();
            match timeout(limit, &mut request).await {
                Ok(Ok(answer)) => return Some(answer),
                Ok(Err(error)) => break error.to_string(),
                Err(_) if asked.elapsed() > limit + STALL && extensions.next().is_some() => {}
                Err(_) => break "no answer in time".to_owned(),
            }
        };
        if !self.0.is_away.swap(true, Relaxed) {
            tracing::warn!(target: "llm_tower", cause, "the fleet's store is away: limits use a local share, budgets wait and then refuse");
        }
        None
    }

    async fn beat(&self, limit: Duration) -> bool {
        let Some(processes) = self
            .within(limit, self.store().heartbeat(&self.0.process))
            .await
        else {
            return false;
        };
        self.0.processes.store(processes.max(1), Relaxed);
        if self.0.is_away.swap(false, Relaxed) {
            tracing::info!(target: "llm_tower", "the fleet's store is back");
        }
        true
    }

    fn start(&self) {
        if !self.0.is_beating.load(Relaxed)
            && let Ok(runtime) = Handle::try_current()
            && !self.0.is_beating.swap(true, Relaxed)
        {
            runtime.spawn(keep_beating(Arc::downgrade(&self.0)));
        }
    }
}

async fn keep_beating(fleet: Weak<Inner>) -> Option<()> {
    // The first beat also makes the connection.
    Fleet(fleet.upgrade()?).beat(Duration::from_secs(2)).await;
    loop {
        sleep(HEARTBEAT).await;
        Fleet(fleet.upgrade()?).beat(DECISION_TIME).await;
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet")
            .field("is_connected", &self.is_connected())
            .finish_non_exhaustive()
    }
}
