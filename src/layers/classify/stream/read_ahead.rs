//! Keeps a stream going while its caller does not read, so that timeouts and permits never wait for that.
//!
//! Each committed stream has a task that looks at it once a second. If the caller has not read since, the
//! task reads in its place, into a bounded buffer. Most streams then end by themselves, and a caller who
//! comes back has lost nothing. One that still runs when it has been unread for the idle timeout is closed.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::Stream;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::watched::Watched;
use crate::types::error::ModelError;
use crate::types::hook::contain;
use crate::types::kind::Kind;
use crate::util::time::{Alarm, later, rounded};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct ReadAhead<T> {
    shared: Arc<Mutex<Shared<T>>>,
    /// `None` if the stream had ended when it committed.
    task: Option<AbortHandle>,
}

struct Shared<T> {
    stream: Watched<T>,
    /// Whether the caller has asked for an item since the task last looked.
    caller_has_read: bool,
    /// A source wakes only whoever polled it last, so each side leaves its waker for the other.
    caller: Option<Waker>,
    task: Option<Waker>,
}

/// Why the task stops reading.
#[derive(PartialEq)]
enum Stop {
    CallerIsReading,
    StreamHasEnded,
}

impl<T: Send + 'static> ReadAhead<T> {
    pub(crate) fn new(stream: Watched<T>) -> Self {
        let is_running = stream.is_running();
        let shared = Arc::new(Mutex::new(Shared {
            stream,
            caller_has_read: false,
            caller: None,
            task: None,
        }));
        let task = is_running.then(|| tokio::spawn(attend(Arc::downgrade(&shared))).abort_handle());
        Self { shared, task }
    }
}

async fn attend<T>(shared: Weak<Mutex<Shared<T>>>) {
    loop {
        sleep(CHECK_INTERVAL).await;
        let mut unread = Unread::default();
        let stop = poll_fn(|cx| match shared.upgrade() {
            Some(shared) => shared.lock().poll_for_caller(&mut unread, cx),
            None => Poll::Ready(Stop::StreamHasEnded),
        });
        if stop.await == Stop::StreamHasEnded {
            return;
        }
    }
}

/// Times how long items have lain unread.
#[derive(Default)]
struct Unread {
    since: Option<Instant>,
    alarm: Alarm,
}

impl<T> Shared<T> {
    fn poll_for_caller(&mut self, unread: &mut Unread, cx: &mut Context<'_>) -> Poll<Stop> {
        if std::mem::take(&mut self.caller_has_read) {
            return Poll::Ready(Stop::CallerIsReading);
        }
        if let Err(panic) = contain("classifier", || self.stream.fill_buffer(cx)) {
            self.stream.close(panic);
        }
        let has_news = self.stream.holds_items() || !self.stream.is_running();
        if let Some(caller) = self.caller.take_if(|_| has_news) {
            caller.wake();
        }
        if self.stream.is_running() {
            self.task = Some(cx.waker().clone());
            if !has_news {
                return Poll::Pending;
            }
            let since = *unread.since.get_or_insert_with(Instant::now);
            let idle = self.stream.idle();
            ready!(unread.alarm.poll_at(later(since, idle), cx));
            self.stream.close(left_unread(idle));
        }
        Poll::Ready(Stop::StreamHasEnded)
    }
}

fn left_unread(idle: Duration) -> ModelError {
    let message = format!(
        "the stream was closed, since nobody read it for {}",
        rounded(idle)
    );
    ModelError::new(Kind::Cancelled, message).with_code("stream_unread")
}

impl<T> Stream for ReadAhead<T> {
    type Item = Result<T, ModelError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut shared = self.shared.lock();
        shared.caller_has_read = true;
        if let Some(task) = shared.task.take() {
            task.wake();
        }
        let item = shared.stream.poll_item(cx);
        let is_known = |caller: &Waker| caller.will_wake(cx.waker());
        if item.is_pending() && !shared.caller.as_ref().is_some_and(is_known) {
            shared.caller = Some(cx.waker().clone());
        }
        item
    }
}

impl<T> Drop for ReadAhead<T> {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.abort();
        }
    }
}
