use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::util::Oneshot;
use tower::{BoxError, Service};

use super::reservation::{Reservation, give_up};
use super::sharing::Lease;
use crate::fleet::Gate;
use crate::{Classified, ModelError, ModelRequest, Target};

/// What a fleet must still agree to before the call is sent.
type Consent = BoxFuture<'static, Result<Box<Lease>, ModelError>>;

pin_project! {
    /// Waits for room, makes the call, and settles. The inner service is not readied before its turn.
    #[project = State]
    pub enum Limiting<S: Service<ModelRequest<P>>, P> {
        Running {
            #[pin]
            future: Oneshot<S, ModelRequest<P>>,
            reservation: Option<Reservation>,
            target: Target,
            remote: Option<Box<Remote>>,
        },
        Refused { error: Option<ModelError> },
    }
}

pub struct Remote {
    give_up: Instant,
    gate: Option<Gate>,
    consent: Option<Consent>,
}

impl<S: Service<ModelRequest<P>>, P> Limiting<S, P> {
    pub(super) fn new(inner: S, mut request: ModelRequest<P>, reservation: Reservation) -> Self {
        let remote = reservation.cell.settings.fleet.is_some().then(|| {
            let gate = request.extensions_mut().remove();
            Box::new(Remote { give_up: give_up(&mut request, Instant::now()), gate, consent: None })
        });
        let target = request.target().clone();
        Self::Running { future: Oneshot::new(inner, request), reservation: Some(reservation), target, remote }
    }
}

impl Remote {
    fn poll(&mut self, reservation: &mut Reservation, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        let (Some(fleet), Some(ticket)) = (&reservation.cell.settings.fleet, &reservation.ticket) else {
            return Poll::Ready(Ok(()));
        };
        let consent = self.consent.get_or_insert_with(|| {
            let lease = Lease::acquire(reservation.cell.clone(), fleet.clone(), ticket.cost, self.give_up);
            let gate = self.gate.take();
            Box::pin(async move {
                let lease = lease.await?;
                if let Some(gate) = gate {
                    gate.0.await?;
                }
                Ok(lease)
            })
        });
        reservation.lease = Some(ready!(consent.as_mut().poll(cx))?);
        Poll::Ready(Ok(()))
    }
}

impl<S, P> Future for Limiting<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (future, slot, target, remote) = match self.project() {
            State::Running { future, reservation, target, remote } => (future, reservation, target, remote),
            State::Refused { error } => return Poll::Ready(Err(error.take().expect("polled after completion"))),
        };
        let reservation = slot.as_mut().expect("polled after completion");
        ready!(reservation.poll_admitted(cx)).map_err(|error| reservation.fail(error, target))?;
        if let Some(pending) = remote {
            ready!(pending.poll(reservation, cx)).map_err(|error| reservation.fail(error, target))?;
            *remote = None;
        }
        Poll::Ready(match ready!(future.poll(cx)) {
            Ok(mut response) => {
                let meta = response.meta();
                meta.report.iter().for_each(|report| reservation.learn(report));
                slot.take().into_iter().for_each(|reservation| meta.hold(reservation));
                Ok(response)
            }
            Err(error) => {
                let mut error = reservation.fail(error, target);
                error.0.pause = reservation.pause_after(&error);
                error.0.report.iter().for_each(|report| reservation.learn(report));
                reservation.release(!error.0.undelivered, error.0.usage, false);
                Err(error)
            }
        })
    }
}
