use llm_tower::testing::ScriptedProvider;
use llm_tower::{ClassifyLayer, FallbackLayer, RetryLayer, Routes};
use tower::ServiceBuilder;

fn main() {
    let routes: Routes = Routes::default();
    ServiceBuilder::new()
        .layer(FallbackLayer::new(routes))
        .layer(ClassifyLayer::default())
        .layer(RetryLayer::default())
        .service(ScriptedProvider::default());
}
