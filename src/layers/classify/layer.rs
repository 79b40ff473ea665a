use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{Layer, Service};

use super::adapter::Adapter;
use super::exchange::Exchange;
use super::future::ResponseFuture;
use super::http::Http;
use super::settings::Settings;
use super::timeouts::{Delivery, Timeouts};
use super::typed::{Item, Typed, TypedStream};
use super::verdict::Classifier;
use crate::call::bounded::Bounded;
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::{ModelService, ServiceError, inner_accessors};
use crate::dialect::answer::reader::FormatReader;
use crate::types::error::ModelError;
use crate::types::usage::Usage;

/// Reads each response, and turns every failure into a [`ModelError`] of the right [`Kind`](crate::Kind). The other
/// layers act on that kind.
///
/// It goes by the body as well as the status. So it tells an empty account from a throttle, and finds errors inside a
/// 200 or a stream. It holds a stream back until its first content, so that an early failure can still be retried. It
/// also enforces each attempt's [timeouts](Self::timeouts), and reads the usage that limits and budgets need.
///
/// Add rules of your own with [`classifier`](Self::classifier). For a client that returns types of its own in the place
/// of HTTP responses, start from [`typed`](Self::typed).
///
/// Put it directly on your service, below all other layers.
///
/// ```
/// use llm_tower::{ClassifyLayer, Kind, ModelRequest};
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let provider = service_fn(|_: ModelRequest| async {
///     let body = r#"{"error": {"message": "Your credit balance is too low."}}"#;
///     http::Response::builder().status(400).body(body.to_owned())
/// });
/// let request = ModelRequest::json("https://api.example.com/v1/messages", &serde_json::json!({"model": "m"}))?;
/// let error = ClassifyLayer::default().layer(provider).oneshot(request).await.unwrap_err();
/// assert_eq!(error.kind(), Kind::QuotaExhausted);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ClassifyLayer<A = Http> {
    adapter: A,
    settings: Arc<Settings>,
}

impl Default for ClassifyLayer {
    fn default() -> Self {
        Self {
            adapter: Http,
            settings: Arc::default(),
        }
    }
}

impl ClassifyLayer {
    /// For a client with its own response and error types. `usage` reads a response's usage.
    ///
    /// Classifiers reach those types through [`Reply::answer`](crate::Reply::answer) and
    /// [`Reply::error`](crate::Reply::error).
    pub fn typed<R, F: Fn(&R) -> Option<Usage> + Clone>(usage: F) -> ClassifyLayer<Typed<F>> {
        ClassifyLayer {
            adapter: Typed(usage),
            settings: Arc::default(),
        }
    }

    /// For a client that answers with a `Stream` of `Result`s. `item` says what each item is.
    pub fn typed_stream<T, F: Fn(&T) -> Item + Clone>(item: F) -> ClassifyLayer<TypedStream<F>> {
        ClassifyLayer {
            adapter: TypedStream(item),
            settings: Arc::default(),
        }
    }
}

impl<A> ClassifyLayer<A> {
    /// Adds a rule, after those added before it and ahead of the built-in ones.
    #[must_use]
    pub fn classifier(mut self, classifier: impl Classifier) -> Self {
        Arc::make_mut(&mut self.settings)
            .classifiers
            .push(Arc::new(classifier));
        self
    }

    /// Adds a format of your own, ahead of the built-in ones and of those added later.
    #[must_use]
    pub fn format(mut self, reader: impl FormatReader) -> Self {
        Arc::make_mut(&mut self.settings)
            .formats
            .push(Arc::new(reader));
        self
    }

    /// Sets how long one attempt may take.
    #[must_use]
    pub fn timeouts(mut self, timeouts: Timeouts) -> Self {
        Arc::make_mut(&mut self.settings).timeouts = timeouts;
        self
    }

    /// Takes over what another layer has learned of targets' connections and streams.
    #[must_use]
    pub fn inherit<B>(mut self, older: &ClassifyLayer<B>) -> Self {
        let settings = Arc::make_mut(&mut self.settings);
        settings.stale_connections = older.settings.stale_connections.clone();
        settings.finish_histories = older.settings.finish_histories.clone();
        settings.usage_support = older.settings.usage_support.clone();
        self
    }

    pub(crate) fn is_resumable(&self) -> bool {
        self.settings.delivery == Delivery::Resumable
    }

    /// Sets when a stream is handed to the caller.
    #[must_use]
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        Arc::make_mut(&mut self.settings).delivery = delivery;
        self
    }
}

impl<A> fmt::Debug for ClassifyLayer<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClassifyLayer")
            .field("timeouts", &self.settings.timeouts)
            .field("delivery", &self.settings.delivery)
            .finish_non_exhaustive()
    }
}

impl<S, A: Clone> Layer<S> for ClassifyLayer<A> {
    type Service = Classify<S, A>;

    fn layer(&self, inner: S) -> Self::Service {
        Classify {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`ClassifyLayer`] makes.
#[derive(Clone, Debug)]
pub struct Classify<S, A = Http> {
    inner: S,
    layer: ClassifyLayer<A>,
}

inner_accessors!(Classify<S, A>);

impl<S, A, P: 'static> Service<ModelRequest<P>> for Classify<S, A>
where
    S: ModelService<P, Error: ServiceError>,
    A: Adapter<S::Response>,
{
    type Response = ModelResponse<A::Answer>;
    type Error = ModelError;
    type Future = Bounded<ResponseFuture<S::Future, A, A::Future>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.inner.poll_ready(cx).map_err(ModelError::recover)
    }

    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        let future = match Exchange::begin(&mut request, self.layer.settings.clone()) {
            Ok(exchange) => {
                let response = exchange.in_span(|| self.inner.call(request));
                ResponseFuture::called(response, self.layer.adapter.clone(), exchange)
            }
            Err(error) => ResponseFuture::refused(error),
        };
        bounds.enforce(future)
    }
}
