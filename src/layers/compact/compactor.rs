use async_trait::async_trait;

use crate::call::request::ModelRequest;
use crate::types::error::ModelError;
use crate::types::facts::Facts;
use crate::types::payload::HttpRequest;

/// Makes a request smaller after it overflowed a model's window.
///
/// ```
/// use llm_tower::compact::Compactor;
/// use llm_tower::{Facts, ModelError, ModelRequest};
///
/// struct KeepHalf;
///
/// #[async_trait::async_trait]
/// impl Compactor<Vec<String>> for KeepHalf {
///     async fn compact(&self, request: &ModelRequest<Vec<String>>, _: &Facts) -> Result<Option<Vec<String>>, ModelError> {
///         let turns = request.payload();
///         Ok(Some(turns[turns.len() / 2..].to_vec()))
///     }
///
///     fn size(&self, turns: &Vec<String>) -> usize {
///         turns.iter().map(String::len).sum()
///     }
/// }
/// ```
#[async_trait]
pub trait Compactor<P = HttpRequest>: Send + Sync + 'static {
    /// Returns a smaller payload, or `None` to give up and let Fallback go on. `overflow` has the token
    /// counts that the provider stated. An error, such as [`conflict`], stands for the target's.
    async fn compact(
        &self,
        request: &ModelRequest<P>,
        overflow: &Facts,
    ) -> Result<Option<P>, ModelError>;

    /// A payload's size in any unit. One that has not shrunk is not sent.
    fn size(&self, payload: &P) -> usize;
}

/// The error for a conversation that changed while it was being compacted. It ends the call.
pub fn conflict() -> ModelError {
    ModelError::application("the conversation changed while it was being compacted")
        .with_code("compaction_conflict")
}
