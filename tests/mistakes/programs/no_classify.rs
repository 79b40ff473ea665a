use llm_tower::testing::ScriptedProvider;
use llm_tower::{FallbackLayer, RetryLayer, Routes};
use tower::ServiceBuilder;

fn main() {
    ServiceBuilder::new()
        .layer(FallbackLayer::new(Routes::default()))
        .layer(RetryLayer::default())
        .service(ScriptedProvider::default());
}
