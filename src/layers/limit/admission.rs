//! Gets a call its permit: at once, or after it has waited in each of its queues and in a fleet's store.

use std::future::poll_fn;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::cost::NOTHING;
use super::limiter::Limiter;
use super::permit::{Holder, Permit};
use super::queue::{Demand, WaiterKey};
use super::room::CallKey;
use super::sharing::{Lease, claims};
use crate::call::attempt::AttemptHandle;
use crate::call::event::Event;
use crate::call::request::ModelRequest;
use crate::call::state::Call;
use crate::types::error::ModelError;
use crate::types::target::Target;
use crate::util::time::later;

pub(super) type FuturePermit = BoxFuture<'static, Result<Permit, ModelError>>;

pub(super) enum Admission {
    Now(Permit),
    Later(FuturePermit),
}

/// Takes room if there is any, and otherwise a place in the queue. `shared` must be passed after `limiter`.
pub(super) fn apply_for_permit<P: 'static>(
    limiter: Arc<Limiter>,
    shared: Option<Arc<Limiter>>,
    request: &mut ModelRequest<P>,
) -> Result<Admission, ModelError> {
    let holder = Holder {
        estimate: request.estimate(),
        alternatives: request.alternatives().unwrap_or_default(),
        priority: request.priority(),
        is_probe: request.is_probe(),
    };
    let now = Instant::now();
    if shared.is_none() && limiter.fleet().is_none() {
        let mut state = limiter.lock();
        state.queue.room.check_fit(holder.estimate, now)?;
        if let Some(key) = state
            .queue
            .try_admit(holder.estimate, request.call().id(), now)
        {
            state.queue.room.send(key, now);
            drop(state);
            return Ok(Admission::Now(Permit::new(limiter, key, holder)));
        }
    }
    let applicant = Applicant::new(request.call().clone(), request.target().clone(), holder);
    applicant.queue_up(limiter, shared).map(Admission::Later)
}

/// Applies anew for an attempt that has given its permit back.
pub(super) fn apply_again(
    old: &Permit,
    shared: Option<Arc<Limiter>>,
    attempt: &AttemptHandle,
) -> Result<FuturePermit, ModelError> {
    let applicant = Applicant::new(attempt.call().clone(), attempt.target().clone(), old.holder);
    applicant.queue_up(old.limiter.clone(), shared)
}

/// A call that may have to wait.
struct Applicant {
    call: Call,
    target: Target,
    holder: Holder,
    /// Its cost is each limiter's to work out.
    demand: Demand,
}

enum Entry {
    Admitted(Permit),
    Queued(InQueue),
}

impl Applicant {
    fn new(call: Call, target: Target, holder: Holder) -> Self {
        let alternatives = holder.alternatives;
        let max_wait = alternatives.max_wait();
        let moves_on_at = max_wait.map(|wait| later(Instant::now(), wait));
        let leave_by = |deadline| {
            alternatives
                .leave_by(call.started(), deadline)
                .unwrap_or(deadline)
        };
        let demand = Demand {
            estimate: holder.estimate,
            cost: NOTHING,
            call_id: call.id(),
            tenant: call.tenant(),
            priority: holder.priority,
            arrival: call.started(),
            is_first_try: call.attempts_sent() == 0,
            give_up_at: moves_on_at
                .into_iter()
                .chain(call.chosen_deadline().map(leave_by))
                .min(),
            has_other_target: max_wait.is_some(),
        };
        Self {
            call,
            target,
            holder,
            demand,
        }
    }

    fn queue_up(
        self,
        limiter: Arc<Limiter>,
        shared: Option<Arc<Limiter>>,
    ) -> Result<FuturePermit, ModelError> {
        let entry = self.enter(&limiter)?;
        Ok(Box::pin(async move {
            let _deadline_waits = self.call.hold_default_deadline();
            let mut permit = self.wait(&limiter, entry).await?;
            if let Some(shared) = shared {
                let entry = self.enter(&shared)?;
                permit.add_shared(self.wait(&shared, entry).await?);
            }
            permit.depart();
            Ok(permit)
        }))
    }

    fn enter(&self, limiter: &Arc<Limiter>) -> Result<Entry, ModelError> {
        let now = Instant::now();
        let mut state = limiter.lock();
        let estimate = self.holder.estimate;
        state.queue.room.check_fit(estimate, now)?;
        if let Some(key) = state.queue.try_admit(estimate, self.call.id(), now) {
            return Ok(Entry::Admitted(Permit::new(
                limiter.clone(),
                key,
                self.holder,
            )));
        }
        let cost = state.queue.room.cost(estimate);
        let (key, expected) = state.queue.join(
            Demand {
                cost,
                ..self.demand.clone()
            },
            now,
        )?;
        let depth = state.queue.depth();
        drop(state);
        self.call.emit(&Event::Queued {
            target: &self.target,
            depth,
            expected,
        });
        Ok(Entry::Queued(InQueue {
            limiter: limiter.clone(),
            key: Some(key),
            call: self.call.clone(),
            target: self.target.clone(),
            since: now,
        }))
    }

    async fn wait(&self, limiter: &Arc<Limiter>, mut entry: Entry) -> Result<Permit, ModelError> {
        loop {
            let mut permit = match entry {
                Entry::Admitted(permit) => permit,
                Entry::Queued(in_queue) => {
                    Permit::new(limiter.clone(), in_queue.admitted().await?, self.holder)
                }
            };
            let Some((fleet, reservation)) = limiter
                .fleet()
                .and_then(|it| Some((it, permit.reservation()?)))
            else {
                return Ok(permit);
            };
            for claim in claims(limiter, fleet, reservation.cost) {
                // Boxed, so that calls with no fleet do not carry its size through the queue.
                permit.add_lease(
                    Box::pin(Lease::acquire(
                        claim,
                        limiter,
                        fleet,
                        self.demand.give_up_at,
                    ))
                    .await?,
                );
            }
            if fleet.share() <= reservation.sharers {
                return Ok(permit);
            }
            // The store has gone since the call was admitted, so it must now fit this process's share.
            drop(permit);
            entry = self.enter(limiter)?;
        }
    }
}

/// A place in a queue, which is given up if it is dropped.
struct InQueue {
    limiter: Arc<Limiter>,
    /// `None` once the queue has admitted or refused the call.
    key: Option<WaiterKey>,
    call: Call,
    target: Target,
    since: Instant,
}

impl InQueue {
    async fn admitted(mut self) -> Result<CallKey, ModelError> {
        let key = self.key.expect("it has a place until now");
        let result = poll_fn(|cx| self.limiter.poll_waiter(key, cx.waker())).await;
        self.key = None;
        if result.is_err()
            && let Some(since) = self.limiter.lock().queue.room.pacer.throttled_since()
        {
            self.call.heard_from_target(since);
        }
        result
    }
}

impl Drop for InQueue {
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        if let Some(key) = self.key {
            let now = Instant::now();
            state.queue.leave(key, now);
            state.advance(now);
        }
        let depth = state.queue.depth();
        drop(state);
        if self.call.is_observed() {
            self.call.emit(&Event::Dequeued {
                target: &self.target,
                depth,
                waited: self.since.elapsed(),
            });
        }
    }
}
