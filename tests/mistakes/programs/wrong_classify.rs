use llm_tower::{ClassifyLayer, FallbackLayer, ModelRequest, Routes};
use tower::{BoxError, ServiceBuilder};

fn main() {
    ServiceBuilder::new()
        .layer(FallbackLayer::new(Routes::<String>::default()))
        .layer(ClassifyLayer::default())
        .service_fn(|_: ModelRequest<String>| async { Ok::<_, BoxError>(String::new()) });
}
