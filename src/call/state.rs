//! The state that all layers share for one call: its identity, its bounds, its failures and its observers.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tracing::Span;
use tracing::field::Empty;

use super::event::{Event, LONG_WAIT, Observer};
use super::requests::Requests;
use super::scope::{RunId, Scope, deadline_passed};
use super::settings::{CallSettings, Priority};
use super::telemetry::{Trace, described_span};
use crate::types::attempt::{Action, Attempt};
use crate::types::error::{Listing, ModelError};
use crate::types::hook::contain;
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::types::usage::Usage;
use crate::util::time::{later, rounded};

/// The default wait for an answer to begin, and the most that a target's other answers extend it to.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(60 * 60);
pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_secs(20 * 60);
pub(crate) const DEFAULT_MAX_ATTEMPTS: u32 = 12;

/// One call, across all its attempts and all layers. Clones are the same call.
///
/// Get it from [`ModelRequest::call`](crate::ModelRequest::call). Observers hear
/// [`Event::CallEnded`](crate::Event::CallEnded) when the last clone is dropped, so do not keep one.
#[derive(Clone)]
pub struct Call(pub(super) Arc<Inner>);

/// Refers to a call without keeping it from ending.
#[derive(Clone)]
pub(crate) struct WeakCall(Weak<Inner>);

pub(super) struct Inner {
    pub id: u64,
    pub started: Instant,
    pub span: Span,
    pub is_probe: bool,
    pub state: Mutex<State>,
    /// The response shares it, and so knows them after the call has ended.
    pub requests: Arc<Mutex<Requests>>,
}

#[derive(Default)]
pub(super) struct State {
    deadline: Option<Instant>,
    max_attempts: Option<u32>,
    /// The bounds of retry policies, which hold where the request sets none.
    default_timeout: Option<Duration>,
    default_max_attempts: Option<u32>,
    scopes: Vec<Scope>,
    /// Stands in for the run of a call that has no scope.
    own_run: Option<Scope>,
    tenant: Option<Arc<str>>,
    pub observers: Vec<Arc<dyn Observer>>,
    /// The task that enforces the bounds, which must hear when they tighten.
    enforcer: Option<Waker>,
    sent: u32,
    /// How far the default cap has been raised.
    extra_attempts: u32,
    /// Whether the application has said that the request acts.
    acts: Option<bool>,
    /// When the target that it waits for last answered anyone. The default timeout and deadline count from then.
    heard_at: Option<Instant>,
    /// Time that the default deadline does not count, spent on earlier targets or held in a queue. The next
    /// field has the waits that are still under way.
    held_for: Duration,
    holds: Option<(Instant, u32)>,
    /// How long after the call's start its own deadline was last restarted.
    restarted_after: Duration,
    pub failures: Vec<Attempt>,
    /// The answer that went to the caller, unless something has failed since.
    pub delivered: Option<(Target, Completion)>,
    /// `None` unless the call is traced.
    pub trace: Option<Box<Trace>>,
}

/// Whether an answer is complete, and its usage.
#[derive(Clone)]
pub(crate) enum Completion {
    Whole(Option<Usage>),
    /// Set when the stream ends well.
    Streamed(Arc<OnceLock<Option<Usage>>>),
}

impl Completion {
    /// `None` while a stream runs, and if it fails.
    pub(crate) fn get(&self) -> Option<Option<Usage>> {
        match self {
            Self::Whole(usage) => Some(*usage),
            Self::Streamed(usage) => usage.get().copied(),
        }
    }
}

impl State {
    fn deadline(&self, started: Instant) -> Instant {
        let own = self.own_deadline(started).unwrap_or_else(|| {
            let held_now = self
                .holds
                .map_or(Duration::ZERO, |(since, _)| since.elapsed());
            let counts_from = started + self.held_for + held_now;
            counts_from.max(self.heard_at.unwrap_or(started)) + DEFAULT_DEADLINE
        });
        self.scopes
            .iter()
            .filter_map(Scope::deadline)
            .fold(own, Instant::min)
    }

    fn own_deadline(&self, started: Instant) -> Option<Instant> {
        let by_policy = self.default_timeout.map(|timeout| later(started, timeout));
        Some(later(self.deadline.or(by_policy)?, self.restarted_after))
    }

