//! Cuts a stream of bytes into events, however the bytes are split.

use std::borrow::Cow;
use std::num::NonZeroUsize;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use sse_core::{SseDecoder, SseEvent};

use super::aws_frames;
use crate::util::text::{header, lines_of};

/// A larger event passes through unread. The largest real ones hold a generated image.
pub(crate) const MAX_EVENT_BYTES: usize = 32 << 20;

/// How a stream sets its events apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Sse,
    Lines,
    /// Bedrock's binary frames.
    Aws,
}

impl Framing {
    /// The framing that a response's media type names, if it is one that we can read.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let media_type = header(headers, http::header::CONTENT_TYPE)?
            .split(';')
            .next()?
            .trim_end();
        if media_type.eq_ignore_ascii_case("text/event-stream") {
            Some(Self::Sse)
        } else if media_type.eq_ignore_ascii_case(Self::Aws.media_type()) {
            Some(Self::Aws)
        } else {
            media_type.ends_with("ndjson").then_some(Self::Lines)
        }
    }

    pub(crate) const fn media_type(self) -> &'static str {
        match self {
            Self::Sse => "text/event-stream",
            Self::Lines => "application/x-ndjson",
            Self::Aws => "application/vnd.amazon.eventstream",
        }
    }

    /// Writes one event. Line breaks in it cannot pass for the start of another.
    pub(crate) fn write(self, name: &str, data: &[u8], out: &mut Vec<u8>) {
        let lines = lines_of(data);
        out.reserve(name.len() + data.len() + "event: \ndata: \n\n".len());
        let mut write_line = |field: &str, value: &[u8]| {
            out.extend_from_slice(field.as_bytes());
            out.extend_from_slice(value);
            out.push(b'\n');
        };
        match self {
            Self::Sse => {
                if !name.is_empty() {
                    write_line("event: ", name.replace(['\n', '\r'], " ").as_bytes());
                }
                lines.for_each(|line| write_line("data: ", line));
            }
            // In JSON a line break is only white space.
            Self::Lines => lines.for_each(|line| out.extend_from_slice(line)),
            Self::Aws => return aws_frames::write(name, data, out),
        }
        out.push(b'\n');
    }

    /// Where the event begins that `bytes` end with.
    pub(crate) fn start_of_last(self, bytes: &[u8]) -> usize {
        match self {
            Self::Aws => self.last_boundary(&bytes[..bytes.len().saturating_sub(1)]),
            Self::Sse | Self::Lines => self.last_boundary(bytes.trim_ascii_end()),
        }
    }

    /// The length of the longest prefix of `bytes` that ends between two events.
    pub(crate) fn last_boundary(self, bytes: &[u8]) -> usize {
        if self == Self::Aws {
            return aws_frames::frame_ends(bytes).last().unwrap_or(0);
        }
        let mut line_ends = memchr::memrchr2_iter(b'\n', b'\r', bytes).map(|at| at + 1);
        line_ends
            .find(|&end| self.ends_event(&bytes[..end]))
            .unwrap_or(0)
    }

    /// Whether `bytes` end between two events.
    pub(crate) fn ends_event(self, bytes: &[u8]) -> bool {
        match self {
            Self::Sse => matches!(
                bytes,
                [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] | [.., b'\r', b'\r']
            ),
            Self::Lines => bytes.ends_with(b"\n"),
            Self::Aws => self.last_boundary(bytes) == bytes.len(),
        }
    }
}

/// Holds back half an event, so that each is judged before any of it is passed on.
pub(crate) struct WholeEvents {
    framing: Framing,
    unfinished: BytesMut,
}

impl WholeEvents {
    pub(crate) fn new(framing: Framing) -> Self {
        Self {
            framing,
            unfinished: BytesMut::new(),
        }
    }

    /// Takes the next chunk, and gives the events that are now whole.
    pub(crate) fn push(&mut self, mut chunk: Bytes) -> Bytes {
        if self.unfinished.is_empty() {
            let whole = chunk.split_to(self.framing.last_boundary(&chunk));
            self.unfinished.extend_from_slice(&chunk);
            return whole;
        }
        let searched = match self.framing {
            // A frame's end is known from its start.
            Framing::Aws => 0,
            // A blank line can begin in the chunk before.
            Framing::Sse | Framing::Lines => self.unfinished.len().saturating_sub(2),
        };
        self.unfinished.extend_from_slice(&chunk);
        match self.framing.last_boundary(&self.unfinished[searched..]) {
            0 if self.unfinished.len() > MAX_EVENT_BYTES => self.take_rest(),
            0 => Bytes::new(),
            end => self.unfinished.split_to(searched + end).freeze(),
        }
    }

