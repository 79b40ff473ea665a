use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// A mend of your own, for a refusal that the built-in ones do not know. Closures are menders.
///
/// ```
/// use llm_tower::mend::MendLayer;
/// use llm_tower::{HttpRequest, ModelError};
///
/// let layer = MendLayer::default().with(|request: &HttpRequest, refusal: &ModelError| {
///     let mut mended = refusal.message().contains("beta has ended").then(|| request.clone())?;
///     mended.headers_mut().remove("anthropic-beta")?;
///     Some(mended)
/// });
/// ```
pub trait Mender: Send + Sync + 'static {
    /// Returns the request to send in the place of one that was refused, if it knows of one.
    ///
    /// The request is in the provider's format, with its URL and key.
    fn mend(&self, request: &HttpRequest, refusal: &ModelError) -> Option<HttpRequest>;
}

impl<F> Mender for F
where
    F: Fn(&HttpRequest, &ModelError) -> Option<HttpRequest> + Send + Sync + 'static,
{
    fn mend(&self, request: &HttpRequest, refusal: &ModelError) -> Option<HttpRequest> {
        self(request, refusal)
    }
}