    fn chosen_deadline(&self, started: Instant) -> Option<Instant> {
        let of_scopes = self.scopes.iter().filter_map(Scope::deadline);
        of_scopes.chain(self.own_deadline(started)).min()
    }

    fn max_attempts(&self) -> u32 {
        let by_default = DEFAULT_MAX_ATTEMPTS.saturating_add(self.extra_attempts);
        self.max_attempts
            .or(self.default_max_attempts)
            .unwrap_or(by_default)
    }

    /// A scope of the run that pays for the call.
    fn run(&mut self) -> &Scope {
        match self.scopes.first() {
            Some(scope) => scope,
            None => self.own_run.get_or_insert_with(Scope::detached),
        }
    }

    fn last_failure(&self) -> Option<ModelError> {
        self.failures
            .last()
            .map(|attempt| ModelError::new(attempt.kind, &attempt.message))
    }

    fn deadline_error(&self) -> ModelError {
        deadline_passed().because(self.last_failure().as_ref())
    }

    fn attempts_error(&self) -> ModelError {
        let cause = self.last_failure();
        let kind = cause.as_ref().map_or(Kind::Unknown, ModelError::kind);
        let message = format!("the call has used its {} attempts", self.max_attempts());
        ModelError::refusal(kind, "attempts_exhausted", message).because(cause.as_ref())
    }
}

fn tighten<T: Ord>(bound: &mut Option<T>, tighter: Option<T>) {
    *bound = bound.take().into_iter().chain(tighter).min();
}

