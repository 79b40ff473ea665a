//! Runs a request's walk along its route, and a second walk beside it once an attempt is in doubt.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::allowance::Outcome;
use super::record::RacePermit;
use super::routed::{Doubt, RaceStart};
use super::router::Router;
use super::walk::Walk;
use crate::call::event::Event;
use crate::call::lane::{Race, Winner};
use crate::call::request::ModelRequest;
use crate::call::reserve::Reserve;
use crate::call::response::Classified;
use crate::call::state::Call;
use crate::types::error::ModelError;
use crate::types::target::Target;

pin_project! {
    /// The future of [`Fallback`](super::Fallback).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S: Service<ModelRequest<P>>, P> {
        #[pin]
        walk: Walk<S, P>,
        racing: Option<Box<Racing<S, P>>>,
    }

    impl<S: Service<ModelRequest<P>>, P> PinnedDrop for ResponseFuture<S, P> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            // A hung target's circuit must open even where no backup makes it in time.
            if let Some(racing) = this.racing && Instant::now() >= racing.call.deadline() {
                this.walk.concede(&racing.doubted, None);
            }
        }
    }
}

struct Racing<S: Service<ModelRequest<P>>, P> {
    /// It takes the rest of the route, and can have doubts of its own.
    backup: Pin<Box<ResponseFuture<S, P>>>,
    race: Race,
    call: Call,
    doubted: Target,
    permit: RacePermit,
}

impl<S, P> ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    #[inline]
    pub(super) fn new(
        first: &mut S,
        reserve: &Reserve<S, Router<P>>,
        request: ModelRequest<P>,
    ) -> Self {
        Self {
            walk: Walk::new(first, reserve, request),
            racing: None,
        }
    }
}

impl<S, P> Future for ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    type Output = Result<S::Response, ModelError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let racing = loop {
            if let Some(racing) = this.racing {
                break racing;
            }
            if let Poll::Ready(result) = this.walk.as_mut().poll(cx) {
                return Poll::Ready(result);
            }
            match ready!(this.walk.as_mut().poll_doubt(cx)) {
                Doubt::Race(start) => *this.racing = Some(Racing::start(*start)),
                Doubt::Leave => this.walk.as_mut().leave()?,
            }
        };
        let result = ready!(racing.poll(this.walk, cx));
        *this.racing = None;
        Poll::Ready(result)
    }
}

impl<S, P> Racing<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    fn start(mut start: RaceStart<S, P>) -> Box<Self> {
        let call = start.request.call().clone();
        call.emit(&Event::Hedging {
            target: &start.target,
        });
        let backup = ResponseFuture::new(
            &mut start.reserve.clone_inner(),
            &start.reserve,
            start.request,
        );
        Box::new(Self {
            backup: Box::pin(backup),
            race: Race::new(start.lane),
            call,
            doubted: start.target,
            permit: start.permit,
        })
    }

    fn poll(
        &mut self,
        mut first: Pin<&mut Walk<S, P>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<S::Response, ModelError>> {
        let polled = self.race.poll(first.as_mut(), self.backup.as_mut(), cx);
        if self.race.is_void() {
            self.permit.outcome = Outcome::Void;
        }
        match ready!(polled) {
            Ok(Winner::First(response)) => {
                if !self.race.is_void() {
                    self.permit.outcome = Outcome::FirstWon;
                }
                Poll::Ready(Ok(response))
            }
            Ok(Winner::Backup(mut response)) => {
                self.permit.outcome = Outcome::BackupWon;
                first.concede(&self.doubted, Some(response.info().target()));
                response.info().set_attempts(self.call.attempts());
                Poll::Ready(Ok(response))
            }
            Err(mut error) => {
                error.set_attempts(self.call.attempts());
                Poll::Ready(Err(error))
            }
        }
    }
}

impl<S: Service<ModelRequest<P>>, P> fmt::Debug for ResponseFuture<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