    pub(crate) fn take_rest(&mut self) -> Bytes {
        self.unfinished.split().freeze()
    }
}

pub(crate) enum Frame {
    /// `name` is empty unless an SSE event has one of its own.
    Event {
        name: Cow<'static, str>,
        data: Vec<u8>,
    },
    Oversized,
    /// A binary frame whose checksum is wrong. Nothing after it can be read.
    Damaged,
}

/// Reads the events of a stream.
pub(crate) enum Decoder {
    Sse(Box<SseDecoder>),
    Lines { line: Vec<u8>, is_oversized: bool },
    Aws { frame: Vec<u8> },
}

impl Decoder {
    pub(crate) fn new(framing: Framing) -> Self {
        const LIMIT: NonZeroUsize = NonZeroUsize::new(MAX_EVENT_BYTES).unwrap();
        match framing {
            Framing::Sse => Self::Sse(Box::new(SseDecoder::with_limit(LIMIT))),
            Framing::Lines => Self::Lines {
                line: Vec::new(),
                is_oversized: false,
            },
            Framing::Aws => Self::Aws { frame: Vec::new() },
        }
    }

    /// Consumes `input` up to the end of the next event, or all of it if none ends there.
    pub(crate) fn next(&mut self, input: &mut &[u8]) -> Option<Frame> {
        match self {
            Self::Sse(decoder) => next_sse(decoder, input),
            Self::Lines { line, is_oversized } => next_line(line, is_oversized, input),
            Self::Aws { frame } => next_frame(frame, input),
        }
    }

    /// The event that the stream ended in, if it lacked only its final line ends.
    pub(crate) fn flush(&mut self) -> Option<Frame> {
        match self {
            Self::Aws { .. } => None,
            Self::Sse(_) | Self::Lines { .. } => self.next(&mut &b"\n\n"[..]),
        }
    }
}

fn next_sse(decoder: &mut SseDecoder, input: &mut &[u8]) -> Option<Frame> {
    loop {
        match decoder.next(input)? {
            Ok(SseEvent::Message(message)) => {
                let name = if message.event == "message" {
                    "".into()
                } else {
                    message.event
                };
                return Some(Frame::Event {
                    name,
                    data: message.data.into_bytes(),
                });
            }
            Ok(SseEvent::Retry(_)) => {}
            Err(_) => return Some(Frame::Oversized),
        }
    }
}

fn next_line(line: &mut Vec<u8>, is_oversized: &mut bool, input: &mut &[u8]) -> Option<Frame> {
    loop {
        let end = memchr::memchr(b'\n', input);
        let (part, rest) = input.split_at(end.map_or(input.len(), |end| end + 1));
        *input = rest;
        *is_oversized |= line.len() + part.len() > MAX_EVENT_BYTES;
        if !*is_oversized {
            line.extend_from_slice(part);
        }
        end?;
        let data = std::mem::take(line);
        if std::mem::take(is_oversized) {
            return Some(Frame::Oversized);
        }
        if !data.trim_ascii().is_empty() {
            return Some(Frame::Event {
                name: "".into(),
                data,
            });
        }
    }
}

fn next_frame(frame: &mut Vec<u8>, input: &mut &[u8]) -> Option<Frame> {
    loop {
        let length = aws_frames::stated_length(frame);
        if length.is_some_and(|length| length > MAX_EVENT_BYTES) {
            frame.clear();
            *input = &[];
            return Some(Frame::Damaged);
        }
        if length == Some(frame.len()) {
            let event = aws_frames::read(&std::mem::take(frame));
            return Some(event.map_or(Frame::Damaged, |(name, data)| Frame::Event {
                name: name.into(),
                data,
            }));
        }
        if input.is_empty() {
            return None;
        }
        let missing = length.unwrap_or(size_of::<u32>()) - frame.len();
        let (part, rest) = input.split_at(missing.min(input.len()));
        frame.extend_from_slice(part);
        *input = rest;
    }
}