impl Call {
    pub(super) fn start(target: &Target, settings: Option<&CallSettings>) -> Self {
        let probe_of = settings.and_then(|settings| settings.probe_of.clone());
        let is_probe = probe_of.is_some();
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Relaxed) + 1;
        let span = if is_probe {
            Span::none()
        } else {
            described_span!(
                "call",
                otel.name = Empty,
                otel.kind = "client",
                llm_tower.call_id = id as i64,
                llm_tower.queued = Empty
            )
        };
        let mut state = State {
            trace: (!span.is_disabled()).then(|| Box::new(Trace::new(target))),
            own_run: probe_of,
            ..State::default()
        };
        state.scopes.extend(CallSettings::starting_scope(settings));
        if let Some(settings) = settings {
            state.deadline = settings.deadline;
            state.max_attempts = settings.max_attempts;
            state.acts = settings.acts;
            state.tenant.clone_from(&settings.tenant);
            state.observers.clone_from(&settings.observers);
        }
        Self(Arc::new(Inner {
            id,
            started: Instant::now(),
            is_probe,
            span,
            state: Mutex::new(state),
            requests: Arc::default(),
        }))
    }

    pub(super) fn requests(&self) -> MutexGuard<'_, Requests> {
        self.0.requests.lock()
    }

    /// A number that no other call in this process has.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// When the first layer got the request.
    pub fn started(&self) -> Instant {
        self.0.started
    }

    /// When the whole answer, or a stream's first token, must have come.
    pub fn deadline(&self) -> Instant {
        self.0.state.lock().deadline(self.0.started)
    }

    /// The deadline, if the application has set one: on the request, a scope or a retry policy.
    pub fn chosen_deadline(&self) -> Option<Instant> {
        self.0.state.lock().chosen_deadline(self.0.started)
    }

    /// Says that the target which the call waits for answered somebody at this time. The default timeout, the
    /// default deadline and the time for which an outage is waited out then count from it.
    pub fn heard_from_target(&self, at: Instant) {
        let heard_at = &mut self.0.state.lock().heard_at;
        *heard_at = Some(at).max(*heard_at);
    }

    /// The latest time that [`heard_from_target`](Self::heard_from_target) was given.
    pub fn last_heard_from_target(&self) -> Option<Instant> {
        self.0.state.lock().heard_at
    }

    /// When a request that left at this time has waited too long for its answer, if the application has set no
    /// timeout. `None` if it has set a deadline, which takes the timeout's place.
    pub fn default_timeout_at(&self, sent_at: Instant) -> Option<Instant> {
        let state = self.0.state.lock();
        if state.chosen_deadline(self.0.started).is_some() {
            return None;
        }
        let counts_from = sent_at.max(state.heard_at.unwrap_or(sent_at));
        Some((counts_from + DEFAULT_TIMEOUT).min(sent_at + LONGEST_TIMEOUT))
    }

    /// Whether it is a [probe](crate::Route::probe), which Fallback sends and no caller waits for.
    pub fn is_probe(&self) -> bool {
        self.0.is_probe
    }

    /// Stops the clock of the default deadline until the result is dropped, as for a wait in a queue that
    /// has bounds of its own. A [chosen](Self::chosen_deadline) deadline runs on. The time counts as
    /// [queued](super::Timing::queued).
    pub fn hold_default_deadline(&self) -> DeadlineHold {
        let mut state = self.0.state.lock();
        let (_, count) = state.holds.get_or_insert((Instant::now(), 0));
        *count += 1;
        DeadlineHold(self.clone())
    }

    /// Keeps one request from counting against the default cap on attempts, since it only showed that the
    /// provider lets nobody in, or that a connection had died.
    /// A cap that the application has set counts it all the same.
    pub fn excuse_request(&self) {
        let mut state = self.0.state.lock();
        state.extra_attempts = state.extra_attempts.saturating_add(1);
    }

    /// Gives the call its default deadline and attempts afresh, for a turn at another target, with `kept` more
    /// attempts for those that come later. Bounds that the application has set stay as they are.
    pub fn renew_default_bounds(&self, kept: u32) {
        let now = Instant::now();
        let mut state = self.0.state.lock();
        state.extra_attempts = state.sent.saturating_add(kept);
        state.held_for = now - self.0.started;
        if let Some((since, _)) = &mut state.holds {
            *since = now;
        }
    }

    /// Gives the call the time afresh that it had at its start. A deadline only covers the wait for a stream to begin, so
    /// one that is continued needs this. A scope's deadline stays as it is.
    pub fn restart_deadline(&self) {
        self.0.state.lock().restarted_after = self.0.started.elapsed();
    }

    /// How many more requests may be sent.
    pub fn attempts_left(&self) -> u32 {
        let state = self.0.state.lock();
        state.max_attempts().saturating_sub(state.sent)
    }

    /// The same, if the application has capped them: on the request or in a retry policy.
    pub fn chosen_attempts_left(&self) -> Option<u32> {
        let state = self.0.state.lock();
        let cap = state.max_attempts.or(state.default_max_attempts)?;
        Some(cap.saturating_sub(state.sent))
    }

    /// How many requests have been sent.
    pub fn attempts_sent(&self) -> u32 {
        self.0.state.lock().sent
    }

    /// Whether any of them has not ended yet.
    pub fn has_request_in_flight(&self) -> bool {
        self.requests().has_any_in_flight()
    }

    /// Who pays.
    pub fn tenant(&self) -> Option<Arc<str>> {
        self.0.state.lock().tenant.clone()
    }

    /// The scope that the call began in, or else the first that was added.
    pub fn scope(&self) -> Option<Scope> {
        self.0.state.lock().scopes.first().cloned()
    }

    /// The call's `tracing` span.
    pub fn span(&self) -> &Span {
        &self.0.span
    }

    /// Sets the time and the attempts that the call gets where its request sets none. Of several such
    /// defaults, the tightest holds.
    pub fn set_default_bounds(&self, timeout: Option<Duration>, max_attempts: Option<u32>) {
        self.change_bounds(|state| {
            tighten(&mut state.default_timeout, timeout);
            tighten(&mut state.default_max_attempts, max_attempts);
        });
    }

    pub(super) fn tighten_bounds(&self, deadline: Option<Instant>, max_attempts: Option<u32>) {
        self.change_bounds(|state| {
            tighten(&mut state.deadline, deadline);
            tighten(&mut state.max_attempts, max_attempts);
        });
    }

    pub(super) fn add_scope(&self, scope: &Scope) {
        self.change_bounds(|state| {
            if !state.scopes.iter().any(|known| known.is_same(scope)) {
                state.scopes.push(scope.clone());
            }
        });
    }

    fn change_bounds(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.state.lock();
        change(&mut state);
        let enforcer = state.enforcer.take();
        drop(state);
        if let Some(enforcer) = enforcer {
            enforcer.wake();
        }
    }

    /// Has this task woken when the bounds next change.
    pub(super) fn watch_bounds(&self, waker: &Waker) {
        self.0.state.lock().enforcer = Some(waker.clone());
    }

    pub(super) fn set_acts(&self, acts: bool) {
        self.0.state.lock().acts = Some(acts);
    }

    pub(crate) fn is_marked_as_acting(&self) -> Option<bool> {
        self.0.state.lock().acts
    }

    /// The settings of a probe that is made for this call: it has the same payers and observers.
    pub(super) fn probe_settings(&self) -> CallSettings {
        let mut state = self.0.state.lock();
        CallSettings {
            priority: Priority::High,
            tenant: state.tenant.clone(),
            observers: state.observers.clone(),
            probe_of: Some(state.run().clone()),
            ..CallSettings::default()
        }
    }

    pub(super) fn set_tenant(&self, tenant: Arc<str>) {
        self.0.state.lock().tenant = Some(tenant);
    }

    /// The call's scopes, from the one at this index on.
    pub(super) fn scopes_from(&self, first: usize) -> Vec<Scope> {
        self.0.state.lock().scopes[first..].to_vec()
    }

    pub(crate) fn run_id(&self) -> RunId {
        self.0.state.lock().run().run_id()
    }

    pub(crate) fn deadline_error(&self) -> ModelError {
        self.0.state.lock().deadline_error()
    }

    /// Counts a request that is about to leave, unless the bounds forbid it. Returns its number.
    pub(super) fn try_count_request(&self, now: Instant) -> Result<u32, ModelError> {
        let mut state = self.0.state.lock();
        if let Some(ended) = state.scopes.iter().find(|scope| scope.is_ended()) {
            return Err(ended.error());
        }
        if now >= state.deadline(self.0.started) {
            return Err(state.deadline_error());
        }
        if state.sent >= state.max_attempts() {
            return Err(state.attempts_error());
        }
        state.sent += 1;
        Ok(state.sent)
    }

    /// Counts a request that has left without asking. Returns its number.
    pub(super) fn count_request(&self) -> u32 {
        let mut state = self.0.state.lock();
        state.sent = state.sent.saturating_add(1);
        state.sent
    }

    pub(super) fn uncount_request(&self) {
        self.0.state.lock().sent -= 1;
    }

    pub(crate) fn downgrade(&self) -> WeakCall {
        WeakCall(Arc::downgrade(&self.0))
    }
}

