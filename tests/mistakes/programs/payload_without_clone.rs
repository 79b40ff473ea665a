use llm_tower::{ClassifyLayer, ModelRequest, RetryLayer};
use tower::{BoxError, ServiceBuilder};

struct Question;

fn main() {
    let client = ServiceBuilder::new()
        .layer(RetryLayer::default())
        .layer(ClassifyLayer::typed(|_: &String| None))
        .service_fn(|_: ModelRequest<Question>| async { Ok::<_, BoxError>(String::new()) });
    llm_tower::call::check(&client);
}
