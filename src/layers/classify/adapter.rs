use super::exchange::Exchange;
use crate::call::response::ModelResponse;
use crate::types::error::ModelError;

/// How [`ClassifyLayer`](super::ClassifyLayer) reads a service's responses of type `R`:
/// [`Http`](super::Http), [`Typed`](super::Typed) or [`TypedStream`](super::TypedStream).
#[diagnostic::on_unimplemented(
    message = "this `ClassifyLayer` cannot read a `{R}`",
    note = "`ClassifyLayer::default()` reads `http::Response`; for a client's own types use `ClassifyLayer::typed` or `ClassifyLayer::typed_stream`"
)]
pub trait Adapter<R>: Clone {
    /// What the caller gets inside the [`ModelResponse`].
    type Answer;
    /// Reads one response.
    type Future: Future<Output = Result<ModelResponse<Self::Answer>, ModelError>>;
    /// Whether every response is a stream, which decides its timeout.
    const STREAMS: bool = false;

    /// Judges a response, and ends its exchange.
    fn read(&self, response: R, exchange: Exchange) -> Self::Future;
}

/// An [`Adapter`] whose answers are of one type, whatever the service.
pub trait AnswerForm: Clone + Send + Sync + 'static {
    /// What the caller gets inside the [`ModelResponse`].
    type Answer: Send + 'static;
}
