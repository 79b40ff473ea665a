//! Waits for the service's response, and then for the adapter to read it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::BoxError;

use super::adapter::Adapter;
use super::exchange::Exchange;
use crate::call::response::ModelResponse;
use crate::types::error::ModelError;
use crate::util::time::Alarm;

pin_project! {
    /// The future of [`Classify`](super::Classify).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, A, R> {
        #[pin]
        state: State<F, A, R>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, A, R> {
        Called { #[pin] future: F, adapter: A, exchange: Option<Exchange>, alarm: Alarm },
        Reading { #[pin] future: R },
        Refused { error: Option<ModelError> },
    }
}

impl<F, A, R> ResponseFuture<F, A, R> {
    pub(super) fn called(future: F, adapter: A, exchange: Exchange) -> Self {
        Self {
            state: State::Called {
                future,
                adapter,
                exchange: Some(exchange),
                alarm: Alarm::default(),
            },
        }
    }

    pub(super) fn refused(error: ModelError) -> Self {
        Self {
            state: State::Refused { error: Some(error) },
        }
    }
}

impl<F, A, T, E> Future for ResponseFuture<F, A, A::Future>
where
    F: Future<Output = Result<T, E>>,
    A: Adapter<T>,
    E: Into<BoxError>,
{
    type Output = Result<ModelResponse<A::Answer>, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                StateProjection::Called {
                    future,
                    adapter,
                    exchange: slot,
                    alarm,
                } => {
                    let exchange = slot.as_ref().expect("polled after completion");
                    let result = match exchange.in_span(|| future.poll(cx)) {
                        Poll::Ready(Ok(response)) => {
                            exchange
                                .settings
                                .stale_connections
                                .responded(exchange.target());
                            Ok(response)
                        }
                        Poll::Ready(Err(error)) => Err(exchange.no_response(error.into())),
                        Poll::Pending => {
                            let is_stream = A::STREAMS || exchange.asked.stream;
                            ready!(alarm.poll_at(exchange.due(is_stream), cx));
                            Err(exchange.overdue(is_stream))
                        }
                    };
                    let response = result.map_err(|error| exchange.fail(error))?;
                    let future = adapter.read(response, slot.take().expect("checked above"));
                    state.set(State::Reading { future });
                }
                StateProjection::Reading { future } => return future.poll(cx),
                StateProjection::Refused { error } => {
                    return Poll::Ready(Err(error.take().expect("polled after completion")));
                }
            }
        }
    }
}

impl<F, A, R> fmt::Debug for ResponseFuture<F, A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
