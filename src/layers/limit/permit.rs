//! The guard that holds a call's room until its attempt ends, and tells the limiter what it taught.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::buckets::Reservation;
use super::cost::settled_cost;
use super::limiter::Limiter;
use super::pacing::pacer::Advice;
use super::pacing::verdicts::{Sent, Throttle};
use super::queue::Queue;
use super::room::{Admitted, CallKey};
use super::sharing::Lease;
use crate::call::alternatives::{Alternatives, MAX_QUEUE_WAIT};
use crate::call::attempt::{AttemptHandle, Guard};
use crate::call::ending::Ending;
use crate::call::settings::Priority;
use crate::call::state::Call;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::types::kind_defaults::Pause;
use crate::types::quota::Quota;
use crate::types::usage::Estimate;

/// The pause after a failure that is no throttle and states no wait.
const BRIEF_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Permit {
    pub limiter: Arc<Limiter>,
    /// `None` once the room is given back.
    key: Option<CallKey>,
    pub holder: Holder,
    /// Most calls hold nothing more.
    more: Option<Box<More>>,
}

/// What the limiter needs to know of a request once it has been passed on.
#[derive(Clone, Copy)]
pub(super) struct Holder {
    pub estimate: Estimate,
    pub alternatives: Alternatives,
    pub priority: Priority,
    /// A probe is unlike any caller's request, so neither its usage nor its overloads teach anything.
    pub is_probe: bool,
}

#[derive(Default)]
struct More {
    /// The same room in a fleet's store.
    leases: Vec<Lease>,
    /// Room in a limit that the target shares, beside its own.
    shared: Option<Permit>,
}

impl Permit {
    pub(super) fn new(limiter: Arc<Limiter>, key: CallKey, holder: Holder) -> Self {
        Self {
            limiter,
            key: Some(key),
            holder,
            more: None,
        }
    }

    pub(super) fn reservation(&self) -> Option<Reservation> {
        Some(self.limiter.lock().queue.room.calls[self.key?].reservation)
    }

    pub(super) fn add_lease(&mut self, lease: Lease) {
        self.more.get_or_insert_default().leases.push(lease);
    }

    pub(super) fn add_shared(&mut self, shared: Permit) {
        self.more.get_or_insert_default().shared = Some(shared);
    }

    /// Gives the room back unused. Returns the limiter of a shared limit, if it had room in one.
    pub(super) fn give_back(&mut self) -> Option<Arc<Limiter>> {
        let shared = self.more.as_ref().and_then(|more| more.shared.as_ref());
        let shared = shared.map(|permit| permit.limiter.clone());
        self.release(Ending::NotSent, None);
        shared
    }

    /// Notes that a call which had to wait is leaving now.
    pub(super) fn depart(&self) {
        let now = Instant::now();
        let mut state = self.limiter.lock();
        if let Some(key) = self.key {
            state.queue.room.send(key, now);
            state.advance(now);
        }
        drop(state);
        if let Some(shared) = self.more.as_ref().and_then(|more| more.shared.as_ref()) {
            shared.depart();
        }
    }

    fn release(&mut self, ending: Ending, failure: Option<(&Call, &mut ModelError)>) {
        let Some(key) = self.key.take() else {
            return;
        };
        let succeeded = failure.is_none() && matches!(ending, Ending::Finished { .. });
        let mut state = self.limiter.lock();
        let queue = &mut state.queue;
        let Admitted {
            reservation, sent, ..
        } = queue.room.calls.remove(key);

        let mut pause = None;
        let mut was_overloaded = false;
        match (sent, failure) {
            (None, _) => queue.room.pacer.withdraw(),
            (Some(sent), Some((call, error))) => {
                pause = self.learn_from_failure(queue, sent, ending, call, error);
                was_overloaded = error.kind() == Kind::Overloaded && !error.is_refusal();
            }
            (Some(sent), None) => {
                queue.room.pacer.ended(sent, ending != Ending::NotSent);
                if succeeded {
                    queue.room.billing.succeeded(sent.at);
                }
            }
        }
        let estimate = self.holder.estimate;
        let mut usage = ending.usage();
        if succeeded && estimate.is_unknown() && !queue.room.typical.has_seen_an_answer() {
            // A target that reports no usage gives us none to count, and its calls need not go alone for ever.
            usage.get_or_insert_default();
        }
        if let Some(usage) = usage.filter(|_| !self.holder.is_probe) {
            let is_rough = !estimate.exact && !estimate.is_unknown();
            queue
                .room
                .typical
                .learn(is_rough.then_some(estimate.input), 0, usage);
        }
        if was_overloaded {
            state.queue.refuse_all_in_outage(Instant::now());
        }
        let used = settled_cost(reservation.cost, ending);
        if used != reservation.cost || state.queue.depth() > 0 {
            let now = Instant::now();
            state.queue.room.buckets.settle(&reservation, used, now);
            state.advance(now);
        }
        drop(state);

        if let Some(mut more) = self.more.take() {
            for lease in more.leases.drain(..) {
                lease.end(used, pause, succeeded);
            }
            // The failure is the target's own, so the group does not learn from it.
            if let Some(shared) = &mut more.shared {
                shared.release(ending, None);
            }
        }
    }

