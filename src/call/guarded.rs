//! Hangs a guard on an attempt.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::attempt::{AttemptHandle, Guard};
use super::forward::Forward;
use super::request::ModelRequest;
use super::response::Classified;
use crate::types::error::ModelError;

pin_project! {
    /// A [`Forward`] with a [`Guard`], which hears exactly one ending whatever becomes of this future.
    #[must_use = "futures do nothing unless polled"]
    pub struct Guarded<S: Service<ModelRequest<P>>, P, G: Guard> {
        #[pin]
        future: Forward<S, P>,
        guard: Option<G>,
    }

    impl<S: Service<ModelRequest<P>>, P, G: Guard> PinnedDrop for Guarded<S, P, G> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some(guard) = this.guard.take() {
                // The request ends first, so that the guard hears how.
                this.future.as_mut().cancel();
                this.future.attempt().settle(guard, None);
            }
        }
    }
}

impl<S, P, G: Guard> Guarded<S, P, G>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
    P: 'static,
{
    /// Calls `inner` as [`Forward::new`] does, with `guard` on the request's attempt.
    #[inline]
    pub fn new(inner: &mut S, request: ModelRequest<P>, guard: G) -> Self {
        let mut guard = Some(guard);
        Self {
            future: Forward::with_guard(inner, request, &mut guard),
            guard,
        }
    }
}

impl<S: Service<ModelRequest<P>>, P, G: Guard> Guarded<S, P, G> {
    /// The guard and its attempt, until this future is done.
    pub fn guard(self: Pin<&mut Self>) -> Option<(&mut G, &AttemptHandle)> {
        let this = self.project();
        let attempt = this.future.into_ref().get_ref().attempt();
        Some((this.guard.as_mut()?, attempt))
    }
}

impl<S, P, G: Guard> Future for Guarded<S, P, G>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, ModelError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut result = ready!(this.future.as_mut().poll(cx));
        if let Some(guard) = this.guard.take() {
            this.future.attempt().settle(guard, result.as_mut().err());
        }
        Poll::Ready(result)
    }
}

impl<S: Service<ModelRequest<P>>, P, G: Guard> fmt::Debug for Guarded<S, P, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").finish_non_exhaustive()
    }
}
