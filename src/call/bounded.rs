//! Ends a call at its deadline or when its scope ends, wherever it is waiting.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::response::Classified;
use super::scope::Scope;
use super::state::Call;
use crate::types::error::ModelError;
use crate::util::time::Alarm;

/// A layer's duty to enforce the call's deadline and scope, from
/// [`ModelRequest::begin`](crate::ModelRequest::begin). Only the outermost layer has any.
#[derive(Debug)]
#[must_use = "wrap the layer's future with `enforce`, or the call has no deadline"]
pub struct Bounds(pub(super) Option<Call>);

impl Bounds {
    /// Wraps the layer's future.
    pub fn enforce<F>(self, future: F) -> Bounded<F> {
        Bounded {
            future: Some(future),
            call: self.0,
            timers: None,
        }
    }
}

pin_project! {
    /// The future of every layer. In the outermost one it also enforces the call's deadline and scope.
    #[must_use = "futures do nothing unless polled"]
    pub struct Bounded<F> {
        #[pin]
        future: Option<F>,
        call: Option<Call>,
        // Made when the call first has to wait.
        timers: Option<Box<Timers>>,
    }
}

/// The future of the opt-in layers, where one more allocation does not matter.
pub(crate) type BoxedCall<T> = Bounded<BoxFuture<'static, Result<T, ModelError>>>;

#[derive(Default)]
struct Timers {
    scopes: ScopeWatch,
    deadline: Alarm,
}

impl Timers {
    fn poll_expired(&mut self, call: &Call, cx: &mut Context<'_>) -> Poll<ModelError> {
        call.watch_bounds(cx.waker());
        let mut error = match self.scopes.poll_ended(call, cx) {
            Poll::Ready(error) => error,
            Poll::Pending => {
                ready!(self.deadline.poll_at(call.deadline(), cx));
                call.deadline_error()
            }
        };
        call.trace(|trace| trace.ended_by = Some(error.code().to_owned()));
        error.set_attempts(call.attempts());
        Poll::Ready(error)
    }
}

impl<T: Classified, F: Future<Output = Result<T, ModelError>>> Future for Bounded<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let polled = this
            .future
            .as_mut()
            .as_pin_mut()
            .expect("polled after completion")
            .poll(cx);
        let Some(call) = this.call else {
            return polled;
        };
        let mut result = match polled {
            Poll::Ready(result) => result,
            Poll::Pending => Err(ready!(
                this.timers.get_or_insert_default().poll_expired(call, cx)
            )),
        };
        // Free permits and connections now, even if the caller keeps this future.
        this.future.set(None);
        if let Ok(response) = &mut result {
            response.info().deliver(call);
        }
        *this.call = None;
        Poll::Ready(result)
    }
}

impl<F> fmt::Debug for Bounded<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bounded").finish_non_exhaustive()
    }
}

/// Wakes a task when any of a call's scopes ends.
#[derive(Default)]
pub(crate) struct ScopeWatch(Vec<(Scope, Pin<Box<WaitForCancellationFutureOwned>>)>);

impl ScopeWatch {
    pub(crate) fn poll_ended(&mut self, call: &Call, cx: &mut Context<'_>) -> Poll<ModelError> {
        for scope in call.scopes_from(self.0.len()) {
            let ended = Box::pin(scope.token().clone().cancelled_owned());
            self.0.push((scope, ended));
        }
        for (scope, ended) in &mut self.0 {
            if ended.as_mut().poll(cx).is_ready() {
                return Poll::Ready(scope.error());
            }
        }
        Poll::Pending
    }
}
