//! Watches a stream of any items: holds it until it commits, times it, and settles its guards at the end.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::time::Instant;
use tower::BoxError;

use super::progress::Progress;
use crate::call::bounded::ScopeWatch;
use crate::call::ending::Ending;
use crate::call::response::{Classified, ModelResponse};
use crate::layers::classify::exchange::Exchange;
use crate::layers::classify::failure::timed_out;
use crate::layers::classify::timeouts::Delivery;
use crate::types::error::ModelError;
use crate::types::facts::Stage;
use crate::types::usage::Usage;
use crate::util::time::{Alarm, later};

/// A stream commits once this much is held, whether or not content has come.
pub(crate) const MAX_PREAMBLE_BYTES: usize = 4 << 20;
pub(crate) const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// The most that is read ahead of a caller who has stopped reading.
const MAX_READ_AHEAD_BYTES: usize = 4 << 20;
/// Reading ahead lets other tasks run after this many items.
const ITEMS_PER_TURN: usize = 64;

/// How long the connection is given to close after the last event.
const LINGER: Duration = Duration::from_secs(1);

/// Reads the items of one kind of stream. It has [`Progress::check_end`] judge the stream, at its last
/// event or else at its end.
pub(crate) trait Inspect<T>: Send {
    /// Notes what an item says, and leaves the part of it that the caller may see.
    fn item(
        &mut self,
        item: &mut Option<T>,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<(), ModelError>;

    /// Notes that no more items will come, and returns what it still holds.
    fn end(
        &mut self,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<Option<T>, ModelError>;

    /// The memory that holding an item takes.
    fn size(&self, item: &T) -> usize;
}

pub(crate) struct Watched<T> {
    source: Option<BoxStream<'static, Result<T, BoxError>>>,
    inspector: Box<dyn Inspect<T>>,
    /// Taken when the outcome is known, which also ends the call.
    exchange: Option<Exchange>,
    progress: Progress,
    held: VecDeque<T>,
    held_bytes: usize,
    failure: Option<ModelError>,
    /// Set when the stream ends well.
    usage: Arc<OnceLock<Option<Usage>>>,
    /// Since when the provider has been waited for, and has sent keep-alives at most.
    silent_since: Option<Instant>,
    /// Whether a keep-alive has come since then.
    is_kept_alive: bool,
    has_reported_stall: bool,
    idle: Duration,
    alarm: Alarm,
    scope: ScopeWatch,
}

impl<T: Send + 'static> Watched<T> {
    /// Reads until the stream commits. A failure before that is the attempt's, and can be retried.
    pub(crate) async fn commit(
        source: BoxStream<'static, Result<T, BoxError>>,
        inspector: impl Inspect<T> + 'static,
        exchange: Exchange,
    ) -> Result<ModelResponse<Self>, ModelError> {
        let target = exchange.target().clone();
        let call = exchange.call().clone();
        let changed = exchange.changed();
        let delivery = exchange.settings.delivery;
        let mut stream = Self {
            source: Some(source),
            inspector: Box::new(inspector),
            idle: exchange.settings.timeouts.for_idle(),
            exchange: Some(exchange),
            progress: Progress::default(),
            held: VecDeque::new(),
            held_bytes: 0,
            failure: None,
            usage: Arc::default(),
            silent_since: None,
            is_kept_alive: false,
            has_reported_stall: false,
            alarm: Alarm::default(),
            scope: ScopeWatch::default(),
        };
        let mut attempts = call.attempts();
        while stream.exchange.is_some() && stream.may_hold_back(delivery) {
            poll_fn(|cx| stream.poll_source(cx)).await;
            tokio::task::consume_budget().await;
        }
        let goes_out_live = delivery != Delivery::Buffered && stream.progress.has_content();
        if let Some(error) = stream.failure.take_if(|_| !goes_out_live) {
            return Err(error);
        }
        // If the stream has already failed, the caller will read that error from it. Listing it now would
        // make it look like an earlier attempt.
        if stream.failure.is_none() {
            attempts = call.attempts();
        }
        let usage = stream.usage.clone();
        let mut response = ModelResponse::streamed(target, stream, usage, &call);
        response.info().set_attempts(attempts);
        response.info().set_changed(changed);
        Ok(response)
    }

    fn may_hold_back(&self, delivery: Delivery) -> bool {
        match delivery {
            Delivery::Live | Delivery::Resumable => {
                !self.progress.has_content() && self.held_bytes <= MAX_PREAMBLE_BYTES
            }
            Delivery::Buffered => self.held_bytes <= MAX_BUFFERED_BYTES,
        }
    }
}

impl<T> Watched<T> {
    pub(crate) fn is_running(&self) -> bool {
        self.exchange.is_some()
    }

