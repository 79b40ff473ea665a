//! Bodies that are passed on without being read as events.

use bytes::Bytes;

use super::progress::Progress;
use super::watched::Inspect;
use crate::dialect::json::nesting::Nesting;
use crate::layers::classify::exchange::Exchange;
use crate::layers::classify::failure::own_error;
use crate::types::error::ModelError;
use crate::types::kind::Kind;

/// A body that we cannot read, such as audio.
pub(crate) struct Opaque;

impl Inspect<Bytes> for Opaque {
    fn item(
        &mut self,
        _: &mut Option<Bytes>,
        progress: &mut Progress,
        _: &Exchange,
    ) -> Result<(), ModelError> {
        progress.add_unread();
        Ok(())
    }

    fn end(
        &mut self,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<Option<Bytes>, ModelError> {
        progress.check_end(exchange).map(|()| None)
    }

    fn size(&self, chunk: &Bytes) -> usize {
        chunk.len() + size_of::<Bytes>()
    }
}

/// Gemini's stream without `alt=sse`, which is one JSON array. It is whole once that has closed.
#[derive(Default)]
pub(crate) struct JsonArray(Nesting);

impl Inspect<Bytes> for JsonArray {
    fn item(
        &mut self,
        chunk: &mut Option<Bytes>,
        progress: &mut Progress,
        _: &Exchange,
    ) -> Result<(), ModelError> {
        self.0.follow(chunk.as_deref().unwrap_or_default());
        progress.add_unread();
        Ok(())
    }

    fn end(&mut self, _: &mut Progress, _: &Exchange) -> Result<Option<Bytes>, ModelError> {
        match self.0.has_closed() {
            true => Ok(None),
            false => Err(own_error(
                Kind::Network,
                "stream.cut",
                "the stream's JSON is cut short",
            )),
        }
    }

    fn size(&self, chunk: &Bytes) -> usize {
        Opaque.size(chunk)
    }
}