    /// Tells the pacer of a failure, and the failed call what to do. Returns the pause that it sets, if any.
    fn learn_from_failure(
        &self,
        queue: &mut Queue,
        sent: Sent,
        ending: Ending,
        call: &Call,
        error: &mut ModelError,
    ) -> Option<Duration> {
        let now = Instant::now();
        let tokens_are_short = queue.depth() > 0 && queue.room.buckets.counts_tokens();
        let room = &mut queue.room;
        let is_billing = error.kind() == Kind::QuotaExhausted
            && !error.is_refusal()
            && error.retry_after().is_none();
        if is_billing && room.billing.denied(now) {
            error.overturn(Kind::RateLimited);
        }
        let has_no_backup = self.holder.alternatives.is_sole_target() && !self.holder.is_probe;
        let is_overload = has_no_backup && self.limiter.is_slowed_by_overload(error);
        if !is_overload && !self.limiter.pauses_for(error) {
            room.pacer.ended(sent, ending != Ending::NotSent);
            return None;
        }
        let is_rate_limit = is_overload || error.kind().defaults().pause == Pause::Always;
        let tries_here = error.target().map_or(0, |target| call.failures_at(target));
        let throttle = Throttle {
            call_id: call.id(),
            tries: tries_here,
            came_at: now,
            stated_wait: error
                .retry_after()
                .or((!is_rate_limit).then_some(BRIEF_PAUSE)),
            is_rate_limit,
            cause: error.summary(),
        };
        let advice = room.pacer.throttled(sent, throttle);
        if is_overload {
            call.heard_from_target(room.pacer.throttled_since().unwrap_or(now));
        }

        let is_excused = is_rate_limit
            && advice != Advice::BackOff
            && (is_overload || room.pacer.throttled_for(now) < MAX_QUEUE_WAIT);
        if is_excused {
            call.excuse_request();
        }
        // Stray 429s can hit one call several times, so it may back off as often as its cap on attempts allows.
        let by_itself = Resume::AfterBackoff(error.retry_after().unwrap_or_default());
        let resume = match advice {
            Advice::Queue(wait) => Resume::InQueue(wait),
            Advice::BackOffExcused if is_excused => by_itself,
            Advice::BackOffExcused => Resume::Never,
            Advice::BackOff => {
                match room
                    .pacer
                    .time_to_save_up(sent.size, tries_here, tokens_are_short, now)
                {
                    Some(wait) => {
                        room.hold(now + wait);
                        Resume::InQueue(wait)
                    }
                    None => by_itself,
                }
            }
        };
        if !error.forbids_retry() {
            error.set_resume(Some(resume));
        }
        match advice {
            Advice::Queue(wait) if !wait.is_zero() => Some(wait),
            _ => None,
        }
    }
}

impl Guard for Permit {
    fn quota(&mut self, quota: &Quota) {
        let Some(reservation) = self.reservation() else {
            return;
        };
        let now = Instant::now();
        let mut state = self.limiter.lock();
        state.queue.room.buckets.learn(&reservation, quota, now);
        // The next call is only woken here and not admitted, since this call's ending may be about to pause
        // the target.
        state.queue.wake_next();
        if let Some(lease) = self.more.as_mut().and_then(|more| more.leases.first_mut()) {
            lease.quota = *quota;
        }
    }

    fn end(&mut self, attempt: &AttemptHandle, ending: Ending, error: Option<&mut ModelError>) {
        self.release(ending, error.map(|error| (attempt.call(), error)));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.key.is_some() {
            self.release(Ending::NotSent, None);
        }
    }
}
