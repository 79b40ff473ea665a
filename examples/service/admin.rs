//! What operators see. It has a port of its own, which users must not reach.

use axum::extract::{Path, Request, State};
use axum::middleware::map_request;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use http::StatusCode;
use http::header::ORIGIN;
use llm_tower::{ConfigError, Health, RunningStack, StackLayer, Target};

type Names = Path<(String, String)>;

pub fn app(
    running: RunningStack,
    read_settings: impl Fn() -> Result<StackLayer, ConfigError> + Clone + Send + Sync + 'static,
) -> Router {
    let reload = async move |State(running): State<RunningStack>| match read_settings() {
        Ok(stack) => {
            running.reload(stack);
            (StatusCode::OK, "reloaded".to_owned())
        }
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
    };
    Router::new()
        .route("/health", get(health))
        .route("/reload", post(reload))
        .route(
            "/out-of-service/{provider}/{*model}",
            put(take_out).delete(put_back),
        )
        .layer(map_request(refuse_web_pages))
        .with_state(running)
}

async fn refuse_web_pages(request: Request) -> Result<Request, StatusCode> {
    if request.headers().contains_key(ORIGIN) {
        Err(StatusCode::FORBIDDEN)
    } else {
        Ok(request)
    }
}

async fn health(State(running): State<RunningStack>) -> Json<Health> {
    Json(running.stack().health().await)
}

async fn take_out(State(running): State<RunningStack>, Path((provider, model)): Names) {
    running
        .stack()
        .circuits()
        .take_out_of_service(&Target::new(provider, model));
}

async fn put_back(State(running): State<RunningStack>, Path((provider, model)): Names) {
    running
        .stack()
        .circuits()
        .put_back(&Target::new(provider, model));
}
