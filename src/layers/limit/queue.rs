//! One target's admission: a fair, bounded queue in front of its [`Room`]. It reads no clock.
//!
//! Calls are admitted strictly in the order of their [`Lines`], so a large one is never starved by small
//! ones. Whoever changes anything calls [`Queue::advance`], which admits and refuses all that it can and
//! says when to call it again. So no waiter keeps a timer, and none holds up the rest by not being polled.
//!
//! A call waits for as long as the queue moves, unless its caller has set a bound. It is refused when:
//!
//! - it could not start within that bound;
//! - the provider states a wait of more than 2 minutes;
//! - a limit over a long window, such as a day, has no room for it within 5 minutes;
//! - no call has been accepted for 5 minutes; or
//! - an overload has lasted for some seconds, and another trial has failed. Retry may then send it back.

use std::collections::BTreeSet;
use std::task::{Poll, Waker};
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;

use super::buckets::Windows;
use super::cost::{Cost, NOTHING};
use super::limits::Limits;
use super::lines::{Lines, Place, Tenant};
use super::opening::Opening;
use super::pacing::pacer::Entrance;
use super::refusals;
use super::room::{CallKey, Room};
use crate::call::alternatives::{MAX_QUEUE_WAIT, MAX_STATED_WAIT};
use crate::call::settings::Priority;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::usage::Estimate;
use crate::util::time::seconds;

const MAX_QUEUED: usize = 250_000;
/// Room that its waiter has not come for by then goes to the next in line.
const COLLECTION_TIME: Duration = Duration::from_secs(1);
/// Overloads that last for this long are an outage, and no longer a way to throttle.
const OUTAGE: Duration = Duration::from_secs(4);
/// The most seconds that a wait for a free slot is guessed to take.
const LONGEST_SLOT_GUESS: f64 = 60.0;

/// What a call asks of the queue.
#[derive(Clone, Debug)]
pub(super) struct Demand {
    pub estimate: Estimate,
    /// As expected when it joined, for the forecasts of those behind it. It is worked out anew when its turn comes.
    pub cost: Cost,
    pub call_id: u64,
    pub tenant: Tenant,
    pub priority: Priority,
    pub arrival: Instant,
    pub is_first_try: bool,
    /// The time by which it must have left the queue, if its caller or its route has set one.
    pub give_up_at: Option<Instant>,
    pub has_other_target: bool,
}

/// Names a waiter's entry in a [`Queue`].
pub(super) type WaiterKey = usize;

#[derive(Debug)]
struct Waiter {
    demand: Demand,
    place: Place,
    standing: WaiterState,
    waker: Waker,
}

#[derive(Debug)]
enum WaiterState {
    InLine,
    Admitted {
        key: CallKey,
        at: Instant,
    },
    /// It did not come for its room, and takes its place again when it is next polled.
    Away,
    Refused(ModelError),
}

#[derive(Debug)]
pub(super) struct Queue {
    pub room: Room,
    waiters: Slab<Waiter>,
    lines: Lines,
    /// The waiters in line that have a bound, and those that are admitted, each by its time.
    giving_up: BTreeSet<(Instant, WaiterKey)>,
    uncollected: BTreeSet<(Instant, WaiterKey)>,
    last_number: u64,
    /// The place of the call that last tried a shut provider. The next trial is the call behind it, so that
    /// one bad request cannot keep the provider shut.
    last_trial: Option<Place>,
}

impl Queue {
    pub(super) fn new(limits: &Limits, now: Instant) -> Self {
        Self {
            room: Room::new(limits, now),
            waiters: Slab::new(),
            lines: Lines::default(),
            giving_up: BTreeSet::new(),
            uncollected: BTreeSet::new(),
            last_number: 0,
            last_trial: None,
        }
    }

    pub(super) fn depth(&self) -> usize {
        self.lines.len()
    }

    /// Admits a call at once, if nobody is waiting and there is room.
    pub(super) fn try_admit(
        &mut self,
        estimate: Estimate,
        call_id: u64,
        now: Instant,
    ) -> Option<CallKey> {
        let can_go = self.depth() == 0 && self.room.opening(estimate, call_id, now).has_come(now);
        can_go.then(|| {
            self.room
                .admit(self.room.cost(estimate), Entrance::Straight, now)
        })
    }