    pub(crate) fn holds_items(&self) -> bool {
        !self.held.is_empty()
    }

    pub(crate) fn idle(&self) -> Duration {
        self.idle
    }

    /// Reads what has come, as far as there is room to hold it.
    pub(crate) fn fill_buffer(&mut self, cx: &mut Context<'_>) {
        for _ in 0..ITEMS_PER_TURN {
            let has_room = self.held_bytes <= MAX_READ_AHEAD_BYTES;
            if !self.is_running() || !has_room || self.poll_source(cx).is_pending() {
                return;
            }
        }
        cx.waker().wake_by_ref();
    }

    /// Ends it from outside. The caller still gets what is held.
    pub(crate) fn close(&mut self, cause: ModelError) {
        match self.exchange.take() {
            Some(exchange) => {
                let outcome = exchange.unless_finished(&self.progress, cause);
                self.conclude(&exchange, outcome);
            }
            // A panic has dropped the exchange.
            None => self.failure = Some(cause),
        }
        self.source = None;
    }

    pub(crate) fn poll_item(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<T, ModelError>>> {
        loop {
            if let Some(item) = self.held.pop_front() {
                self.held_bytes = self.held_bytes.saturating_sub(self.inspector.size(&item));
                return Poll::Ready(Some(Ok(item)));
            }
            if self.source.is_none() {
                return Poll::Ready(self.failure.take().map(Err));
            }
            ready!(self.poll_source(cx));
        }
    }

    /// Takes one step: an item, the end, or a timeout.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(exchange) = self.exchange.take() else {
            return self.poll_leftovers(cx);
        };
        let had_content = self.progress.has_content();
        let step = self.poll_step(&exchange, cx);
        if self.progress.has_content() && !had_content {
            exchange.first_token();
        }
        exchange.sending.saw_output(self.progress.tokens);
        match step {
            Poll::Ready(Step::Ended(outcome)) => {
                self.conclude(&exchange, outcome);
                Poll::Ready(())
            }
            step => {
                self.exchange = Some(exchange);
                step.map(drop)
            }
        }
    }

    fn poll_step(&mut self, exchange: &Exchange, cx: &mut Context<'_>) -> Poll<Step> {
        if let Poll::Ready(error) = self.scope.poll_ended(exchange.call(), cx) {
            return Poll::Ready(Step::Ended(Err(error)));
        }
        if let Some(error) = exchange.out_of_time(&self.progress) {
            return Poll::Ready(Step::Ended(Err(error)));
        }
        let source = self
            .source
            .as_mut()
            .expect("the source is kept until the outcome is known");
        let outcome = match source.poll_next_unpin(cx) {
            Poll::Ready(Some(Ok(item))) => return Poll::Ready(self.take_item(item, exchange)),
            Poll::Ready(Some(Err(error))) => {
                exchange.unless_finished(&self.progress, exchange.broken_body(error))
            }
            Poll::Ready(None) => self
                .inspector
                .end(&mut self.progress, exchange)
                .map(|rest| self.held.extend(rest)),
            Poll::Pending => {
                let error = ready!(self.poll_timeout(exchange, cx));
                exchange.unless_finished(&self.progress, error)
            }
        };
        self.source = None;
        Poll::Ready(Step::Ended(outcome))
    }

    fn take_item(&mut self, item: T, exchange: &Exchange) -> Step {
        let advances_before = self.progress.advances;
        let mut visible = Some(item);
        let verdict = self
            .inspector
            .item(&mut visible, &mut self.progress, exchange);
        self.is_kept_alive = self.progress.advances == advances_before && !self.progress.is_over;
        if !self.is_kept_alive {
            self.silent_since = None;
        }
        if let Some(item) = visible {
            self.held_bytes = self.held_bytes.saturating_add(self.inspector.size(&item));
            self.held.push_back(item);
        }
        if verdict.is_ok() && !self.progress.is_over {
            Step::GoesOn
        } else {
            Step::Ended(verdict)
        }
    }

