//! The limiter of one target or group, and the task that moves its queue on as time passes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::limits::Limits;
use super::queue::{Queue, WaiterKey};
use super::room::CallKey;
use super::settings::Settings;
use crate::fleet::client::Fleet;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::kind_defaults::Pause;
use crate::util::time::Alarm;

pub(super) struct Limiter {
    pub state: Arc<Mutex<State>>,
    pub is_group: bool,
    pub limits: Limits,
    /// Names it in a fleet's store.
    pub store_key: String,
    pub settings: Arc<Settings>,
}

pub(super) struct State {
    pub queue: Queue,
    /// `None` while no timer task runs.
    timer: Option<Timer>,
    /// Of the newest layer whose limits it has been given.
    generation: u64,
}

struct Timer {
    waker: Waker,
    set_for: Option<Instant>,
}

impl State {
    pub(super) fn new(limits: &Limits) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            queue: Queue::new(limits, Instant::now()),
            timer: None,
            generation: 0,
        }))
    }

    /// Changes the limits, unless they come from a layer that has since been replaced.
    pub(super) fn keep_to(&mut self, limits: &Limits, generation: u64) {
        if generation > self.generation {
            let now = Instant::now();
            self.generation = generation;
            self.queue.room.buckets.configure(limits, now);
            self.advance(now);
        }
    }

    /// Moves the queue on after a change, and has the timer set anew if it must fire sooner.
    pub(super) fn advance(&mut self, now: Instant) {
        let next = self.queue.advance(now);
        if let Some(timer) = &mut self.timer
            && (next < timer.set_for || timer.set_for.is_none())
        {
            timer.set_for = next;
            timer.waker.wake_by_ref();
        }
    }
}

impl Limiter {
    /// The fleet that keeps its limits.
    pub(super) fn fleet(&self) -> Option<&Fleet> {
        let fleet = self.settings.fleet.as_ref()?;
        (fleet.shares_everything() || self.limits.has_long_window()).then_some(fleet)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if let Some(fleet) = self.fleet() {
            let buckets = &mut state.queue.room.buckets;
            buckets.sharers = fleet.share();
            if !fleet.is_connected() {
                buckets.lose_fleet(Instant::now());
            }
        }
        state
    }

    /// Polls a waiter, and starts the timer task if it must wait and none runs.
    pub(super) fn poll_waiter(
        self: &Arc<Self>,
        key: WaiterKey,
        waker: &Waker,
    ) -> Poll<Result<CallKey, ModelError>> {
        let mut state = self.lock();
        state.queue.come_back(key);
        state.advance(Instant::now());
        let standing = state.queue.poll(key, waker);
        if standing.is_pending() && state.timer.is_none() {
            state.timer = Some(Timer {
                waker: Waker::noop().clone(),
                set_for: None,
            });
            drop(state);
            tokio::spawn(TimerTask {
                limiter: Some(self.clone()),
                alarm: Alarm::default(),
            });
        }
        standing
    }

    /// Whether a failure is an overload that may be the target's way to throttle, as a 503 is nginx's and HAProxy's.
    pub(super) fn is_slowed_by_overload(&self, error: &ModelError) -> bool {
        let is_turned_off = self.settings.pauses.get(&Kind::Overloaded) == Some(&false);
        error.kind() == Kind::Overloaded
            && !error.is_refusal()
            && error.shows_nothing_ran()
            && !self.is_group
            && !is_turned_off
    }

    /// Whether a failure holds back the target's other callers.
    pub(super) fn pauses_for(&self, error: &ModelError) -> bool {
        if error.is_refusal() || error.ends_call() {
            return false;
        }
        let by_default = match error.kind().defaults().pause {
            Pause::Always => true,
            // One member's overload says nothing of the others in its group.
            Pause::IfWaitStated => error.retry_after().is_some() && !self.is_group,
            Pause::Never => false,
        };
        self.settings
            .pauses
            .get(&error.kind())
            .copied()
            .unwrap_or(by_default)
    }
}

/// Runs for as long as anyone is in line.
struct TimerTask {
    /// `None` once the line is empty.
    limiter: Option<Arc<Limiter>>,
    alarm: Alarm,
}

impl Future for TimerTask {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        while let Some(limiter) = &this.limiter {
            let mut state = limiter.lock();
            let next = state.queue.advance(Instant::now());
            let has_waiters = state.queue.depth() > 0;
            state.timer = has_waiters.then(|| Timer {
                waker: cx.waker().clone(),
                set_for: next,
            });
            drop(state);
            match next {
                _ if !has_waiters => this.limiter = None,
                Some(time) => ready!(this.alarm.poll_at(time, cx)),
                None => return Poll::Pending,
            }
        }
        Poll::Ready(())
    }
}

impl Drop for TimerTask {
    /// Its runtime has shut down. A waiter on another one starts the task again.
    fn drop(&mut self) {
        if let Some(limiter) = &self.limiter {
            let mut state = limiter.lock();
            state.timer = None;
            state.queue.wake_next();
        }
    }
}
