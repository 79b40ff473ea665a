//! Ends a call at its deadline or when its scope ends, wherever it is waiting.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::call::Call;
use super::time::Alarm;
use crate::ModelError;

pin_project! {
    /// The future of every layer. In the outermost one it also enforces the call's deadline and scope.
    #[must_use = "futures do nothing unless polled"]
    pub struct Bounded<F> {
        #[pin]
        inner: Option<F>,
        call: Option<Arc<Call>>,
        alarm: Alarm,
        ended: ScopeWatch,
    }
}

/// The future of the opt-in layers, where one more allocation does not matter.
pub(crate) type Boxed<T> = Bounded<BoxFuture<'static, Result<T, ModelError>>>;

impl<F> Bounded<F> {
    /// `call` is what [`ModelRequest::begin`](crate::ModelRequest::begin) returned.
    pub(crate) fn new(call: Option<Arc<Call>>, inner: F) -> Self {
        Self { inner: Some(inner), call, alarm: Alarm::default(), ended: ScopeWatch::default() }
    }
}

impl<T, F: Future<Output = Result<T, ModelError>>> Future for Bounded<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let inner = this.inner.as_mut().as_pin_mut().expect("polled after completion");
        let Some(call) = this.call else { return inner.poll(cx) };
        let result = match inner.poll(cx) {
            Poll::Ready(result) => result,
            Poll::Pending => {
                let mut error = match this.ended.poll(call, cx) {
                    Poll::Ready(error) => error,
                    Poll::Pending if this.alarm.poll_at(call.deadline(), cx).is_ready() => call.deadline_error(),
                    Poll::Pending => return Poll::Pending,
                };
                call.span.record("error.type", error.code());
                error.0.attempts = call.attempts();
                Err(error)
            }
        };
        // Free permits and connections now, even if the caller keeps this future.
        this.inner.set(None);
        *this.call = None;
        Poll::Ready(result)
    }
}

/// Wakes a task when a call's scope ends.
#[derive(Default)]
pub(crate) struct ScopeWatch(Option<Pin<Box<WaitForCancellationFutureOwned>>>);

impl ScopeWatch {
    pub(crate) fn poll(&mut self, call: &Call, cx: &mut Context<'_>) -> Poll<ModelError> {
        let Some(scope) = &call.scope else { return Poll::Pending };
        let ended = self.0.get_or_insert_with(|| Box::pin(scope.token().clone().cancelled_owned()));
        ended.as_mut().poll(cx).map(|()| scope.error())
    }
}
