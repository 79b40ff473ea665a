use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::reservation::{Reservation, give_up};
use super::sharing::Lease;
use super::{Cell, RateLimit};
use crate::fleet::Gate;
use crate::model::forward::Forward;
use crate::{Classified, ModelError, ModelRequest};

/// What a fleet must still agree to before the call is sent.
type Consent = BoxFuture<'static, Result<Box<Lease>, ModelError>>;

pin_project! {
    /// Waits for room, makes the call, and settles. The inner service is not readied before its turn.
    pub struct Limiting<S: Service<ModelRequest<P>>, P> {
        #[pin]
        future: Forward<S, ModelRequest<P>>,
        // `None` if the call was refused.
        reservation: Option<Reservation>,
        remote: Option<Box<Remote>>,
    }
}

struct Remote {
    give_up: Instant,
    gate: Option<Gate>,
    consent: Option<Consent>,
}

impl<S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone, P: 'static> Limiting<S, P> {
    #[inline(always)]
    pub(super) fn start(service: &mut RateLimit<S>, cell: Arc<Cell>, mut request: ModelRequest<P>) -> Self {
        let mut reservation = Reservation::new(cell, &mut request);
        if let Err(error) = reservation.ask(&mut request) {
            return Self { future: Forward::failed(request.fail(error)), reservation: None, remote: None };
        }
        let remote = reservation.cell.settings.fleet.is_some().then(|| {
            let gate = service.is_over_budget.then(|| request.extensions_mut().get_or_insert_default::<Gate>().clone());
            Box::new(Remote { give_up: give_up(&mut request, Instant::now()), gate, consent: None })
        });
        let future = match reservation.ticket.is_some() && remote.is_none() {
            true => Forward::now(&mut service.inner, request),
            false => Forward::later(service.inner.clone(), request),
        };
        Self { future, reservation: Some(reservation), remote }
    }
}

impl Remote {
    fn poll(&mut self, reservation: &mut Reservation, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        let (Some(fleet), Some(ticket)) = (&reservation.cell.settings.fleet, reservation.ticket) else {
            return Poll::Ready(Ok(()));
        };
        let consent = self.consent.get_or_insert_with(|| {
            let cost = reservation.cell.queue.lock().tickets[ticket].cost;
            Box::pin(Lease::acquire(reservation.cell.clone(), fleet.clone(), cost, self.give_up))
        });
        reservation.lease = Some(ready!(consent.as_mut().poll(cx))?);
        self.gate.iter().for_each(Gate::open);
        Poll::Ready(Ok(()))
    }
}

impl<S, P> Future for Limiting<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, ModelError>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(reservation) = this.reservation.as_mut().filter(|it| it.ticket.is_none() || this.remote.is_some()) {
            ready!(reservation.poll_admitted(cx)).map_err(|error| reservation.fail(error))?;
            if let Some(remote) = this.remote {
                match remote.poll(reservation, cx).map_err(|error| reservation.fail(error))? {
                    Poll::Ready(()) => *this.remote = None,
                    Poll::Pending if remote.gate.is_some() => {}
                    Poll::Pending => return Poll::Pending,
                }
            }
        }
        let result = ready!(this.future.poll(cx));
        let Some(reservation) = this.reservation else { return Poll::Ready(result) };
        Poll::Ready(match result {
            Ok(mut response) => {
                let meta = response.meta();
                meta.report().iter().for_each(|report| reservation.learn(report));
                meta.hold(this.reservation);
                Ok(response)
            }
            Err(error) => {
                let mut error = reservation.fail(error);
                error.0.pause = reservation.pause_after(&error);
                error.0.report.iter().for_each(|report| reservation.learn(report));
                reservation.release(!error.0.undelivered, error.0.usage, false);
                Err(error)
            }
        })
    }
}
