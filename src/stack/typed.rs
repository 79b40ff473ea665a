//! The stack for a client that has request and response types of its own.

use futures_util::TryStream;
use tower::{BoxError, Layer};

use super::layer::{Common, StackLayer};
use crate::call::service::{ModelClient, ModelService, Resendable, ServiceError};
use crate::layers::classify::adapter::AnswerForm;
use crate::layers::classify::layer::ClassifyLayer;
use crate::layers::classify::typed::{Item, Items, Streamed, Whole};
use crate::layers::fallback::routes::Routes;
use crate::types::usage::Usage;

impl StackLayer {
    /// The default stack for payloads of the type `P`, and answers of the type `R`. `usage` reads an answer's usage.
    ///
    /// It has all the layers but those that rewrite HTTP. Give it a [`view`](Self::view) of the payload, and a
    /// [classifier](ClassifyLayer::classifier) for the client's errors.
    ///
    /// ```
    /// use llm_tower::call::AsJson;
    /// use llm_tower::{ModelClient, ModelRequest, Route, StackLayer, Target, Usage};
    /// use tower::{BoxError, Layer, ServiceExt, service_fn};
    ///
    /// #[derive(Clone, serde::Serialize)]
    /// struct Question { prompt: String }
    /// struct Reply { text: String, usage: Usage }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
    /// let sdk = service_fn(|request: ModelRequest<Question>| async move {
    ///     Ok::<_, BoxError>(Reply { text: format!("Hi from {}", request.target()), usage: Usage::new(3, 4) })
    /// });
    /// let route = Route::new([Target::new("acme", "large"), Target::new("acme", "small")]);
    /// let stack = StackLayer::typed(route, |reply: &Reply| Some(reply.usage)).view(AsJson);
    /// let client: ModelClient<Question, Reply> = stack.layer(sdk);
    ///
    /// let request = ModelRequest::new(Target::route("chat"), Question { prompt: "Hello".into() });
    /// assert_eq!(client.oneshot(request).await?.text, "Hi from acme/large");
    /// # Ok(()) }
    /// ```
    pub fn typed<P: Resendable + 'static, R: Send + 'static>(
        routes: impl Into<Routes<P>>,
        usage: fn(&R) -> Option<Usage>,
    ) -> StackLayer<P, Whole<R>> {
        StackLayer::on(routes.into(), ClassifyLayer::typed(usage))
    }

    /// The same for a client that answers with a `Stream` of `Result`s. `item` says what each item is.
    pub fn typed_stream<P: Resendable + 'static, T: Send + 'static>(
        routes: impl Into<Routes<P>>,
        item: fn(&T) -> Item,
    ) -> StackLayer<P, Streamed<T>> {
        StackLayer::on(routes.into(), ClassifyLayer::typed_stream(item))
    }
}

impl<P: Clone + Send + Sync + 'static, A: AnswerForm> StackLayer<P, A> {
    fn above_classify(&self, classified: ModelClient<P, A::Answer>) -> ModelClient<P, A::Answer> {
        let Common {
            hedge,
            retry,
            breaker,
            limit,
            ..
        } = &self.common;
        let limited = limit.layer(self.around_attempts(classified));
        let mut client = ModelClient::new(retry.layer(breaker.layer(limited)));
        if let Some(compact) = &self.compact {
            client = ModelClient::new(compact.layer(client));
        }
        client = ModelClient::new(self.fallback.layer(client));
        if let Some(hedge) = hedge {
            client = ModelClient::new(hedge.layer(client));
        }
        self.around_calls(client)
    }
}

impl<S, P, R> Layer<S> for StackLayer<P, Whole<R>>
where
    S: ModelService<P, Response = R, Error: ServiceError, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    P: Resendable + Send + Sync + 'static,
    R: Send + 'static,
{
    type Service = ModelClient<P, R>;

    fn layer(&self, service: S) -> Self::Service {
        self.above_classify(ModelClient::new(self.classify.layer(service)))
    }
}

impl<S, P, T> Layer<S> for StackLayer<P, Streamed<T>>
where
    S: ModelService<P, Error: ServiceError, Future: Send> + Clone + Send + Sync + 'static,
    S::Response: TryStream<Ok = T, Error: Into<BoxError>> + Send + 'static,
    P: Resendable + Send + Sync + 'static,
    T: Send + 'static,
{
    type Service = ModelClient<P, Items<T>>;

    fn layer(&self, service: S) -> Self::Service {
        self.above_classify(ModelClient::new(self.classify.layer(service)))
    }
}