    /// Gives a call its place and its expected wait, or refuses it.
    pub(super) fn join(
        &mut self,
        demand: Demand,
        now: Instant,
    ) -> Result<(WaiterKey, Duration), ModelError> {
        self.last_number += 1;
        let place = Place {
            priority: demand.priority,
            arrival: demand.arrival,
            is_first_try: demand.is_first_try,
            call_id: demand.call_id,
            number: self.last_number,
        };
        let ahead = self.lines.cost_ahead(&demand.tenant, place, demand.cost);
        let mut expected = self.room.expected_wait(demand.cost, ahead, now);
        if demand.has_other_target && self.room.pacer.pause(now).is_some() {
            // A provider that has been shut for long is likely to stay so.
            expected = expected.max(self.room.pacer.throttled_for(now));
        }

        self.check_hope(demand.cost, ahead, now)?;
        if self.depth() >= MAX_QUEUED {
            return Err(refusals::queue_full(MAX_QUEUED, expected));
        }
        // A guess is reason enough to try another target, but not to fail the call.
        let least = if self.room.pacer.is_guessing() && !demand.has_other_target {
            self.room.refill_wait(demand.cost, ahead, Windows::All, now)
        } else {
            expected
        };
        if demand
            .give_up_at
            .is_some_and(|at| at <= now || at < now + least)
        {
            return Err(self.out_of_time(expected, now));
        }
        let key = self.waiters.insert(Waiter {
            demand,
            place,
            standing: WaiterState::Away,
            waker: Waker::noop().clone(),
        });
        self.enter_line(key);
        Ok((key, expected))
    }

    /// Puts a waiter that was away back in line.
    pub(super) fn come_back(&mut self, key: WaiterKey) {
        if matches!(self.waiters[key].standing, WaiterState::Away) {
            self.enter_line(key);
        }
    }

    /// A waiter that is admitted or refused has left the queue.
    pub(super) fn poll(
        &mut self,
        key: WaiterKey,
        waker: &Waker,
    ) -> Poll<Result<CallKey, ModelError>> {
        let waiter = &mut self.waiters[key];
        if matches!(waiter.standing, WaiterState::InLine | WaiterState::Away) {
            waiter.waker.clone_from(waker);
            return Poll::Pending;
        }
        let standing = self.step_out(key);
        self.waiters.remove(key);
        match standing {
            WaiterState::Admitted { key, .. } => Poll::Ready(Ok(key)),
            WaiterState::Refused(error) => Poll::Ready(Err(error)),
            WaiterState::InLine | WaiterState::Away => unreachable!("checked above"),
        }
    }

    /// Takes a call out, and gives back any room that it was granted meanwhile.
    pub(super) fn leave(&mut self, key: WaiterKey, now: Instant) {
        self.send_away(key, now);
        self.waiters.remove(key);
    }

    /// Refuses every call in line, if a trial has just shown that an outage goes on.
    pub(super) fn refuse_all_in_outage(&mut self, now: Instant) {
        let pacer = &self.room.pacer;
        let pause = pacer
            .pause(now)
            .filter(|_| pacer.throttled_for(now) >= OUTAGE);
        let Some(refusal) = pause.map(|(_, cause)| refusals::still_overloaded(cause)) else {
            return;
        };
        while let Some(key) = self.lines.next(None) {
            self.settle(key, WaiterState::Refused(refusal.clone()));
        }
    }

    /// Wakes the next in line, though nothing has changed for it.
    pub(super) fn wake_next(&self) {
        if let Some(key) = self.lines.next(None) {
            self.waiters[key].waker.wake_by_ref();
        }
    }

