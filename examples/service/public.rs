//! What browsers see.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Html;
use axum::routing::{get, post};
use futures_util::TryFutureExt;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use llm_tower::adapter::Responder;
use llm_tower::{Body, Kind, ModelClient, ModelError, ModelRequest};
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
    let log = |error: &ModelError| tracing::warn!(%error, "a question failed");
    match to_request(&headers, &question).inspect_err(log) {
        Ok(request) => {
            let responder = Responder::new(&request).for_end_user();
            responder
                .respond(client.oneshot(request).inspect_err(log))
                .await
        }
        Err(error) => error.for_end_user().to_http(),
    }
}

fn to_request(headers: &HeaderMap, question: &str) -> Result<ModelRequest, ModelError> {
    let token = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let tenant = token.and_then(tenant_of_session).ok_or_else(|| {
        ModelError::new(Kind::Authentication, "no such session")
            .with_user_message("Please sign in.")
    })?;
    let body = json!({"model": "chat", "stream": true, "max_tokens": 500, "messages": [{"role": "user", "content": question}]});
    let request = ModelRequest::json("/chat/completions", &body)?;
    Ok(request.with_tenant(tenant).with_timeout(DEADLINE))
}
