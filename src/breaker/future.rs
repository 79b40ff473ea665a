use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::util::Oneshot;
use tower::{BoxError, Service};

use super::cell::Permit;
use crate::model::ending::Guard;
use crate::{Classified, ModelError, ModelRequest};

pin_project! {
    /// Holds a permit while the call runs, and reports how it went.
    #[project = State]
    pub enum Breaking<S: Service<ModelRequest<P>>, P> {
        Calling { #[pin] future: Oneshot<S, ModelRequest<P>>, permit: Option<Permit>, has_waited: bool },
        Refused { error: Option<ModelError> },
    }
}

impl<S, P> Future for Breaking<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (future, slot, has_waited) = match self.project() {
            State::Calling { future, permit, has_waited } => (future, permit, has_waited),
            State::Refused { error } => return Poll::Ready(Err(error.take().expect("polled after completion"))),
        };
        // This runs before the layers below, so it catches a call just as it leaves the limiter's queue.
        if let Some(permit) = slot.as_mut().filter(|_| std::mem::replace(has_waited, true)) {
            permit.renew()?;
        }
        let result = ready!(future.poll(cx));
        let mut permit = slot.take().expect("polled after completion");
        Poll::Ready(match result {
            Ok(mut response) => {
                response.meta().hold(permit);
                Ok(response)
            }
            Err(error) => {
                let error = permit.fail(error);
                permit.settle(Err(&error));
                Err(error)
            }
        })
    }
}
