//! Time arithmetic that cannot overflow, whatever a provider or a setting says.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::unconstrained;
use tokio::time::{Instant, Sleep};

/// Stands for "never" while staying safe to add to an instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);

pub(crate) fn later(now: Instant, wait: Duration) -> Instant {
    now + wait.min(FOREVER)
}

/// Negative numbers and NaN are no time at all.
pub(crate) fn seconds(value: f64) -> Duration {
    Duration::from_secs_f64(value.max(0.0).min(FOREVER.as_secs_f64()))
}

/// Prints a duration to the millisecond.
pub(crate) fn rounded(duration: Duration) -> impl fmt::Display {
    humantime::format_duration(Duration::from_millis(
        duration.min(FOREVER).as_millis() as u64
    ))
}

/// A timer that costs nothing until something has to wait for it.
#[derive(Debug, Default)]
pub(crate) struct Alarm {
    sleep: Option<Pin<Box<Sleep>>>,
    /// Whom it is set to wake.
    waker: Option<Waker>,
}

impl Alarm {
    pub(crate) fn poll_at(&mut self, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let sleep = self
            .sleep
            .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
        let wakes_caller = self
            .waker
            .as_ref()
            .is_some_and(|waker| waker.will_wake(cx.waker()));
        // A stream's deadline moves later with every event. To save resetting the timer each time, it is only
        // moved when it fires early.
        if at < sleep.deadline() {
            sleep.as_mut().reset(at);
        } else if wakes_caller && !sleep.is_elapsed() {
            return Poll::Pending;
        }
        self.waker = Some(cx.waker().clone());
        // A task that has used up its turn must still leave its waker with the timer.
        ready!(unconstrained(sleep.as_mut()).poll_unpin(cx));
        if sleep.deadline() == at {
            return Poll::Ready(());
        }
        sleep.as_mut().reset(at);
        unconstrained(sleep.as_mut()).poll_unpin(cx)
    }
}