    fn poll_timeout(&mut self, exchange: &Exchange, cx: &mut Context<'_>) -> Poll<ModelError> {
        let silent_since = *self.silent_since.get_or_insert_with(Instant::now);
        loop {
            let awaits_stall = self.is_flowing() && !self.has_reported_stall;
            let limit = if awaits_stall {
                exchange.settings.timeouts.for_stall()
            } else {
                self.idle
            };
            let due = if self.progress.has_content() {
                later(silent_since, limit)
            } else {
                exchange.due(true)
            };
            let due = exchange.stream_end().map_or(due, |end| end.min(due));
            ready!(self.alarm.poll_at(due, cx));
            if let Some(error) = exchange.out_of_time(&self.progress) {
                return Poll::Ready(error);
            }
            let error = timed_out("timeout.idle", "the stream made no progress for", limit);
            if limit >= self.idle || exchange.asked.is_resumable {
                return Poll::Ready(error);
            }
            // Nobody can continue this stream, so it gets the rest of its time. Later calls can still go elsewhere.
            self.has_reported_stall = true;
            exchange.sending.report_stall(&error);
        }
    }

    /// Whether a pause now would be a stall. Models pause for long while they think, and Claude does while it writes a
    /// tool's arguments, but keeps its stream alive.
    fn is_flowing(&self) -> bool {
        self.progress.has_text && !(self.progress.has_call && self.is_kept_alive)
    }

    /// What follows the last event passes unread. Reading to the end frees the connection for reuse.
    fn poll_leftovers(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self
            .source
            .as_mut()
            .map(|source| source.poll_next_unpin(cx))
        {
            Some(Poll::Ready(Some(Ok(item)))) => self.held.push_back(item),
            Some(Poll::Pending) => {
                let silent_since = *self.silent_since.get_or_insert_with(Instant::now);
                ready!(
                    self.alarm
                        .poll_at(later(silent_since, self.idle.min(LINGER)), cx)
                );
                self.source = None;
            }
            Some(Poll::Ready(_)) | None => self.source = None,
        }
        Poll::Ready(())
    }

    /// Ends the attempt before the caller sees the last event: some clients stop reading there.
    fn conclude(&mut self, exchange: &Exchange, outcome: Result<(), ModelError>) {
        let usage = self.progress.counts.usage();
        let Err(mut error) = outcome else {
            self.usage.get_or_init(|| usage);
            exchange.succeed(usage);
            return;
        };
        self.source = None;
        if self.progress.has_content() && error.stage() == Stage::Rejected {
            error = error.with_stage(Stage::Started);
        }
        if self.progress.has_content() && exchange.asked.must_not_resume {
            error = error.having_run();
        }
        let output_seen = self.progress.tokens;
        // Counts from before the finish are only the start of what was used.
        let is_final = self.progress.has_finish_reason() || self.progress.failed_with_usage;
        let ending = if usage.is_some() && is_final {
            Ending::Finished { usage, output_seen }
        } else if error.stage() == Stage::Rejected {
            Ending::Rejected
        } else {
            Ending::CutShort {
                stated: usage,
                output_seen,
            }
        };
        self.failure = Some(exchange.fail_as(error, ending));
    }
}

enum Step {
    GoesOn,
    Ended(Result<(), ModelError>),
}

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        let Some(exchange) = self.exchange.take() else {
            return;
        };
        if self.progress.is_finished() {
            // After the finish reason the answer is whole, whether or not the caller reads on.
            self.conclude(&exchange, Ok(()));
        } else if let Some(usage) = self.progress.counts.usage() {
            exchange.sending.saw_usage(usage);
        }
    }
}

/// The rules for a stream's time.
impl Exchange {
    fn stream_end(&self) -> Option<Instant> {
        self.settings
            .timeouts
            .stream
            .map(|limit| later(self.sending.sent_at(), limit))
    }

    /// The timeout that has passed, if any. This is checked before every item, since a timer is never polled
    /// while the provider always has an item ready.
    fn out_of_time(&self, progress: &Progress) -> Option<ModelError> {
        if !progress.has_content() && Instant::now() >= self.due(true) {
            return Some(self.overdue(true));
        }
        let limit = self
            .settings
            .timeouts
            .stream
            .filter(|&limit| self.sending.sent_at().elapsed() >= limit)?;
        Some(timed_out(
            "timeout.stream",
            "the stream ran for longer than",
            limit,
        ))
    }

    /// Forgives a break that comes after every choice's finish reason. The answer is whole by then, and only
    /// its usage can be lost.
    fn unless_finished(&self, progress: &Progress, error: ModelError) -> Result<(), ModelError> {
        if progress.is_finished() && progress.has_all_choices(self) {
            progress.check_end(self)
        } else {
            Err(error)
        }
    }
}
