//! A request on its way to the provider.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Span;

use super::attempt::AttemptHandle;
use super::ending::{Bill, Ending};
use super::event::Event;
use super::state::Call;
use super::telemetry::{Description, described_span, record_error};
use crate::types::error::ModelError;
use crate::types::quota::Quota;
use crate::types::target::Target;
use crate::types::usage::Usage;

/// A request that has left, from [`ModelRequest::send`](crate::ModelRequest::send) to its ending.
///
/// Classify holds one for each request. So can a service of your own that answers with a
/// `ModelResponse`, to be held to the call's bounds and to keep guards waiting for its streams. Only
/// the first ending counts. Dropping it without one ends it as cut short.
pub struct Sending {
    attempt: AttemptHandle,
    number: u32,
    /// Its place in the call's list of requests.
    index: usize,
    sent_at: Instant,
    output_seen: AtomicU32,
    stated: Mutex<Option<Usage>>,
    has_ended: AtomicBool,
    /// `None` unless the call is observed.
    description: Option<Arc<Description>>,
    /// `None` unless it is traced.
    span: Option<Box<Span>>,
}

impl Sending {
    /// Counts a request against its call's bounds, unless they forbid it.
    pub(super) fn start(attempt: AttemptHandle) -> Result<Self, ModelError> {
        attempt.take_back();
        let now = Instant::now();
        match attempt.call().try_count_request(now) {
            Ok(number) => Ok(Self::new(attempt, number, now)),
            Err(error) => Err(attempt.fail(error)),
        }
    }

    /// Counts the request of an attempt that was forwarded to a service which has not said that it sent it.
    pub(super) fn unannounced(attempt: &AttemptHandle) -> Option<Self> {
        let sent_at = attempt.forwarded_at().filter(|_| !attempt.was_sent())?;
        let number = attempt.call().count_request();
        Some(Self::new(attempt.clone(), number, sent_at))
    }

    fn new(attempt: AttemptHandle, number: u32, sent_at: Instant) -> Self {
        Self {
            index: attempt.request_left(sent_at),
            attempt,
            number,
            sent_at,
            output_seen: AtomicU32::new(0),
            stated: Mutex::new(None),
            has_ended: AtomicBool::new(false),
            description: None,
            span: None,
        }
    }

    /// The call that it belongs to.
    pub fn call(&self) -> &Call {
        self.attempt.call()
    }

    /// Who is asked.
    pub fn target(&self) -> &Target {
        self.attempt.target()
    }

    /// Its number among the call's requests, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// When it left.
    pub fn sent_at(&self) -> Instant {
        self.sent_at
    }

    /// Says what telemetry is to call it, and opens its span.
    pub(crate) fn describe(&mut self, description: Description) {
        let call_span = self.call().span();
        if !call_span.is_disabled() {
            self.call()
                .trace(|trace| trace.name(call_span, description.operation));
            let span =
                described_span!(parent: call_span, "attempt", number = i64::from(self.number));
            span.record("gen_ai.operation.name", description.operation);
            span.record("gen_ai.request.model", self.target().model());
            description.record_destination(&span);
            self.span = Some(Box::new(span));
        }
        self.description = Some(Arc::new(description));
    }

    pub(crate) fn description(&self) -> Option<&Description> {
        self.description.as_deref()
    }

    pub(crate) fn span(&self) -> Option<&Span> {
        self.span.as_deref()
    }

    /// Passes on to the guards what the provider's headers say of its limits.
    pub fn report_quota(&self, quota: Quota) {
        self.call().requests().set_quota(self.index, quota);
    }

    pub(crate) fn note_preset(&self, preset: &'static str) {
        self.call().requests().set_preset(self.index, preset);
    }

    /// Tells the observers that the answer has begun.
    pub fn first_token(&self) {
        if self.call().is_observed() {
            let after = self.sent_at.elapsed();
            if let Some(description) = self.description() {
                _ = description.first_chunk.set(after);
            }
            self.call().emit(&Event::FirstToken {
                target: self.target(),
                after,
            });
        }
    }

    /// Notes about how many tokens of a stream have come in all.
    pub fn saw_output(&self, tokens: u32) {
        self.output_seen.store(tokens, Relaxed);
    }

    /// Notes the usage that a stream has stated so far, which is billed even if it is dropped.
    pub fn saw_usage(&self, usage: Usage) {
        *self.stated.lock() = Some(usage);
    }

    /// Tells the layers that [asked](AttemptHandle::on_stall) that its stream has stalled.
    pub fn report_stall(&self, error: &ModelError) {
        self.attempt.report_stall(error);
    }

    /// Ends it with a complete, good answer.
    pub fn succeed(&self, usage: Option<Usage>) {
        if self.has_ended.swap(true, Relaxed) {
            return;
        }
        let call = self.call();
        if call.is_observed() {
            let after = self.sent_at.elapsed();
            call.emit(&Event::Succeeded {
                target: self.target(),
                after,
                usage,
            });
        }
        let output_seen = self.output_seen.load(Relaxed);
        self.end(Ending::Finished { usage, output_seen }, None);
    }

    /// Ends it with a failure, which it records and gives back.
    pub fn fail(&self, error: ModelError, ending: Ending) -> ModelError {
        if self.has_ended.swap(true, Relaxed) {
            return error;
        }
        let mut error = self.call().record_failure(error, self.target());
        self.end(ending, Some(&mut error));
        error
    }

    fn end(&self, ending: Ending, mut error: Option<&mut ModelError>) {
        let was_refused =
            ending == Ending::NotSent && error.as_ref().is_some_and(|error| error.is_refusal());
        self.attempt
            .request_ended(self.index, ending, error.as_deref_mut());
        if was_refused {
            // A layer further down kept it back after all.
            return self.call().uncount_request();
        }
        let bill = self.attempt.bill(ending);
        if let Some(bill) = bill {
            self.call().requests().set_bill(self.index, bill);
        }
        if self.call().is_observed() {
            self.announce(ending, bill, error.as_deref());
        }
    }

    fn announce(&self, ending: Ending, bill: Option<Bill>, error: Option<&ModelError>) {
        let call = self.call();
        let cost = bill.and_then(|bill| bill.cost);
        self.record_on_spans(ending, error, cost);
        call.emit(&Event::AttemptEnded {
            call_id: call.id(),
            is_probe: call.is_probe(),
            tenant: call.tenant().as_deref(),
            target: self.target(),
            ending,
            usage: bill.map(|bill| bill.usage).or(ending.usage()),
            cost,
            after: self.sent_at.elapsed(),
            error,
            description: self.description(),
        });
    }

    fn record_on_spans(&self, ending: Ending, error: Option<&ModelError>, cost: Option<f64>) {
        let Some((span, description)) = self.span().zip(self.description.as_ref()) else {
            return;
        };
        description.record_response(span, ending.usage());
        span.record("llm_tower.cost", cost);
        if let Some(error) = error {
            record_error(span, error.code());
        }
        let is_answer = description.first_chunk.get().is_some();
        self.call().trace(|trace| {
            trace.attempt_ended(description.clone(), ending.usage(), is_answer);
            cost.into_iter().for_each(|cost| trace.add_cost(cost));
        });
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if *self.has_ended.get_mut() {
            return;
        }
        let output_seen = *self.output_seen.get_mut();
        let mut error = self.attempt.abandoned_for();
        let stated = *self.stated.get_mut();
        self.end(
            Ending::CutShort {
                stated,
                output_seen,
            },
            error.as_mut(),
        );
    }
}

impl fmt::Debug for Sending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending")
            .field("target", self.target())
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}
