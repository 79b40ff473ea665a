use std::task::{Context, Poll};

use futures_util::future::Either;
use tower::{BoxError, Layer, Service};

use super::{request, response};
use crate::call::bounded::{Bounded, BoxedCall};
use crate::call::extensions::NeedsUsage;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::inner_accessors;
use crate::dialect::formats::format::Format;
use crate::dialect::request::scan::{asks_for_array, asks_for_stream};
use crate::dialect::request::untranslated::Untranslated;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// Lets a route mix providers of OpenAI's Chat Completions and Responses, Anthropic's Messages, Gemini and
/// Bedrock's Converse. The caller always gets the format that it sent, and a stream if it asked for one.
///
/// Put it below Fallback and Retry. It acts where a [`Provider`](crate::Provider)'s [`Api`](crate::Api) is
/// not the request's. A request that would change its meaning in the other format skips that target, with
/// the reason in the attempts.
///
/// ```
/// use llm_tower::{FallbackLayer, RetryLayer, Routes, translate::TranslateLayer};
///
/// let routes: Routes = Routes::default();
/// let layers = tower::ServiceBuilder::new().layer(FallbackLayer::new(routes)).layer(RetryLayer::default()).layer(TranslateLayer);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct TranslateLayer;

impl<S> Layer<S> for TranslateLayer {
    type Service = Translate<S>;

    fn layer(&self, inner: S) -> Translate<S> {
        Translate { inner }
    }
}

/// The service that [`TranslateLayer`] makes.
#[derive(Clone, Debug)]
pub struct Translate<S> {
    inner: S,
}

inner_accessors!(Translate<S>);

impl<S> Service<ModelRequest> for Translate<S>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = Either<Bounded<Forward<S, HttpRequest>>, BoxedCall<ModelResponse>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest) -> Self::Future {
        let bounds = request.begin();
        let http = request.payload_mut();
        if let Some(untranslated) = http.extensions_mut().remove::<Untranslated>() {
            let translating = translate(self.inner.clone(), request, untranslated);
            return Either::Right(bounds.enforce(Box::pin(translating)));
        }
        let is_stream = asks_for_stream(http) && !asks_for_array(http);
        let Some(format) = is_stream.then(|| Format::of(http)).flatten() else {
            return Either::Left(bounds.enforce(Forward::new(&mut self.inner, request)));
        };
        let mut inner = self.inner.clone();
        Either::Right(bounds.enforce(Box::pin(async move {
            let attempt = request.attempt().clone();
            let response = Forward::new(&mut inner, request).await?;
            response::as_stream(response, format)
                .await
                .map_err(|error| attempt.fail(error))
        })))
    }
}

async fn translate<S>(
    mut inner: S,
    mut request: ModelRequest,
    untranslated: Untranslated,
) -> Result<ModelResponse, ModelError>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>> + Clone,
{
    let attempt = request.attempt().clone();
    let model = attempt.target().model();
    let context = request::translate(request.payload_mut(), model, untranslated)
        .map_err(|error| attempt.fail(error))?;
    if context.answer_options.usage {
        request.extensions_mut().insert(NeedsUsage);
    }
    match Forward::new(&mut inner, request).await {
        Ok(response) => response::translate(response, context)
            .await
            .map_err(|error| attempt.fail(error)),
        Err(error) => Err(response::translate_error(error, context)),
    }
}