/// From [`Call::hold_default_deadline`].
#[derive(Debug)]
#[must_use = "the deadline runs on as soon as this is dropped"]
pub struct DeadlineHold(Call);

impl Drop for DeadlineHold {
    fn drop(&mut self) {
        let Self(call) = self;
        let mut state = call.0.state.lock();
        let waited = match state.holds.take() {
            Some((since, 1)) => since.elapsed(),
            holds => {
                state.holds = holds.map(|(since, count)| (since, count - 1));
                return;
            }
        };
        state.held_for += waited;
        drop(state);
        call.note_wait(waited);
    }
}

impl Call {
    fn note_wait(&self, waited: Duration) {
        let mut requests = self.requests();
        requests.queued += waited;
        let in_all = requests.queued;
        drop(requests);
        if waited >= LONG_WAIT && !self.is_probe() {
            self.span().record("llm_tower.queued", in_all.as_secs_f64());
            tracing::info!(target: "llm_tower", parent: self.span(), call_id = self.id(), waited = %rounded(waited), "waited in a queue");
        }
    }
}

impl WeakCall {
    pub(crate) fn upgrade(&self) -> Option<Call> {
        self.0.upgrade().map(Call)
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}

/// Attempts past this many still happen, and are not listed.
const MAX_LISTED: usize = 256;

impl Call {
    /// Lists a failure among the attempts and tells the observers, unless a layer below has. Either way
    /// the error comes back with all attempts so far.
    pub fn record_failure(&self, mut error: ModelError, target: &Target) -> ModelError {
        if !self.has_recorded(&error) {
            let target = error.target().unwrap_or(target).clone();
            let attempt = error.to_attempt(&target, self.0.started.elapsed());
            let mut state = self.0.state.lock();
            // A waiting call is refused again and again. Only the latest of equal refusals is kept, so that
            // they do not fill the list.
            state.failures.pop_if(|last| last.is_same_refusal(&attempt));
            let index = state.failures.len();
            if index < MAX_LISTED {
                state.failures.push(attempt);
            }
            state.delivered = None;
            drop(state);
            error = error.with_target(target.clone());
            error.set_listing(Listing::At {
                call: self.id(),
                index,
            });
            self.emit(&Event::Failed {
                target: &target,
                error: &error,
            });
        }
        error.set_attempts(self.attempts());
        error
    }

