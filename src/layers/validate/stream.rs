//! Checks a stream that goes out as it comes, just before its last event does.

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use crate::call::response::{Classified, ModelResponse};
use crate::call::state::Completion;
use crate::types::body::Body;
use crate::types::error::ModelError;

/// A longer stream passes unchecked.
const MAX_BYTES: usize = 64 << 20;

pub(super) fn checked_at_end(
    mut response: ModelResponse,
    check: impl FnOnce(&[u8]) -> Result<(), ModelError> + Send + 'static,
) -> ModelResponse {
    let completion = response.info().completion();
    response.map_body(|body| {
        let checked = Checked {
            body,
            completion,
            seen: Vec::new(),
            check: Some(check),
        };
        Body::from_stream(stream::unfold(checked, async |mut checked| {
            Some((checked.next().await?, checked))
        }))
    })
}

struct Checked<F> {
    body: Body,
    completion: Completion,
    seen: Vec<u8>,
    /// `None` once it has run, or cannot.
    check: Option<F>,
}

impl<F: FnOnce(&[u8]) -> Result<(), ModelError>> Checked<F> {
    async fn next(&mut self) -> Option<Result<Bytes, ModelError>> {
        let chunk = self.body.next().await;
        let Some(check) = self.check.take().filter(|_| self.seen.len() <= MAX_BYTES) else {
            return chunk;
        };
        let passed = self.seen.len();
        match &chunk {
            Some(Ok(events)) => self.seen.extend_from_slice(events),
            Some(Err(_)) => return chunk,
            None => return check(&self.seen).err().map(Err),
        }
        if self.completion.get().is_none() {
            self.check = Some(check);
            return chunk;
        }
        // The answer is whole, so the rest of it has come.
        let rest = self.body.bytes().await;
        self.body = Bytes::new().into();
        Some(rest.and_then(|rest| {
            self.seen.extend(rest);
            check(&self.seen)?;
            Ok(Bytes::copy_from_slice(&self.seen[passed..]))
        }))
    }
}
