//! An attempt: what one layer passes down, and the requests that are sent for it.
//!
//! Each request that leaves is added to one list in the call. A clone of a `ModelRequest` is a child attempt, and an
//! attempt covers its own requests and those of its descendants. So a guard above Retry covers every try, and hears
//! how the last of them ended.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::ending::{Bill, Ending};
use super::requests::{AttemptEnd, Node};
use super::state::Call;
use crate::types::error::ModelError;
use crate::types::hook::contain;
use crate::types::quota::Quota;
use crate::types::target::Target;

/// Something that a layer holds for the length of an attempt, such as a permit or a reservation.
///
/// Hang one on an attempt with [`Guarded`](crate::call::Guarded). For a stream it outlives the layer's
/// future, and ends just before the caller gets the last event.
pub trait Guard: Send + 'static {
    /// Hears the limits in the provider's headers, if there are any, before the ending.
    fn quota(&mut self, _quota: &Quota) {}

    /// Hears the ending, exactly once, also if the call is dropped.
    ///
    /// `attempt` is the one that ended so. Above Fallback, its target is thus the one that was called, and not the route.
    ///
    /// `error` is why the attempt failed, as this layer sees it, and the guard may say on it when to
    /// resume. With no error, the attempt has succeeded if it is `Finished`, and otherwise its caller
    /// lost interest.
    fn end(&mut self, attempt: &AttemptHandle, ending: Ending, error: Option<&mut ModelError>);
}

/// One attempt of a call. Get it from [`ModelRequest::attempt`](crate::ModelRequest::attempt).
#[derive(Clone)]
pub struct AttemptHandle {
    call: Call,
    node: Arc<Node>,
}

impl AttemptHandle {
    pub(super) fn first(call: Call, target: &Target) -> Self {
        let node = Node::new(target, None);
        Self { call, node }
    }

    pub(super) fn into_child(self, target: &Target) -> Self {
        // A service that clones a request is a layer, and not the one that sends it. So the parent must not
        // be counted as sent.
        self.take_back();
        let node = Node::new(target, Some(self.node));
        Self { node, ..self }
    }

    /// The call that it belongs to.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Who is tried.
    pub fn target(&self) -> &Target {
        &self.node.target
    }

    /// Whether its request has left for the provider.
    pub fn was_sent(&self) -> bool {
        self.last_sent_at().is_some()
    }

    /// When its latest request left, if any has.
    pub fn last_sent_at(&self) -> Option<Instant> {
        self.call.requests().last_sent_at(&self.node)
    }

    /// The same, for as long as that request has not ended. `None` in a queue and between retries.
    pub fn in_flight_since(&self) -> Option<Instant> {
        let requests = self.call.requests();
        match requests.last_sent_at(&self.node) {
            Some(at) => requests.has_in_flight(&self.node).then_some(at),
            // It may be with a service that does not say when it sends.
            None => self.forwarded_at(),
        }
    }

    /// Says what each ending is charged, for [`Event::AttemptEnded`](crate::Event::AttemptEnded).
    pub fn bill_with(&self, biller: impl Fn(Ending) -> Bill + Send + Sync + 'static) {
        self.node.marks().biller = Some(Arc::new(biller));
    }

    /// Says that it is so late that its answer, should one still come, does not end a streak of failures.
    pub fn discount(&self) {
        self.node.marks().is_discounted = true;
    }

    /// Whether a layer has [discounted](Self::discount) it.
    pub fn is_discounted(&self) -> bool {
        self.node.lineage().any(|node| node.marks().is_discounted)
    }

    /// Says that a layer is about to keep it waiting, as a budget may. A limiter above then lends its room to others.
    pub fn park(&self) {
        for node in self.node.lineage() {
            node.marks().is_parked = true;
        }
    }

    /// Ends a [wait](Self::park), and returns once a limiter above has room for it again.
    pub async fn unpark(&self) {
        for node in self.node.lineage() {
            node.marks().is_parked = false;
        }
        // Yielding lets the limiter see the change. It then stops polling the layers below until it has
        // admitted the call again.
        tokio::task::yield_now().await;
    }

    /// Whether a layer has [parked](Self::park) it.
    pub fn is_parked(&self) -> bool {
        self.node.marks().is_parked
    }

    /// Says that more requests may be sent for it after its layer has answered, as for a stream that is continued.
    /// The guards above hear no ending until the result is dropped.
    pub fn keep_open(&self) -> KeptOpen {
        self.call.requests().keep_open(&self.node);
        KeptOpen(self.clone())
    }

    /// Has `hear` called if its stream stalls. That comes long before the idle timeout, and the stream may yet go on.
    pub fn on_stall(&self, hear: impl FnOnce(&Self, ModelError) + Send + 'static) {
        // The hook is kept in the call, so it must not keep the call alive.
        let call = self.call.downgrade();
        let node = Arc::downgrade(&self.node);
        self.node.marks().on_stall = Some(Box::new(move |error| {
            if let Some((call, node)) = call.upgrade().zip(node.upgrade()) {
                hear(&Self { call, node }, error);
            }
        }));
    }

