//! The requests that one call has sent, in order, and the guards that wait for them to end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::ending::{Bill, Ending};
use crate::types::error::ModelError;
use crate::types::quota::Quota;
use crate::types::target::Target;
use crate::types::timing::AttemptTime;

type StallHook = Box<dyn FnOnce(ModelError) + Send>;
type Biller = Arc<dyn Fn(Ending) -> Bill + Send + Sync>;

/// An attempt, apart from its call.
pub(super) struct Node {
    pub target: Target,
    /// The attempt whose request this one's is a clone of.
    parent: Option<Arc<Node>>,
    /// Set while the request is with a service that has not said what it does with it.
    pub is_forwarded: AtomicBool,
    marks: Mutex<Marks>,
}

/// What layers have said of an attempt.
#[derive(Default)]
pub(super) struct Marks {
    pub on_stall: Option<StallHook>,
    /// When such a service first kept it waiting.
    pub forwarded_at: Option<Instant>,
    pub is_discounted: bool,
    pub is_parked: bool,
    /// Why its future is about to be dropped, if that counts against its target.
    pub abandoned_for: Option<ModelError>,
    pub biller: Option<Biller>,
}

impl Node {
    pub(super) fn new(target: &Target, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            target: target.clone(),
            parent,
            is_forwarded: AtomicBool::new(false),
            marks: Mutex::default(),
        })
    }

    pub(super) fn marks(&self) -> MutexGuard<'_, Marks> {
        self.marks.lock()
    }

    /// Itself, and then its ancestors.
    pub(super) fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.parent.as_deref())
    }

    fn is_at_or_above(&self, other: &Self) -> bool {
        other.lineage().any(|node| std::ptr::eq(node, self))
    }

    fn covers(&self, request: &Request) -> bool {
        self.is_at_or_above(&request.node)
    }
}

struct Request {
    node: Arc<Node>,
    sent_at: Instant,
    /// Boxed, since it is large and most providers send none.
    quota: Option<Box<Quota>>,
    /// The preset of its provider, by which it can be priced.
    preset: Option<&'static str>,
    /// What a budget has charged for it.
    bill: Option<Box<Bill>>,
    end: Option<End>,
}

struct End {
    at: Instant,
    ending: Ending,
    error: Option<ModelError>,
    /// How many requests the call had sent by then, and how many had ended.
    sent_before: usize,
    ended_before: usize,
}

/// All that tells what one request has cost.
pub(crate) struct Receipt {
    pub target: Target,
    pub preset: Option<&'static str>,
    pub ending: Ending,
    pub bill: Option<Bill>,
}

/// How an attempt has ended as a whole.
pub(super) struct AttemptEnd {
    /// The attempt whose request decided that.
    pub node: Arc<Node>,
    pub ending: Ending,
    pub error: Option<ModelError>,
}

/// Settles a guard whose layer was done while a request was still in flight, as a stream is. It is given that
/// request's error.
pub(super) type Resettle = Box<dyn FnOnce(Option<&mut ModelError>) + Send>;

#[derive(Default)]
pub(super) struct Requests {
    sent: Vec<Request>,
    ended: usize,
    /// How long the call has waited in queues.
    pub queued: Duration,
    waiting: Vec<(Arc<Node>, Resettle)>,
    /// Attempts that may send more, though their layer has answered.
    kept_open: Vec<Arc<Node>>,
}

impl Requests {
    pub(super) fn add(&mut self, node: &Arc<Node>, sent_at: Instant) -> usize {
        self.sent.push(Request {
            node: node.clone(),
            sent_at,
            quota: None,
            preset: None,
            bill: None,
            end: None,
        });
        self.sent.len() - 1
    }

    pub(super) fn set_quota(&mut self, index: usize, quota: Quota) {
        self.sent[index].quota = Some(Box::new(quota));
    }

    pub(super) fn set_preset(&mut self, index: usize, preset: &'static str) {
        self.sent[index].preset = Some(preset);
    }

    pub(super) fn set_bill(&mut self, index: usize, bill: Bill) {
        self.sent[index].bill = Some(Box::new(bill));
    }

    pub(super) fn times(&self, call_started: Instant) -> Vec<AttemptTime> {
        let was_sent = |request: &&Request| !request.end.as_ref().is_some_and(End::was_refused);
        let time = |request: &Request| AttemptTime {
            target: request.node.target.clone(),
            sent_after: request.sent_at - call_started,
            took: request.end.as_ref().map(|end| end.at - request.sent_at),
        };
        self.sent.iter().filter(was_sent).map(time).collect()
    }

