//! A call's history and its audience: the failures so far, and who hears of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::event::{Event, Observer};
use super::hook::contain;
use super::state::{Call, Completion, Inner};
use super::trace::Trace;
use crate::types::attempt::{Action, Attempt};
use crate::types::error::{Listing, ModelError};
use crate::types::target::Target;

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
            // A call that waits asks again and again, and its list would be all refusals.
            state.failures.pop_if(|last| last.is_same_refusal(&attempt));
            let index = state.failures.len();
            if index < MAX_LISTED {
                state.failures.push(attempt);
            }
            state.delivered = None;
            self.0.has_failed.store(true, Relaxed);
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
    #[inline]
    pub fn attempts(&self) -> Vec<Attempt> {
        if self.0.has_failed.load(Relaxed) {
            self.0.state.lock().failures.clone()
        } else {
            Vec::new()
        }
    }

    #[inline]
    pub(super) fn record_delivery(&self, target: &Target, completion: &Completion) {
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
        self.0.is_observed.store(true, Relaxed);
    }

    /// Whether anyone hears this call's events, so that it is worth the work of making one.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.0.is_observed.load(Relaxed)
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
    fn emit(&self, event: &Event<'_>) {
        // The code that is unwinding may still hold a lock that an observer wants.
        if std::thread::panicking() {
            return;
        }
        // Observers hear what a probe costs, and nothing that would pass for a caller's call.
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
        if !*self.is_observed.get_mut() {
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
