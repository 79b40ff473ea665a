use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{Layer, Service};

use crate::call::event::{Event, Observer};
use crate::call::request::ModelRequest;
use crate::call::service::inner_accessors;
use crate::types::hook::contain;

/// Tells an [`Observer`] what happens to each call, as [`Event`]s: retries, fallbacks, waits, changes of circuits, and
/// each attempt's usage and cost. Use it for progress messages, metrics and logs of costs.
///
/// Put it above all the other layers.
///
/// ```
/// use llm_tower::{Event, observe::ObserveLayer};
///
/// let layer = ObserveLayer::new(|event: &Event<'_>| {
///     if let Event::Retrying { error, delay, attempt, of, .. } = event {
///         println!("{}, retrying in {} s ({attempt} of {of})", error.kind(), delay.as_secs());
///     }
/// });
/// ```
#[derive(Clone, Default)]
pub struct ObserveLayer(Arc<[Arc<dyn Observer>]>);

impl ObserveLayer {
    /// A layer with one observer.
    pub fn new(observer: impl Observer) -> Self {
        Self::default().and(observer)
    }

    /// Adds an observer.
    #[must_use]
    pub fn and(self, observer: impl Observer) -> Self {
        Self(
            self.0
                .iter()
                .cloned()
                .chain([Arc::new(observer) as _])
                .collect(),
        )
    }
}

/// Passes an event that belongs to no call on to all its observers.
impl Observer for ObserveLayer {
    fn observe(&self, event: &Event<'_>) {
        for observer in self.0.iter() {
            _ = contain("observer", || observer.observe(event));
        }
    }
}

impl fmt::Debug for ObserveLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObserveLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for ObserveLayer {
    type Service = Observe<S>;

    fn layer(&self, inner: S) -> Observe<S> {
        Observe {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`ObserveLayer`] makes.
#[derive(Clone, Debug)]
pub struct Observe<S> {
    inner: S,
    layer: ObserveLayer,
}

inner_accessors!(Observe<S>);

impl<S: Service<ModelRequest<P>>, P> Service<ModelRequest<P>> for Observe<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: ModelRequest<P>) -> S::Future {
        self.inner.call(
            self.layer
                .0
                .iter()
                .cloned()
                .fold(request, ModelRequest::with_observer),
        )
    }
}
