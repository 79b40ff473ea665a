//! One attempt's state: whether it was sent, how it ended, and the guards that wait for that.
//!
//! A clone of a request is a new attempt, and a child of the one that it was cloned from. Whatever
//! happens to a child also happens to its ancestors. So a guard above Retry, which covers several
//! attempts, hears how the last of them ended.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::ending::{Bill, Ending};
use super::hook::contain;
use super::state::Call;
use crate::types::error::ModelError;
use crate::types::quota::Quota;
use crate::types::target::Target;

type Biller = Arc<dyn Fn(Ending) -> Bill + Send + Sync>;

/// Something that a layer holds for the length of an attempt, such as a permit or a reservation.
///
/// Hang one on an attempt with [`Guarded`](crate::call::Guarded). For a stream it outlives the layer's
/// future, and ends just before the caller gets the last event.
pub trait Guard: Send + 'static {
    /// Hears the limits in the provider's headers, if there are any, before the ending.
    fn quota(&mut self, _quota: &Quota) {}

    /// Hears the ending, exactly once, also if the call is dropped.
    ///
    /// `error` is why the attempt failed, as this layer sees it, and the guard may say on it when to
    /// resume. With no error, the attempt has succeeded if it is `Finished`, and otherwise its caller
    /// lost interest.
    fn end(&mut self, attempt: &AttemptHandle, ending: Ending, error: Option<&mut ModelError>);
}

/// One attempt of a call. Get it from [`ModelRequest::attempt`](crate::ModelRequest::attempt).
#[derive(Clone)]
pub struct AttemptHandle(Arc<Inner>);

struct Inner {
    call: Call,
    target: Target,
    parent: Option<AttemptHandle>,
    /// The request is with a service that has not said what it does with it.
    is_forwarded: AtomicBool,
    is_discounted: AtomicBool,
    is_parked: AtomicBool,
    requests_sent: AtomicU32,
    /// When the last of them left, in nanoseconds since the call started.
    last_sent_at: AtomicU64,
    state: Mutex<State>,
}

struct State {
    /// Kept only for observers.
    forwarded_at: Option<Instant>,
    requests_ended: u32,
    ending: Ending,
    /// Why the last request failed, for a stream that fails before the layers above have seen it.
    error: Option<ModelError>,
    /// Why its future is about to be dropped, if that counts against its target.
    abandoned_for: Option<ModelError>,
    quota: Option<Box<Quota>>,
    biller: Option<Biller>,
    /// Guards whose layers are done while a request is still in flight.
    waiting: Vec<WaitingGuard>,
}

struct WaitingGuard {
    guard: Box<dyn Guard>,
    /// The failure that its layer saw, such as a timeout of tower's.
    error: Option<ModelError>,
}

impl Inner {
    #[inline]
    fn has_request_in_flight(&self, state: &State) -> bool {
        self.requests_sent.load(Relaxed) > state.requests_ended
    }
}

impl AttemptHandle {
    #[inline]
    pub(super) fn first(call: Call, target: &Target) -> Self {
        Self::new(call, None, target)
    }

    pub(super) fn into_child(self, target: &Target) -> Self {
        // Whoever has the parent has cloned it, so it is not a service that sends it.
        self.set_forwarded(false);
        Self::new(self.call().clone(), Some(self), target)
    }

    #[inline]
    fn new(call: Call, parent: Option<Self>, target: &Target) -> Self {
        let state = State {
            forwarded_at: None,
            requests_ended: 0,
            ending: Ending::NotSent,
            error: None,
            abandoned_for: None,
            quota: None,
            biller: None,
            waiting: Vec::new(),
        };
        Self(Arc::new(Inner {
            call,
            target: target.clone(),
            parent,
            is_forwarded: AtomicBool::new(false),
            is_discounted: AtomicBool::new(false),
            is_parked: AtomicBool::new(false),
            requests_sent: AtomicU32::new(0),
            last_sent_at: AtomicU64::new(0),
            state: Mutex::new(state),
        }))
    }

    /// The call that it belongs to.
    #[inline]
    pub fn call(&self) -> &Call {
        &self.0.call
    }

    /// Who is tried.
    #[inline]
    pub fn target(&self) -> &Target {
        &self.0.target
    }

    /// Whether its request has left for the provider.
    #[inline]
    pub fn was_sent(&self) -> bool {
        self.0.requests_sent.load(Relaxed) > 0
    }

    /// When its latest request left, if any has.
    pub fn last_sent_at(&self) -> Option<Instant> {
        let after = Duration::from_nanos(self.0.last_sent_at.load(Relaxed));
        self.was_sent().then(|| self.call().started() + after)
    }

    /// The same, for as long as that request has not ended. `None` in a queue and between retries.
    pub fn in_flight_since(&self) -> Option<Instant> {
        let state = self.0.state.lock();
        if self.is_forwarded() && !self.was_sent() {
            // It is with a service that does not say when it sends.
            return Some(state.forwarded_at.unwrap_or(self.call().started()));
        }
        self.last_sent_at()
            .filter(|_| self.0.has_request_in_flight(&state))
    }

    /// Says what each ending is charged, for [`Event::AttemptEnded`](crate::Event::AttemptEnded).
    pub fn bill_with(&self, biller: impl Fn(Ending) -> Bill + Send + Sync + 'static) {
        self.0.state.lock().biller = Some(Arc::new(biller));
    }

    /// Says that it is so late that its answer, should one still come, does not end a streak of failures.
    pub fn discount(&self) {
        self.0.is_discounted.store(true, Relaxed);
    }

