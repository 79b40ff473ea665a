//! Reads recorded answers as a program would, and prices them by the catalogue.
//!
//! Takes `{"preset", "model", "path", "request", "content_type", "body"}` objects from standard input, one a line. For each it
//! prints the answer's text and tool calls, and what a budget is charged in US dollars.

use std::future::ready;

use bytes::Bytes;
use llm_tower::budget::Budget;
use llm_tower::{AnswerContent, BudgetLayer, ClassifyLayer, ModelError, ModelRequest, Target};
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt, service_fn};

#[derive(serde::Deserialize)]
struct Recording {
    preset: String,
    model: String,
    path: String,
    request: Value,
    content_type: String,
    /// Bytes, since Bedrock's streams are not text.
    body: Vec<u8>,
}

/// An answer that is no good is billed all the same.
async fn replay(recording: &Recording, budgets: &BudgetLayer) -> Result<AnswerContent, BoxError> {
    let head = http::Response::builder().header("content-type", &recording.content_type);
    let response = head.body(http_body_util::Full::new(Bytes::from(
        recording.body.clone(),
    )))?;
    let provider = service_fn(move |_| ready(Ok::<_, ModelError>(response.clone())));
    let client = budgets.layer(ClassifyLayer::default().layer(provider));

    let target = Target::new(&recording.preset, &recording.model);
    let request =
        http::Request::post(&recording.path).body(Bytes::from(recording.request.to_string()))?;
    Ok(client
        .oneshot(ModelRequest::new(target, request))
        .await?
        .answer()
        .await?)
}

async fn describe(recording: &Recording) -> Value {
    let budgets = BudgetLayer::new([Budget::money("all", 1e6)]);
    _ = replay(recording, &budgets).await;
    let dollars = budgets.handle().spent("all").await;
    match replay(recording, &BudgetLayer::new([])).await {
        Ok(answer) => {
            let calls: Vec<Value> = answer
                .calls
                .iter()
                .map(|call| json!([call.id, call.name, call.arguments]))
                .collect();
            json!({"text": answer.text, "calls": calls, "dollars": dollars})
        }
        Err(error) => json!({"error": error.to_string(), "dollars": dollars}),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    for line in std::io::stdin().lines() {
        println!("{}", describe(&serde_json::from_str(&line?)?).await);
    }
    Ok(())
}
