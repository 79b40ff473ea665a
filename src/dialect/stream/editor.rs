//! Lets a layer watch or change a stream event by event, however its bytes are split.

use std::borrow::Cow;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::CONTENT_LENGTH;

use super::framing::{Decoder, Frame, Framing};
use crate::call::response::{Classified, ModelResponse};
use crate::call::state::Call;
use crate::dialect::json::tree::Node;
use crate::types::body::Body;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::target::Target;

/// One event of a stream of SSE, of JSON lines, or of Bedrock's binary frames.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamEvent {
    /// Empty if it has no name.
    pub name: Cow<'static, str>,
    /// As a rule JSON, or `[DONE]`.
    pub data: Vec<u8>,
}

impl StreamEvent {
    /// An event with no name.
    pub fn new(data: impl Into<Vec<u8>>) -> Self {
        Self {
            name: "".into(),
            data: data.into(),
        }
    }
}

/// Decides what the caller gets for each event of a stream. Closures are editors.
///
/// ```
/// use llm_tower::ModelResponse;
/// use llm_tower::dialect::{EventWriter, StreamEvent};
///
/// fn without_pings(response: ModelResponse) -> ModelResponse {
///     response.edit_events(|event: StreamEvent, out: &mut EventWriter| {
///         if event.name != "ping" {
///             out.write(&event);
///         }
///         Ok(())
///     })
/// }
/// ```
pub trait EventEditor: Send + 'static {
    /// Writes any number of events in the place of this one. An error ends the stream, and fails the call.
    fn event(&mut self, event: StreamEvent, out: &mut EventWriter) -> Result<(), ModelError>;

    /// Writes what it still holds, once the stream has ended well.
    fn end(&mut self, _out: &mut EventWriter) -> Result<(), ModelError> {
        Ok(())
    }
}

impl<F> EventEditor for F
where
    F: FnMut(StreamEvent, &mut EventWriter) -> Result<(), ModelError> + Send + 'static,
{
    fn event(&mut self, event: StreamEvent, out: &mut EventWriter) -> Result<(), ModelError> {
        self(event, out)
    }
}

/// Where an [`EventEditor`] writes.
pub struct EventWriter {
    framing: Framing,
    bytes: Vec<u8>,
}

impl EventWriter {
    pub(crate) fn new(framing: Framing) -> Self {
        Self {
            framing,
            bytes: Vec::new(),
        }
    }

    /// Writes one event. Line breaks in it cannot pass for the start of another.
    pub fn write(&mut self, event: &StreamEvent) {
        self.framing
            .write(&event.name, &event.data, &mut self.bytes);
    }

    /// Takes what has been written.
    pub(crate) fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes).into()
    }
}

#[cfg(feature = "translate")]
impl EventWriter {
    /// Writes a whole answer in the place of events.
    pub(crate) fn write_unframed(&mut self, body: &[u8]) {
        self.bytes.extend_from_slice(body);
    }

    /// Writes what only shows that the stream is alive.
    pub(crate) fn write_comment(&mut self) {
        self.bytes.extend_from_slice(b": ping\n\n");
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// `None` once 64 MiB are written. Events repeat ids and add framing, so a small answer of many parts can make a
    /// huge stream.
    pub(crate) fn check_room(&self) -> Option<()> {
        (self.bytes.len() <= 64 << 20).then_some(())
    }
}

impl ModelResponse {
    /// Whether the body is a stream of events: SSE, JSON lines or Bedrock's frames.
    pub fn is_stream(&self) -> bool {
        Framing::of(self.headers()).is_some()
    }

    /// Replaces the body, and drops the `content-length` of the old one.
    #[must_use]
    pub fn map_body(mut self, change: impl FnOnce(Body) -> Body) -> Self {
        self.headers_mut().remove(CONTENT_LENGTH);
        self.map(|response| response.map(change))
    }

    /// Passes each event of a stream through `editor`. A body that is no [stream](Self::is_stream) stays
    /// as it is. SSE's comments and ids are not passed on.
    #[must_use]
    pub fn edit_events(self, editor: impl EventEditor) -> Self {
        match Framing::of(self.headers()) {
            Some(framing) => self.reframe_events(framing, framing, editor),
            None => self,
        }
    }

    /// The same, for a stream that is read in one framing and written in another.
    pub(crate) fn reframe_events(
        mut self,
        from: Framing,
        to: Framing,
        editor: impl EventEditor,
    ) -> Self {
        let call = self.info().call();
        let target = self.target().clone();
        self.map_body(|body| {
            Body::from_stream(Edited {
                source: Some(body),
                decoder: Decoder::new(from),
                editor: Box::new(editor),
                out: EventWriter::new(to),
                failure: None,
                call,
                target,
            })
        })
    }
}

struct Edited {
    /// `None` once it has ended or failed.
    source: Option<Body>,
    decoder: Decoder,
    editor: Box<dyn EventEditor>,
    out: EventWriter,
    /// Given after what was written before it.
    failure: Option<ModelError>,
    /// Kept from ending for as long as the editor can still fail it.
    call: Option<Call>,
    target: Target,
}

impl Edited {
    fn edit_chunk(&mut self, mut chunk: &[u8]) -> Result<(), ModelError> {
        while let Some(frame) = self.decoder.next(&mut chunk) {
            self.edit(frame)?;
        }
        Ok(())
    }

    fn edit(&mut self, frame: Frame) -> Result<(), ModelError> {
        match frame {
            Frame::Event { name, data } => {
                self.editor.event(StreamEvent { name, data }, &mut self.out)
            }
            Frame::Oversized | Frame::Damaged => Err(ModelError::new(
                Kind::ServerError,
                "the answer has an event that is too large or damaged",
            )),
        }
    }

    fn edit_end(&mut self) -> Result<(), ModelError> {
        if let Some(frame) = self.decoder.flush() {
            self.edit(frame)?;
        }
        self.editor.end(&mut self.out)
    }

    fn finish(&mut self, outcome: Result<(), ModelError>) {
        self.source = None;
        self.failure = match (outcome.err(), self.call.take()) {
            (Some(error), Some(call)) => Some(call.record_failure(error, &self.target)),
            (error, _) => error,
        };
    }
}

impl Stream for Edited {
    type Item = Result<Bytes, ModelError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        while this.out.bytes.is_empty() {
            let Some(source) = &mut this.source else {
                return Poll::Ready(this.failure.take().map(Err));
            };
            match ready!(source.poll_next_unpin(cx)) {
                Some(chunk) => {
                    if let Err(error) = chunk.and_then(|chunk| this.edit_chunk(&chunk)) {
                        this.finish(Err(error));
                    }
                }
                None => {
                    let outcome = this.edit_end();
                    this.finish(outcome);
                }
            }
        }
        Poll::Ready(Some(Ok(this.out.take())))
    }
}

impl fmt::Debug for StreamEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamEvent")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for EventWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventWriter").finish_non_exhaustive()
    }
}

impl Node<'_> {
    /// Writes it as the data of an event.
    pub(crate) fn emit(&self, name: &str, out: &mut EventWriter) {
        out.framing.write(name, &self.to_vec(), &mut out.bytes);
    }
}
