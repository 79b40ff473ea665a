use llm_tower::{ModelRequest, Routes, StackLayer};
use tower::ServiceBuilder;

struct Failure;

fn main() {
    ServiceBuilder::new()
        .layer(StackLayer::typed(Routes::<String>::default(), |_: &String| None))
        .service_fn(|_: ModelRequest<String>| async { Err::<String, _>(Failure) });
}