    /// Whether a layer has [discounted](Self::discount) it.
    #[inline]
    pub fn is_discounted(&self) -> bool {
        self.lineage()
            .any(|attempt| attempt.is_discounted.load(Relaxed))
    }

    /// Says that a layer is about to keep it waiting, as a budget may. A limiter above then lends its room to others.
    pub fn park(&self) {
        for attempt in self.lineage() {
            attempt.is_parked.store(true, Relaxed);
        }
    }

    /// Ends a [wait](Self::park), and returns once a limiter above has room for it again.
    pub async fn unpark(&self) {
        for attempt in self.lineage() {
            attempt.is_parked.store(false, Relaxed);
        }
        // The limiter sees the change, and polls the layers below no more until then.
        tokio::task::yield_now().await;
    }

    /// Whether a layer has [parked](Self::park) it.
    pub fn is_parked(&self) -> bool {
        self.0.is_parked.load(Relaxed)
    }

    /// Whether the provider finished its answer, even one that a layer has then rejected.
    pub(crate) fn was_answered(&self) -> bool {
        matches!(self.0.state.lock().ending, Ending::Finished { .. })
    }

    /// Says why this attempt's future is about to be dropped. Its guards then hear that failure, where they
    /// would otherwise take it that the caller had lost interest.
    pub fn abandon(&self, error: ModelError) {
        self.0.state.lock().abandoned_for = Some(error);
    }

    pub(super) fn abandoned_for(&self) -> Option<ModelError> {
        self.lineage()
            .find_map(|attempt| attempt.state.lock().abandoned_for.clone())
    }

    /// Records a failure as this attempt's: see [`Call::record_failure`].
    pub fn fail(&self, error: ModelError) -> ModelError {
        self.call().record_failure(error, self.target())
    }

    #[inline]
    pub(super) fn is_forwarded(&self) -> bool {
        self.0.is_forwarded.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_forwarded(&self, is_forwarded: bool) {
        self.0.is_forwarded.store(is_forwarded, Relaxed);
        if is_forwarded && self.call().is_observed() {
            self.0.state.lock().forwarded_at = Some(Instant::now());
        }
    }

    pub(super) fn forwarded_at(&self) -> Option<Instant> {
        self.0.state.lock().forwarded_at
    }

    fn lineage(&self) -> impl Iterator<Item = &Inner> {
        std::iter::successors(Some(self), |attempt| attempt.0.parent.as_ref())
            .map(|attempt| &*attempt.0)
    }

    #[inline]
    pub(super) fn request_left(&self, at: Instant) {
        let started = self.call().started();
        for attempt in self.lineage() {
            if at != started {
                attempt
                    .last_sent_at
                    .store((at - started).as_nanos() as u64, Relaxed);
            }
            let is_first = attempt.requests_sent.fetch_add(1, Relaxed) == 0;
            if !is_first {
                let mut state = attempt.state.lock();
                state.ending = Ending::NotSent;
                state.quota = None;
            }
        }
    }

    pub(super) fn quota_came(&self, quota: Quota) {
        for attempt in self.lineage() {
            attempt.state.lock().quota = Some(Box::new(quota));
        }
    }

    /// Notes how a request ended, and tells the guards that waited for it.
    #[inline]
    pub(super) fn request_ended(&self, ending: Ending, mut error: Option<&mut ModelError>) {
        for attempt in self.lineage() {
            let mut state = attempt.state.lock();
            state.requests_ended += 1;
            // The loser of a race ends after the winner, and must not take its place.
            let has_winner =
                matches!(state.ending, Ending::Finished { .. }) && state.error.is_none();
            if !has_winner {
                state.ending = ending;
                state.error = error.as_deref().cloned();
            }
            if attempt.has_request_in_flight(&state) {
                continue;
            }
            let ending = state.ending;
            let waiting = std::mem::take(&mut state.waiting);
            drop(state);
            for WaitingGuard {
                mut guard,
                error: mut own_error,
            } in waiting
            {
                let error = own_error
                    .as_mut()
                    .or(error.as_deref_mut().filter(|_| !has_winner));
                _ = contain("guard", || guard.end(self, ending, error));
            }
        }
    }

    pub(super) fn bill(&self, ending: Ending) -> Option<Bill> {
        let biller = self
            .lineage()
            .find_map(|attempt| attempt.state.lock().biller.clone())?;
        contain("biller", || biller(ending)).ok()
    }

    /// Ends a guard whose layer is done: now, or when the request that is in flight ends.
    ///
    /// `error` is the failure that the layer saw. It is `None` after an answer, and if the layer's
    /// future was dropped.
    #[inline]
    pub(super) fn settle(&self, mut guard: impl Guard, error: Option<&mut ModelError>) {
        let mut state = self.0.state.lock();
        if let Some(quota) = state.quota.as_deref().copied() {
            MutexGuard::unlocked(&mut state, || _ = contain("guard", || guard.quota(&quota)));
        }
        if self.0.has_request_in_flight(&state) {
            state.waiting.push(WaitingGuard {
                guard: Box::new(guard),
                error: error.cloned(),
            });
            return;
        }
        let ending = state.ending;
        let mut last_error = if error.is_none() {
            state.error.clone()
        } else {
            None
        };
        drop(state);
        _ = contain("guard", || {
            guard.end(self, ending, error.or(last_error.as_mut()))
        });
    }
}

impl fmt::Debug for AttemptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttemptHandle")
            .field("target", &self.target())
            .field("was_sent", &self.was_sent())
            .finish_non_exhaustive()
    }
}
