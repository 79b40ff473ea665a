//! What the caller has had of a stream, and what is held back from it.
//!
//! Few streams break, so the bytes are only kept as they pass. They are read when one does.

use bytes::Bytes;

use crate::dialect::answer::content::AnswerContent;
use crate::dialect::formats::format::Format;

/// A longer stream is not continued.
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Transcript {
    format: Format,
    sent: Vec<u8>,
    /// All from the first tool call on. A caller acts on a call, so it must never get half of one, or one twice.
    held: Vec<u8>,
}

impl Transcript {
    pub(super) fn new(format: Format) -> Self {
        Self {
            format,
            sent: Vec::new(),
            held: Vec::new(),
        }
    }

    /// Takes whole events, and gives those that the caller can have now.
    pub(super) fn add(&mut self, mut events: Bytes) -> Bytes {
        let call_start = (self.format.descriptor().stream.call_start)();
        let ready = match call_start.find(&events) {
            _ if self.holds_calls() => 0,
            Some(call) => self.format.framing().last_boundary(&events[..call.start()]),
            None => events.len(),
        };
        self.held.extend_from_slice(&events[ready..]);
        events.truncate(ready);
        self.sent.extend_from_slice(&events);
        events
    }

    pub(super) fn holds_calls(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn take_held(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    pub(super) fn is_full(&self) -> bool {
        self.sent.len() + self.held.len() > MAX_BYTES
    }

    pub(super) fn sent(&self) -> &[u8] {
        &self.sent
    }

    /// What the caller will have had after these further events. `None` if that is more than text and calls.
    pub(super) fn content_with(&self, more: &[u8]) -> Option<AnswerContent> {
        AnswerContent::read(
            self.format,
            Some(self.format.framing()),
            &[&self.sent, more].concat(),
        )
    }
}