    /// False also for the error of another call, such as one that a layer made on the side.
    pub(super) fn has_recorded(&self, error: &ModelError) -> bool {
        match error.listing() {
            Listing::NotYet => false,
            Listing::At { call, .. } => call == self.id(),
            Listing::Never => true,
        }
    }

    /// Notes what is done about a failure that is recorded.
    pub fn record_action(&self, error: &ModelError, action: Action) {
        let Listing::At { index, .. } = error.listing() else {
            return;
        };
        if self.has_recorded(error)
            && let Some(attempt) = self.0.state.lock().failures.get_mut(index)
        {
            attempt.action = action;
            attempt.postponed = error.postponed_until();
        }
    }

    /// The attempts that have failed so far, in order.
    pub fn attempts(&self) -> Vec<Attempt> {
        self.0.state.lock().failures.clone()
    }

    /// How many of those were requests that it sent to this target.
    pub(crate) fn failures_at(&self, target: &Target) -> u32 {
        let is_there = |attempt: &&Attempt| attempt.sent && attempt.target == *target;
        self.0.state.lock().failures.iter().filter(is_there).count() as u32
    }

    pub(crate) fn record_delivery(&self, target: &Target, completion: &Completion) {
        if self.is_observed() {
            self.0.state.lock().delivered = Some((target.clone(), completion.clone()));
        }
    }

    /// Each layer adds its observers again for every attempt, so one that is known is not added twice.
    pub(super) fn add_observer(&self, observer: &Arc<dyn Observer>) {
        let mut state = self.0.state.lock();
        if !state
            .observers
            .iter()
            .any(|known| Arc::ptr_eq(known, observer))
        {
            state.observers.push(observer.clone());
        }
    }

    /// Whether anyone hears this call's events, so that it is worth the work of making one.
    pub fn is_observed(&self) -> bool {
        self.0.is_observed()
    }

    /// Adds to what the call's span will say, if it has one.
    pub(super) fn trace(&self, add: impl FnOnce(&mut Trace)) {
        if let Some(trace) = &mut self.0.state.lock().trace {
            add(trace);
        }
    }

    /// Tells the call's observers and `tracing` of an event.
    pub fn emit(&self, event: &Event<'_>) {
        self.0.emit(event);
    }
}

impl Inner {
    fn is_observed(&self) -> bool {
        !self.span.is_disabled() || !self.state.lock().observers.is_empty()
    }

    fn emit(&self, event: &Event<'_>) {
        // The code that is unwinding may still hold a lock that an observer wants.
        if std::thread::panicking() {
            return;
        }
        // A probe reports only its cost. Its other events would look like a caller's call to an observer.
        if self.is_probe && !matches!(event, Event::AttemptEnded { .. }) {
            return;
        }
        // An observer whose lock one panic has poisoned would otherwise fail every later call.
        _ = contain("subscriber", || event.trace(&self.span));
        let observers = self.state.lock().observers.clone();
        for observer in observers {
            _ = contain("observer", || observer.observe(event));
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.is_observed() {
            return;
        }
        let state = self.state.get_mut();
        let attempts = std::mem::take(&mut state.failures);
        let failure = attempts.last().filter(|_| state.delivered.is_none());
        if let Some(trace) = state.trace.take() {
            trace.record(&self.span, failure.map(|last| (&last.target, &*last.code)));
        }
        let complete = state
            .delivered
            .take()
            .filter(|(_, completion)| completion.get().is_some());
        let served_by = complete.as_ref().map(|(target, _)| target);
        self.emit(&Event::CallEnded {
            attempts: &attempts,
            served_by,
        });
    }
}
