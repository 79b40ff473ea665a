use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::util::time::later;

tokio::task_local! {
    static CURRENT: Scope;
}

/// One run of an agent: a deadline, a handle that ends its calls, and an account for run budgets.
///
/// A [`child`](Self::child) inherits all three, and a scope that is made inside another's [`run`](Self::run) is its
/// child. Clones are the same scope.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::{ModelRequest, Scope, Target};
///
/// let run = Scope::with_timeout(Duration::from_secs(300));
/// let sub_agent = run.child();
/// let request = ModelRequest::new(Target::route("chat"), "hello").with_scope(&sub_agent);
/// run.cancel(); // ends the request wherever it is
/// assert!(sub_agent.is_ended());
/// ```
#[derive(Clone, Debug)]
pub struct Scope(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    token: CancellationToken,
    /// The code that its calls end with.
    reason: OnceLock<&'static str>,
    parent: Option<Scope>,
    deadline: Option<Instant>,
}

impl Default for Scope {
    fn default() -> Self {
        Self::new()
    }
}

impl Scope {
    /// A scope with no deadline of its own.
    pub fn new() -> Self {
        Self::under(Self::current(), None)
    }

    /// A scope whose calls must all be answered within `timeout` from now.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self::under(Self::current(), Some(timeout))
    }

    /// A run of its own, even inside another's: for work that must go on when that one is cancelled.
    pub fn detached() -> Self {
        Self::under(None, None)
    }

    /// A scope that ends when this one does, and can also be ended alone.
    #[must_use]
    pub fn child(&self) -> Self {
        Self::under(Some(self.clone()), None)
    }

    /// A child with a timeout of its own. The earlier deadline holds.
    #[must_use]
    pub fn child_with_timeout(&self, timeout: Duration) -> Self {
        Self::under(Some(self.clone()), Some(timeout))
    }

    fn under(parent: Option<Self>, timeout: Option<Duration>) -> Self {
        let own_deadline = timeout.map(|timeout| later(Instant::now(), timeout));
        Self(Arc::new(Inner {
            token: parent
                .as_ref()
                .map(|parent| parent.0.token.child_token())
                .unwrap_or_default(),
            reason: OnceLock::new(),
            deadline: parent
                .as_ref()
                .and_then(Self::deadline)
                .into_iter()
                .chain(own_deadline)
                .min(),
            parent,
        }))
    }

    /// Waits until it is cancelled or steered, or its deadline passes. The error is the one that its calls get.
    pub async fn ended(&self) -> ModelError {
        // A timer for a time that has passed is not ready until the runtime has looked at its clock.
        let is_late = self
            .0
            .deadline
            .is_some_and(|deadline| deadline <= Instant::now());
        if is_late && !self.is_ended() {
            return deadline_passed();
        }
        let cancelled = self.0.token.cancelled();
        match self.0.deadline {
            Some(deadline)
                if timeout_at(deadline, self.0.token.cancelled())
                    .await
                    .is_err() =>
            {
                deadline_passed()
            }
            _ => {
                cancelled.await;
                self.error()
            }
        }
    }

    /// Puts every call that `future` makes in this scope, also through an SDK's client.
    /// A request is in the scope in which it was made, wherever it is then sent from. A spawned task that
    /// makes requests needs its own `run`.
    pub async fn run<F: Future>(&self, future: F) -> F::Output {
        CURRENT.scope(self.clone(), future).await
    }

    /// The scope that [`run`](Self::run) set for this task.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Ends all calls in the scope, now and later, with the code `cancelled`.
    pub fn cancel(&self) {
        self.end("cancelled");
    }

    /// Ends all calls in the scope with the code `steered`: new input from the user replaces them.
    pub fn steer(&self) {
        self.end("steered");
    }

    /// Whether this scope or one above it was cancelled or steered.
    pub fn is_ended(&self) -> bool {
        self.0.token.is_cancelled()
    }

    /// When the scope's calls must have been answered.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline
    }

    fn end(&self, reason: &'static str) {
        self.0.reason.get_or_init(|| reason);
        self.0.token.cancel();
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn token(&self) -> &CancellationToken {
        &self.0.token
    }

    pub(crate) fn error(&self) -> ModelError {
        let reason = self
            .lineage()
            .find_map(|scope| scope.0.reason.get().copied());
        ModelError::refusal(
            Kind::Cancelled,
            reason.unwrap_or("cancelled"),
            "the caller ended the call",
        )
    }

    /// The outermost scope, which stands for the whole run.
    pub(crate) fn run_id(&self) -> RunId {
        let root = self.lineage().last().unwrap_or(self);
        RunId(Arc::downgrade(&root.0))
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.0.parent.as_ref())
    }
}

pub(super) fn deadline_passed() -> ModelError {
    ModelError::refusal(
        Kind::Timeout,
        "deadline_exceeded",
        "the call's deadline passed",
    )
    .ending_call()
}

/// Names a run without keeping it alive.
#[derive(Clone, Debug)]
pub(crate) struct RunId(Weak<Inner>);

impl RunId {
    /// Unique for as long as this value exists.
    pub(crate) fn number(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub(crate) fn is_over(&self) -> bool {
        self.0.strong_count() == 0
    }
}
