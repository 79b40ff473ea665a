use std::task::{Context, Poll};

use futures_util::future::Either;
use http::StatusCode;
use tower::{Layer, Service};

use crate::call::bounded::BoxedCall;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::inner_accessors;
use crate::provider::credentials::Token;
use crate::provider::tokens::TokenCache;
use crate::types::error::ModelError;
use crate::types::kind::Kind;

/// Gets a token for each attempt whose provider has [`Credentials`](super::Credentials). If the provider refuses
/// the token, it gets another and sends the request once more, so the layers above never hear of one that has
/// only expired.
///
/// [`StackLayer`](crate::StackLayer) has it. In a stack of your own, put it directly above Classify.
///
/// ```
/// use llm_tower::authorize::AuthorizeLayer;
/// use llm_tower::{ClassifyLayer, RetryLayer};
///
/// let layers = tower::ServiceBuilder::new().layer(RetryLayer::default()).layer(AuthorizeLayer).layer(ClassifyLayer::default());
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct AuthorizeLayer;

impl<S> Layer<S> for AuthorizeLayer {
    type Service = Authorize<S>;

    fn layer(&self, inner: S) -> Authorize<S> {
        Authorize { inner }
    }
}

/// The service that [`AuthorizeLayer`] makes.
#[derive(Clone, Debug)]
pub struct Authorize<S> {
    inner: S,
}

inner_accessors!(Authorize<S>);

impl<S> Service<ModelRequest> for Authorize<S>
where
    S: Service<ModelRequest, Response = ModelResponse, Error = ModelError, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = Either<S::Future, BoxedCall<ModelResponse>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: ModelRequest) -> Self::Future {
        let Some(tokens) = request
            .payload_mut()
            .extensions_mut()
            .remove::<TokenCache>()
        else {
            return Either::Left(self.inner.call(request));
        };
        // The ready instance is let go, or the call would hold its capacity while it waits for a token.
        self.inner = self.inner.clone();
        let bounds = request.begin();
        Either::Right(bounds.enforce(Box::pin(authorize(self.inner.clone(), request, tokens))))
    }
}

async fn authorize<S>(
    mut inner: S,
    mut request: ModelRequest,
    tokens: TokenCache,
) -> Result<ModelResponse, ModelError>
where
    S: Service<ModelRequest, Response = ModelResponse, Error = ModelError> + Clone,
{
    let attempt = request.attempt().clone();
    let first = tokens.get().await.map_err(|error| attempt.fail(error))?;
    let refusal = match Forward::new(&mut inner, with_token(request.clone(), &first)).await {
        Err(error) if is_refusal_of_token(&error) && tokens.refused(&first) => error,
        outcome => return outcome,
    };
    attempt.call().excuse_request();
    if attempt.call().attempts_left() == 0 {
        return Err(refusal);
    }
    let second = tokens.get().await.map_err(|error| attempt.fail(error))?;
    Forward::new(&mut inner, with_token(request.clone(), &second)).await
}

/// Classify signs with it, after its own changes to the request.
fn with_token(mut request: ModelRequest, token: &Token) -> ModelRequest {
    request.payload_mut().extensions_mut().insert(token.clone());
    request
}

/// AWS answers 403 to keys that have expired.
fn is_refusal_of_token(error: &ModelError) -> bool {
    error.status() == Some(StatusCode::UNAUTHORIZED)
        || error.kind() == Kind::Authentication && !error.is_refusal()
}