    pub(super) fn report_stall(&self, error: &ModelError) {
        for node in self.node.lineage() {
            let hook = node.marks().on_stall.take();
            if let Some(hook) = hook {
                _ = contain("stall", || hook(error.clone()));
            }
        }
    }

    /// Whether the provider finished its answer, even one that a layer has then rejected.
    pub(crate) fn was_answered(&self) -> bool {
        matches!(self.outcome().ending, Ending::Finished { .. })
    }

    /// Says why this attempt's future is about to be dropped. Its guards then hear that failure, where they
    /// would otherwise take it that the caller had lost interest.
    pub fn abandon(&self, error: ModelError) {
        self.node.marks().abandoned_for = Some(error);
    }

    pub(super) fn abandoned_for(&self) -> Option<ModelError> {
        let mut lineage = self.node.lineage();
        lineage.find_map(|node| node.marks().abandoned_for.clone())
    }

    /// Records a failure as this attempt's: see [`Call::record_failure`].
    pub fn fail(&self, error: ModelError) -> ModelError {
        self.call.record_failure(error, self.target())
    }

    /// Notes that the request goes to an inner service, which may send it without saying so.
    pub(super) fn forward(&self) {
        self.node.is_forwarded.store(true, Relaxed);
    }

    /// Notes that the request is with a layer, which will say when it is sent.
    pub(super) fn take_back(&self) {
        self.node.is_forwarded.store(false, Relaxed);
    }

    /// Since when it has been forwarded. The clock is first read when this is asked, which most calls never need.
    pub(super) fn forwarded_at(&self) -> Option<Instant> {
        let since = || {
            *self
                .node
                .marks()
                .forwarded_at
                .get_or_insert_with(Instant::now)
        };
        self.node.is_forwarded.load(Relaxed).then(since)
    }

    pub(super) fn bill(&self, ending: Ending) -> Option<Bill> {
        let mut lineage = self.node.lineage();
        let biller = lineage.find_map(|node| node.marks().biller.clone())?;
        contain("biller", || biller(ending)).ok()
    }

    /// Adds a request to the call's list, and returns its place there.
    pub(super) fn request_left(&self, at: Instant) -> usize {
        self.call.requests().add(&self.node, at)
    }

    /// Notes how a request ended, and settles the guards that waited for it.
    pub(super) fn request_ended(
        &self,
        index: usize,
        ending: Ending,
        mut error: Option<&mut ModelError>,
    ) {
        let waiting = self.call.requests().end(index, ending, error.as_deref());
        for resettle in waiting {
            resettle(error.as_deref_mut());
        }
    }

    /// The limits in the headers of its latest response.
    pub(super) fn quota(&self) -> Option<Quota> {
        self.call.requests().quota(&self.node)
    }

    /// Ends a guard whose layer is done: now, or when the last request that it covers has ended.
    ///
    /// `error` is the failure that the layer saw. It is `None` after an answer, and if the layer's future was dropped.
    pub(super) fn settle(&self, mut guard: impl Guard, error: Option<&mut ModelError>) {
        let mut requests = self.call.requests();
        if requests.has_in_flight(&self.node) || requests.is_kept_open(&self.node) {
            let attempt = self.clone();
            let mut own_error = error.cloned();
            let resettle = move |of_request: Option<&mut ModelError>| {
                // The loser of a race ends after the winner, and its error must not take the winner's place.
                let has_failed = attempt.outcome().error.is_some();
                attempt.settle(
                    guard,
                    own_error.as_mut().or(of_request.filter(|_| has_failed)),
                );
            };
            return requests.wait(&self.node, Box::new(resettle));
        }
        let mut outcome = requests.outcome(&self.node);
        drop(requests);
        let attempt = Self {
            call: self.call.clone(),
            node: outcome.node,
        };
        let error = error.or(outcome.error.as_mut());
        _ = contain("guard", || guard.end(&attempt, outcome.ending, error));
    }

    fn outcome(&self) -> AttemptEnd {
        self.call.requests().outcome(&self.node)
    }
}

/// From [`AttemptHandle::keep_open`].
#[derive(Debug)]
#[must_use = "the attempt closes as soon as this is dropped"]
pub struct KeptOpen(AttemptHandle);

impl Drop for KeptOpen {
    fn drop(&mut self) {
        let waiting = self.0.call.requests().close(&self.0.node);
        for resettle in waiting {
            resettle(None);
        }
    }
}

impl fmt::Debug for AttemptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttemptHandle")
            .field("target", &self.target())
            .field("was_sent", &self.was_sent())
            .finish_non_exhaustive()
    }
}