    /// Admits and refuses all that it can. Returns when to do so again, if anyone is still in line.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Instant> {
        while self.depth() > 0
            && let Some(&(at, key)) = self.uncollected.first()
            && now >= at + COLLECTION_TIME
        {
            self.send_away(key, now);
        }
        let opening = self.serve_line(now);
        if self.refuse_those_out_of_time(now) {
            return self.advance(now);
        }
        let times = [
            opening?.time(),
            self.room.pacer.next_verdict(),
            self.room.buckets.next_stale(),
            self.giving_up.first().map(|(at, _)| *at),
            self.uncollected
                .first()
                .map(|(at, _)| *at + COLLECTION_TIME),
            self.stalled_at(now),
        ];
        times.into_iter().flatten().filter(|time| *time > now).min()
    }

    /// Admits or refuses calls in order. Returns the opening that the first of the rest waits for.
    fn serve_line(&mut self, now: Instant) -> Option<Opening> {
        self.room.buckets.forget_stale(now);
        loop {
            self.room.pacer.judge(now);
            let is_trial = self.room.pacer.pause(now).is_some();
            self.last_trial.take_if(|_| !is_trial);
            let key = self.lines.next(self.last_trial)?;
            let Demand {
                estimate, call_id, ..
            } = self.waiters[key].demand;
            let opening = self.room.opening(estimate, call_id, now);
            if opening.has_come(now) {
                self.last_trial = is_trial.then_some(self.waiters[key].place);
                self.admit(key, now);
            } else if let Err(error) = self.check_hope(self.room.cost(estimate), NOTHING, now) {
                self.settle(key, WaiterState::Refused(error));
            } else {
                return Some(opening);
            }
        }
    }

    fn admit(&mut self, key: WaiterKey, now: Instant) {
        let Demand {
            estimate,
            tenant,
            is_first_try,
            ..
        } = &self.waiters[key].demand;
        let cost = self.room.cost(*estimate);
        self.lines
            .charge(tenant, self.waiters[key].place, self.room.weight(cost));
        let entry = if *is_first_try {
            Entrance::Queued
        } else {
            Entrance::Retry
        };
        let call = self.room.admit(cost, entry, now);
        self.settle(key, WaiterState::Admitted { key: call, at: now });
        self.uncollected.insert((now, key));
    }

    /// Refuses those whose time is up, or will be before a pause ends. Says whether there were any.
    fn refuse_those_out_of_time(&mut self, now: Instant) -> bool {
        let depth_before = self.depth();
        let paused_until = now
            + self
                .room
                .pacer
                .pause(now)
                .map_or(Duration::ZERO, |(wait, _)| wait);
        while let Some(&(at, key)) = self.giving_up.first()
            && (at <= now || at < paused_until)
        {
            let Waiter { demand, place, .. } = &self.waiters[key];
            let ahead = self.lines.cost_ahead(&demand.tenant, *place, demand.cost);
            let expected = self.room.expected_wait(demand.cost, ahead, now);
            let error = self.out_of_time(expected, now);
            self.settle(key, WaiterState::Refused(error));
        }
        self.depth() < depth_before
    }

    /// Fails if the wait is not worth anyone's while.
    fn check_hope(&mut self, cost: Cost, ahead: Cost, now: Instant) -> Result<(), ModelError> {
        let pause = self.room.pacer.pause(now);
        if let Some((wait, cause)) = pause.filter(|(wait, _)| *wait > MAX_STATED_WAIT) {
            return Err(refusals::paused(wait, cause.kind()).because(Some(cause)));
        }
        if let Some((wait, cause)) = pause
            && self.stalled_at(now).is_some_and(|at| at <= now)
        {
            return Err(refusals::stalled(wait, cause));
        }
        match self.room.refill_wait(cost, ahead, Windows::Long, now) {
            wait if wait > MAX_QUEUE_WAIT => Err(refusals::wait_too_long(wait).postponed(false)),
            _ => Ok(()),
        }
    }

    /// When to give up on a provider that goes on throttling every call. Retry bounds the wait for an overloaded one.
    /// Any other wait ends by itself, when a bucket refills or a call in flight ends.
    fn stalled_at(&self, now: Instant) -> Option<Instant> {
        let (_, cause) = self.room.pacer.pause(now)?;
        let shut_since = now - self.room.pacer.throttled_for(now);
        (cause.kind() != Kind::Overloaded).then_some(shut_since + MAX_QUEUE_WAIT)
    }

    fn out_of_time(&self, expected: Duration, now: Instant) -> ModelError {
        if let Some((wait, cause)) = self.room.pacer.pause(now) {
            return refusals::paused(wait, cause.kind()).because(Some(cause));
        }
        // We do not know how long the calls in flight will take. Counting a second for each is enough to rank
        // shorter queues first.
        let turns = self.room.full_slots().map_or(0.0, |slots| {
            (self.depth() + 1) as f64 / f64::from(slots.max(1))
        });
        refusals::wait_too_long(expected.max(seconds(turns.min(LONGEST_SLOT_GUESS))))
    }

    fn enter_line(&mut self, key: WaiterKey) {
        let Waiter {
            demand,
            place,
            standing,
            ..
        } = &mut self.waiters[key];
        *standing = WaiterState::InLine;
        let weight = self.room.weight(demand.cost);
        self.lines
            .insert(&demand.tenant, *place, key, demand.cost, weight);
        self.giving_up.extend(demand.give_up_at.map(|at| (at, key)));
    }

    /// Takes a waiter off whichever list it is on, and returns how it stood.
    fn step_out(&mut self, key: WaiterKey) -> WaiterState {
        let Waiter {
            demand,
            place,
            standing,
            ..
        } = &mut self.waiters[key];
        match standing {
            WaiterState::InLine => {
                self.lines.remove(&demand.tenant, *place, demand.cost);
                if let Some(at) = demand.give_up_at {
                    self.giving_up.remove(&(at, key));
                }
            }
            WaiterState::Admitted { at, .. } => {
                self.uncollected.remove(&(*at, key));
            }
            WaiterState::Away | WaiterState::Refused(_) => {}
        }
        std::mem::replace(standing, WaiterState::Away)
    }

    fn send_away(&mut self, key: WaiterKey, now: Instant) {
        if let WaiterState::Admitted { key: call, .. } = self.step_out(key) {
            self.room.withdraw(call, now);
        }
    }

    fn settle(&mut self, key: WaiterKey, standing: WaiterState) {
        self.step_out(key);
        self.waiters[key].standing = standing;
        self.waiters[key].waker.wake_by_ref();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::bucket::Rate;
    use crate::types::facts::Resume;

    const SECOND: Duration = Duration::from_secs(1);
    const CALL: Cost = [1.0, 0.0, 0.0, 0.0];

    /// A queue that lets one call go each second, and has just let one go.
    fn busy(now: Instant) -> Queue {
        let mut queue = Queue::new(
            &Limits::default().requests(Rate::per_minute(60).burst(1)),
            now,
        );
        assert!(queue.try_admit(Estimate::exact(0), 0, now).is_some());
        queue
    }

    fn demand(arrival: Instant, give_up_at: Option<Instant>) -> Demand {
        Demand {
            estimate: Estimate::exact(0),
            cost: CALL,
            call_id: 0,
            tenant: None,
            priority: Priority::Normal,
            arrival,
            is_first_try: true,
            give_up_at,
            has_other_target: false,
        }
    }

    #[test]
    fn the_earlier_arrival_goes_first_and_loses_room_that_it_does_not_come_for() {
        let now = Instant::now();
        let mut queue = busy(now);
        let (late, _) = queue.join(demand(now + 30 * SECOND, None), now).unwrap();
        let (early, _) = queue.join(demand(now, None), now).unwrap();
        assert_eq!(queue.advance(now), Some(now + SECOND));
        assert_eq!(queue.advance(now + SECOND), Some(now + 2 * SECOND));
        assert!(queue.poll(late, Waker::noop()).is_pending());

        assert_eq!(queue.advance(now + 2 * SECOND), None);
        assert!(queue.poll(late, Waker::noop()).is_ready());
        queue.come_back(early);
        assert_eq!(queue.advance(now + 2 * SECOND), Some(now + 3 * SECOND));
    }

    #[test]
    fn only_a_call_with_a_bound_is_refused_for_a_long_wait() {
        let now = Instant::now();
        let mut queue = busy(now);
        assert!((0..1_000).all(|_| queue.join(demand(now, None), now).is_ok()));
        let refusal = queue
            .join(demand(now, Some(now + 900 * SECOND)), now)
            .unwrap_err();
        assert_eq!(refusal.resume(), Resume::InQueue(1_001 * SECOND));
    }
}
