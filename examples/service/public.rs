//! What browsers see.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Html;
use axum::routing::{get, post};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use llm_tower::{Body, Kind, ModelClient, ModelError, ModelRequest, ModelResponse};
use serde_json::json;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::trace::TraceLayer;

use super::customers::tenant_of_session;

/// The stack turns to a backup in time to meet its own deadline. tower's timeout is a last guard around all of it.
const DEADLINE: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(35);

pub fn app(client: ModelClient) -> Router {
    let client = ServiceBuilder::new()
        .map_err(ModelError::recover)
        .timeout(TIMEOUT)
        .service(client);
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/chat", post(chat))
        .layer(TraceLayer::new_for_http())
        .with_state(ModelClient::new(client))
}

async fn chat(
    State(client): State<ModelClient>,
    headers: HeaderMap,
    question: String,
) -> http::Response<Body> {
    match ask(client, &headers, &question).await {
        Ok(answer) => answer.into_http_for_end_user(),
        Err(error) => {
            tracing::warn!(%error, "a question failed");
            error.for_end_user().to_http()
        }
    }
}

async fn ask(
    client: ModelClient,
    headers: &HeaderMap,
    question: &str,
) -> Result<ModelResponse, ModelError> {
    let token = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let tenant = token.and_then(tenant_of_session).ok_or_else(|| {
        ModelError::new(Kind::Authentication, "no such session")
            .with_user_message("Please sign in.")
    })?;
    let body = json!({"model": "chat", "stream": true, "max_tokens": 500, "messages": [{"role": "user", "content": question}]});
    let request = ModelRequest::json("/chat/completions", &body)?;
    client
        .oneshot(request.with_tenant(tenant).with_timeout(DEADLINE))
        .await
}
