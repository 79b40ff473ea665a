use async_trait::async_trait;

use super::compactor::Compactor;
use super::cut::{Cut, fitting_size};
use crate::call::request::ModelRequest;
use crate::types::error::ModelError;
use crate::types::facts::Facts;
use crate::types::payload::HttpRequest;

/// Drops the oldest turns of a conversation in any of the five formats, and shortens oversized tool results.
///
/// It keeps system and developer messages, the user's latest request, all that the user has said since,
/// and the latest step. It never parts a tool call from its result. Without stated token counts it
/// drops about half.
#[derive(Clone, Copy, Debug, Default)]
pub struct DropOldest;

#[async_trait]
impl Compactor for DropOldest {
    async fn compact(
        &self,
        request: &ModelRequest,
        overflow: &Facts,
    ) -> Result<Option<HttpRequest>, ModelError> {
        let original = request.payload();
        let cut = Cut::to_size(original, fitting_size(original, overflow));
        Ok(cut
            .filter(Cut::has_changed)
            .map(|cut| cut.kept.into_request(original)))
    }

    fn size(&self, payload: &HttpRequest) -> usize {
        payload.body().len()
    }
}
