use std::task::{Context, Poll};

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use futures_util::future::BoxFuture;
use tower::Service;

use crate::call::service::ModelClient;

/// Puts a stack under async-openai, in place of its own retries.
///
/// Typed calls, streams and `ApiError` work as before. A failure with no response from a provider
/// arrives as `OpenAIError::Boxed`, holding a [`ModelError`](crate::ModelError).
///
/// ```
/// use llm_tower::{StackLayer, adapter::OpenAiService};
///
/// let client = async_openai::Client::new().with_http_service(OpenAiService::new(StackLayer::default().client()?));
/// # Ok::<(), llm_tower::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct OpenAiService(ModelClient);

impl OpenAiService {
    /// Sends the SDK's requests through `client`.
    pub fn new(client: ModelClient) -> Self {
        Self(client)
    }
}

impl Service<HttpRequestFactory> for OpenAiService {
    type Response = reqwest::Response;
    type Error = OpenAIError;
    type Future = BoxFuture<'static, Result<reqwest::Response, OpenAIError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), OpenAIError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, factory: HttpRequestFactory) -> Self::Future {
        let client = self.0.clone();
        Box::pin(async move {
            super::sdk::send(client, factory.build().await?, |request| request)
                .await
                .map_err(|error| OpenAIError::Boxed(error.into()))
        })
    }
}
