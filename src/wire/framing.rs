//! Cuts a stream of bytes into events, however the bytes are split.

use std::num::NonZeroUsize;

use http::HeaderMap;
use sse_core::{SseDecoder, SseEvent};

use super::header;

/// A larger event passes through unread. The largest real ones hold a generated image.
pub(crate) const MAX_EVENT_BYTES: usize = 32 << 20;

pub(crate) enum Framing {
    Sse(Box<SseDecoder>),
    Lines { line: Vec<u8>, oversized: bool },
}

pub(crate) enum Frame {
    /// `is_error` is set for an SSE event named `error`.
    Event {
        data: Vec<u8>,
        is_error: bool,
    },
    Oversized,
}

impl Framing {
    /// The framing of a response, if it is a stream that we can read.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let media_type = header(headers, http::header::CONTENT_TYPE)?.split(';').next()?.trim_end();
        if media_type.eq_ignore_ascii_case("text/event-stream") {
            Some(Self::sse())
        } else {
            media_type.ends_with("ndjson").then_some(Self::Lines { line: Vec::new(), oversized: false })
        }
    }

    pub(crate) fn sse() -> Self {
        Self::Sse(Box::new(SseDecoder::with_limit(const { NonZeroUsize::new(MAX_EVENT_BYTES).unwrap() })))
    }

    /// Consumes `input` up to the end of the next event, or all of it if none ends there.
    pub(crate) fn next(&mut self, input: &mut &[u8]) -> Option<Frame> {
        match self {
            Self::Sse(decoder) => loop {
                match decoder.next(input)? {
                    Ok(SseEvent::Message(message)) => {
                        return Some(Frame::Event {
                            is_error: message.event == "error",
                            data: message.data.into_bytes(),
                        });
                    }
                    Ok(SseEvent::Retry(_)) => {}
                    Err(_) => return Some(Frame::Oversized),
                }
            },
            Self::Lines { line, oversized } => loop {
                let end = memchr::memchr(b'\n', input);
                let (part, rest) = input.split_at(end.map_or(input.len(), |end| end + 1));
                *input = rest;
                *oversized |= line.len() + part.len() > MAX_EVENT_BYTES;
                if !*oversized {
                    line.extend_from_slice(part);
                }
                end?;
                let data = std::mem::take(line);
                if std::mem::take(oversized) {
                    return Some(Frame::Oversized);
                } else if !data.trim_ascii().is_empty() {
                    return Some(Frame::Event { data, is_error: false });
                }
            },
        }
    }

    /// The event that the stream ended in, if it lacked only its final line ends.
    pub(crate) fn flush(&mut self) -> Option<Frame> {
        self.next(&mut &b"\n\n"[..])
    }
}

/// The length of the longest prefix of SSE bytes that ends between two events.
pub(crate) fn whole_events(bytes: &[u8]) -> usize {
    let after = |gap: &str| memchr::memmem::rfind(bytes, gap.as_bytes()).map_or(0, |at| at + gap.len());
    after("\n\n").max(after("\n\r\n")).max(after("\r\r"))
}
