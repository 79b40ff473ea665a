//! What browsers see.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use llm_tower::{
    AnswerEvent, CircuitState, Kind, ModelClient, ModelError, ModelRequest, ModelResponse,
    RunningStack, TargetHealth,
};
use serde_json::{Value, json};
use tower::{ServiceBuilder, ServiceExt};
use tower_http::trace::TraceLayer;

use super::customers::tenant_of_session;

/// The stack turns to a backup in time to meet its own deadline. tower's timeout is a last guard around all of it.
const DEADLINE: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(35);

pub fn app(running: RunningStack) -> Router {
    let client = ServiceBuilder::new()
        .map_err(ModelError::recover)
        .timeout(TIMEOUT)
        .service(running.client());
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/chat", post(chat).with_state(ModelClient::new(client)))
        .route("/models", get(models).with_state(running))
        .layer(TraceLayer::new_for_http())
}

async fn chat(State(client): State<ModelClient>, headers: HeaderMap, question: String) -> Response {
    let call = async { client.oneshot(to_request(&headers, &question)?).await };
    let mut response = match call.await {
        Ok(response) => response,
        Err(error) => {
            tracing::warn!(%error, "a question failed");
            return error.for_end_user().to_http().into_response();
        }
    };
    let events = response.events().map(move |event| {
        let event = Event::default().data(for_page(event, &response).to_string());
        Ok::<_, Infallible>(event)
    });
    Sse::new(events)
        .keep_alive(KeepAlive::default())
        .into_response()
}

/// The page's events are the same whichever vendor answers.
fn for_page(event: Result<AnswerEvent, ModelError>, response: &ModelResponse) -> Value {
    let call_id = response.call_id();
    match event {
        Ok(AnswerEvent::Text(text)) => json!({"text": text}),
        Ok(AnswerEvent::End(answer)) => {
            let target = response.target();
            let cost = response.cost();
            let first_token = response.timing().first_token;
            tracing::info!(call_id, %target, cost, ?first_token, "a question was answered");
            let tokens = answer.usage.map(|usage| usage.total());
            json!({"end": {"model": target.model(), "cost": cost, "tokens": tokens, "is_cut_short": answer.is_cut_short}})
        }
        Ok(_) => json!({}),
        Err(error) => {
            tracing::warn!(call_id, %error, "an answer broke off");
            json!({"error": {"message": error.for_end_user().message()}})
        }
    }
}

/// The part of the health that users may see. It names no provider, and quotes no error.
async fn models(State(running): State<RunningStack>) -> Json<Vec<Value>> {
    let row = |health: &TargetHealth| {
        let is_up = health.is_in_service
            && !health.is_silent
            && health.circuit.state == CircuitState::Closed;
        let seconds = health.latency.map(|latency| latency.as_secs_f64());
        json!({"model": health.target.model(), "is_up": is_up, "seconds": seconds})
    };
    let health = running.stack().health().await;
    let is_on_route = |it: &&TargetHealth| {
        health
            .routes
            .values()
            .flatten()
            .any(|target| *target == it.target)
    };
    Json(health.targets.iter().filter(is_on_route).map(row).collect())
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
