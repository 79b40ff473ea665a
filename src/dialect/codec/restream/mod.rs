//! Makes a stream of a whole answer, in the same format.
//!
//! The answer's own JSON is cut into events, so that its ids, signatures and citations stay as they are.

mod chat;
mod converse;
mod messages;
mod responses;

use bytes::Bytes;

use super::node::without;
use super::surrogates::with_object;
use crate::dialect::editor::EventWriter;
use crate::dialect::format::Format;
use crate::dialect::json::lossy_text;

const MAX_BYTES: usize = 64 << 20;

/// `None` if the answer is not in that format, or its stream would be too large.
pub(crate) fn restream(body: &[u8], format: Format) -> Option<Bytes> {
    let mut out = EventWriter::new(format.framing());
    with_object(&lossy_text(body), |answer| match format {
        Format::Chat => chat::write(answer, &mut out),
        Format::Responses => responses::write(answer, &mut out),
        Format::Messages => messages::write(answer, &mut out),
        Format::Converse => converse::write(answer, &mut out),
        // A whole answer is one event already.
        Format::Gemini => {
            without(answer, &[]).emit("", &mut out);
            Some(())
        }
    })??;
    Some(out.take())
}

/// Events repeat ids and add framing, so a small answer of many parts can make a huge stream.
fn check_room(out: &EventWriter) -> Option<()> {
    (out.len() <= MAX_BYTES).then_some(())
}
