//! Prices recorded answers by the catalogue.
//!
//! Reads `{"preset", "model", "content_type", "body"}` objects from standard input, one a line. For each it prints what a
//! budget is charged in US dollars, or `null` if the catalogue lacks the model.

use std::future::ready;

use bytes::Bytes;
use llm_tower::budget::Budget;
use llm_tower::{BudgetLayer, ClassifyLayer, ModelError, ModelRequest, Target};
use tower::{BoxError, Layer, ServiceExt, service_fn};

#[derive(serde::Deserialize)]
struct Recording {
    preset: String,
    model: String,
    content_type: String,
    /// Bytes, since Bedrock's streams are not text.
    body: Vec<u8>,
}

async fn cost(recording: Recording) -> Result<Option<f64>, BoxError> {
    let head = http::Response::builder().header("content-type", recording.content_type);
    let response = head.body(http_body_util::Full::new(Bytes::from(recording.body)))?;
    let provider = service_fn(move |_| ready(Ok::<_, ModelError>(response.clone())));
    let budgets = BudgetLayer::new([Budget::money("all", 1e6)]);
    let client = budgets.layer(ClassifyLayer::default().layer(provider));

    let target = Target::new(recording.preset, recording.model);
    let request = ModelRequest::new(target, http::Request::post("/").body(Bytes::from("{}"))?);
    let outcome = async { client.oneshot(request).await?.body_mut().bytes().await };
    // An answer that is no good is billed all the same.
    Ok(match outcome.await {
        Err(error) if error.code() == "budget_unavailable" => None,
        _ => budgets.handle().spent("all").await,
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    for line in std::io::stdin().lines() {
        let dollars = cost(serde_json::from_str(&line?)?).await?;
        println!("{}", serde_json::json!(dollars));
    }
    Ok(())
}