    /// `None` while any is in flight.
    pub(super) fn receipts(&self) -> Option<Vec<Receipt>> {
        let receipt = |request: &Request| {
            Some(Receipt {
                target: request.node.target.clone(),
                preset: request.preset,
                ending: request.end.as_ref()?.ending,
                bill: request.bill.as_deref().copied(),
            })
        };
        self.sent.iter().map(receipt).collect()
    }

    /// Returns the guards that waited for this request, the innermost first.
    pub(super) fn end(
        &mut self,
        index: usize,
        ending: Ending,
        error: Option<&ModelError>,
    ) -> Vec<Resettle> {
        self.sent[index].end = Some(End {
            at: Instant::now(),
            ending,
            error: error.cloned(),
            sent_before: self.sent.len(),
            ended_before: self.ended,
        });
        self.ended += 1;
        let node = self.sent[index].node.clone();
        self.take_waiting(&node)
    }

    pub(super) fn keep_open(&mut self, node: &Arc<Node>) {
        self.kept_open.push(node.clone());
    }

    /// Returns the guards that waited for this attempt to close.
    pub(super) fn close(&mut self, node: &Arc<Node>) -> Vec<Resettle> {
        self.kept_open.retain(|open| !Arc::ptr_eq(open, node));
        self.take_waiting(node)
    }

    /// The guards on this attempt and above it, except for those that cover one which is kept open.
    fn take_waiting(&mut self, ended: &Node) -> Vec<Resettle> {
        let kept_open = &self.kept_open;
        let is_due = |(node, _): &mut (Arc<Node>, Resettle)| {
            node.is_at_or_above(ended) && !kept_open.iter().any(|open| node.is_at_or_above(open))
        };
        self.waiting
            .extract_if(.., is_due)
            .map(|(_, resettle)| resettle)
            .collect()
    }

    pub(super) fn is_kept_open(&self, node: &Node) -> bool {
        self.kept_open.iter().any(|open| node.is_at_or_above(open))
    }

    pub(super) fn wait(&mut self, node: &Arc<Node>, resettle: Resettle) {
        self.waiting.push((node.clone(), resettle));
    }

    /// The place of the latest request that an attempt covers.
    fn latest(&self, node: &Node) -> Option<usize> {
        self.sent.iter().rposition(|request| node.covers(request))
    }

    pub(super) fn last_sent_at(&self, node: &Node) -> Option<Instant> {
        Some(self.sent[self.latest(node)?].sent_at)
    }

    pub(super) fn quota(&self, node: &Node) -> Option<Quota> {
        self.sent[self.latest(node)?].quota.as_deref().copied()
    }

    pub(super) fn has_any_in_flight(&self) -> bool {
        self.ended < self.sent.len()
    }

    pub(super) fn has_in_flight(&self, node: &Node) -> bool {
        let mut in_flight = self.sent.iter().filter(|request| request.end.is_none());
        in_flight.any(|request| node.covers(request))
    }

    /// How an attempt ended, judged by the requests that were sent for it. One that ended before the latest
    /// was sent has been retried, and is ignored. The rest ran side by side: a good answer among them is the
    /// outcome, and otherwise the last to end is.
    pub(super) fn outcome(&self, node: &Arc<Node>) -> AttemptEnd {
        let latest = self.latest(node).unwrap_or_default();
        let ends = self.sent.iter().filter_map(|request| {
            let end = request.end.as_ref()?;
            (end.sent_before > latest && node.covers(request)).then_some((request, end))
        });
        match ends.max_by_key(|(_, end)| (end.is_good_answer(), end.ended_before)) {
            Some((request, end)) => AttemptEnd {
                node: request.node.clone(),
                ending: end.ending,
                error: end.error.clone(),
            },
            None => AttemptEnd {
                node: node.clone(),
                ending: Ending::NotSent,
                error: None,
            },
        }
    }
}

impl End {
    fn was_refused(&self) -> bool {
        self.error.as_ref().is_some_and(ModelError::is_refusal)
    }

    fn is_good_answer(&self) -> bool {
        matches!(self.ending, Ending::Finished { .. }) && self.error.is_none()
    }
}
