//! Sends a quiet target probes, ever more seldom, until it answers somebody.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tower::{BoxError, Service};

use super::responsiveness::{PROBE_WAIT, Record, Responsiveness, Round};
use super::wait::LONGEST_QUIET;
use crate::call::extensions::NewConnection;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::state::LONGEST_TIMEOUT;
use crate::types::kind::Kind;

/// One round of probes. It belongs to no call, so it runs as a task, which ends once the layer is gone.
pub(super) struct Prober<S, P> {
    inner: S,
    request: ModelRequest<P>,
    record: RoundOf,
}

#[derive(Clone)]
struct RoundOf {
    record: Weak<Mutex<Responsiveness>>,
    round: Round,
}

impl RoundOf {
    fn update<T>(&self, change: impl FnOnce(&mut Responsiveness, Round) -> T) -> Option<T> {
        let record = self.record.upgrade()?;
        Some(change(&mut record.lock(), self.round))
    }
}

#[derive(PartialEq)]
enum ProbeResult {
    Answered,
    /// A layer or the provider turned it down, which proves nothing.
    Refused,
    Unanswered,
}

impl<S, P> Prober<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified + Send, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    P: Clone + Send + 'static,
{
    pub(super) fn spawn(inner: S, request: ModelRequest<P>, record: &Record, round: Round) {
        let record = RoundOf {
            record: Arc::downgrade(record),
            round,
        };
        let prober = Self {
            inner,
            request,
            record,
        };
        tokio::spawn(prober.run());
    }

    async fn run(mut self) {
        let began = Instant::now();
        // Earlier probes stay out, since a late answer to one shows that the target only queues them.
        let mut probes = FuturesUnordered::new();
        loop {
            let probe = send(
                self.inner.clone(),
                self.request.clone(),
                self.record.clone(),
            );
            probes.push(timeout(2 * LONGEST_QUIET, probe));
            let next_at = Instant::now() + (began.elapsed() / 2).clamp(PROBE_WAIT, LONGEST_QUIET);
            while let Ok(Some(ended)) = timeout_at(next_at, probes.next()).await {
                if ended.is_ok_and(|outcome| outcome != ProbeResult::Unanswered) {
                    return;
                }
            }
            tokio::time::sleep_until(next_at).await;
            if !self.is_wanted() {
                return;
            }
        }
    }

    fn is_wanted(&mut self) -> bool {
        let is_wanted =
            |target: &mut Responsiveness, round| target.is_worth_probing(round, Instant::now());
        self.record.update(is_wanted) == Some(true)
    }
}

impl<S, P> Drop for Prober<S, P> {
    fn drop(&mut self) {
        self.record.update(Responsiveness::end_probing);
    }
}

async fn send<S, P>(mut inner: S, request: ModelRequest<P>, record: RoundOf) -> ProbeResult
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
    P: 'static,
{
    // A list of models is free, and says less than an answer.
    let is_generated = !request.view().billing(request.payload()).is_free;
    // A deadline of its own keeps a retry policy's from ending it.
    let mut request = request.with_timeout(LONGEST_TIMEOUT);
    request.extensions_mut().insert(NewConnection);
    let mut probe = pin!(Forward::new(&mut inner, request));
    let attempt = probe.attempt().clone();
    let result = poll_fn(|cx| {
        let polled = probe.as_mut().poll(cx);
        if let Some(sent_at) = attempt.in_flight_since() {
            record.update(|target, round| target.probe_left(round, sent_at));
        }
        polled
    });
    // A probe's few tokens may be judged an empty or invalid answer. That it finished still shows that the
    // model is there.
    match result.await {
        Err(error) if error.kind() == Kind::Timeout && !error.is_refusal() => {
            ProbeResult::Unanswered
        }
        Err(_) if !attempt.was_answered() => ProbeResult::Refused,
        _ => {
            let now = Instant::now();
            let sent_at = attempt.last_sent_at().unwrap_or(now);
            record.update(|target, _| target.probe_answered(sent_at, is_generated, now));
            ProbeResult::Answered
        }
    }
}
