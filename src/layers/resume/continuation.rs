//! The request that continues a stream, and the rewriting of its answer.

use std::sync::Arc;

use bytes::Bytes;

use crate::dialect::fixes::change::{self, Change};
use crate::dialect::fixes::prefill::GO_ON;
use crate::dialect::fixes::roles::FILLER;
use crate::dialect::formats::format::Format;
use crate::dialect::json::surrogates::{Surrogates, with_object};
use crate::dialect::json::view::{Fields, lossy_text};
use crate::dialect::request::scan::Scan;
use crate::dialect::request::turns::Turns;
use crate::dialect::stream::editor::EventWriter;
use crate::dialect::stream::framing::{Decoder, Frame};
use crate::dialect::stream::seam::Seam;
use crate::dialect::stream::splice::{Joint, Splicer};
use crate::types::changes::Changes;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::usage::Usage;

/// OpenAI rejects a lower cap.
const LEAST_CAP: u32 = 16;

/// The caller's request, with what the caller has had of the answer. `objection` is what was wrong with the calls
/// that followed that, and `tokens_had` is taken off the output cap.
pub(super) fn request(
    original: &HttpRequest,
    format: Format,
    said: &str,
    objection: Option<&str>,
    tokens_had: u32,
) -> Option<HttpRequest> {
    let has_text = !said.trim().is_empty();
    let mut request = original.clone();
    if has_text || objection.is_some() {
        let mut turns = Turns::of(original)?;
        let own = turns.by_model(if has_text { said } else { FILLER });
        let users = turns.by_user(objection.unwrap_or(GO_ON));
        turns.list.extend([own, users]);
        request = turns.into_request(original);
        Changes::note(&mut request, format.descriptor().turns.list);
    }
    if let Some(cap) = Scan::peek(original).output_cap {
        let left = cap.saturating_sub(tokens_had).max(LEAST_CAP);
        change::apply(&mut request, format, &[Change::OutputRoom(left)]).ok()?;
    }
    Some(request)
}

pub(super) fn wants_json(request: &HttpRequest, format: Format) -> bool {
    let scan = Scan::peek(request);
    let fields = scan.unusual_fields();
    let mut places = format.descriptor().request.output_format.iter();
    places.any(|path| fields.at(path).raw().contains("json"))
}

/// Turns a continuation's stream into the rest of the caller's.
pub(super) struct Splice {
    events: Events,
    rewriter: Rewriter,
}

struct Rewriter {
    splicer: Box<dyn Splicer>,
    /// Whether the caller has had an event. A translator can hold back all that came before the break.
    has_opened: bool,
    joint: Joint,
    out: EventWriter,
}

impl Rewriter {
    fn rewrite(&mut self, name: &str, event: &Fields<'_>) -> Result<(), ModelError> {
        if !self.has_opened {
            self.has_opened = true;
            self.splicer.open(name, event, &mut self.out);
        }
        self.splicer
            .rewrite(name, event, &mut self.joint, &mut self.out)
    }
}

impl Splice {
    pub(super) fn after(
        sent: &[u8],
        said: Arc<str>,
        is_prefill: bool,
        format: Format,
    ) -> Result<Self, ModelError> {
        let mut splicer = (format.descriptor().stream.splicer)();
        let mut has_opened = false;
        Events::new(format).each(sent, |name, event| {
            has_opened = true;
            splicer.note(name, event);
            Ok(())
        })?;
        let joint = Joint {
            drops_reasoning: !said.is_empty(),
            seam: Seam::new(said, is_prefill),
        };
        let out = EventWriter::new(format.framing());
        Ok(Self {
            events: Events::new(format),
            rewriter: Rewriter {
                splicer,
                has_opened,
                joint,
                out,
            },
        })
    }

    pub(super) fn rewrite(&mut self, chunk: &[u8]) -> Result<Bytes, ModelError> {
        self.events
            .each(chunk, |name, event| self.rewriter.rewrite(name, event))?;
        Ok(self.rewriter.out.take())
    }

    pub(super) fn end(&mut self, usage: Usage) -> Result<Bytes, ModelError> {
        if let Some(last) = self.events.decoder.flush() {
            self.events
                .read(last, |name, event| self.rewriter.rewrite(name, event))?;
        }
        let Rewriter {
            splicer,
            joint,
            out,
            ..
        } = &mut self.rewriter;
        splicer.end(usage, joint, out)?;
        Ok(out.take())
    }
}

/// Reads the events that are JSON objects. The rest only keep a stream alive or mark its end.
struct Events {
    decoder: Decoder,
    surrogates: Surrogates,
}

impl Events {
    fn new(format: Format) -> Self {
        Self {
            decoder: Decoder::new(format.framing()),
            surrogates: Surrogates::default(),
        }
    }

    fn each(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&str, &Fields<'_>) -> Result<(), ModelError>,
    ) -> Result<(), ModelError> {
        while let Some(frame) = self.decoder.next(&mut bytes) {
            self.read(frame, &mut take)?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        frame: Frame,
        take: impl FnOnce(&str, &Fields<'_>) -> Result<(), ModelError>,
    ) -> Result<(), ModelError> {
        let Frame::Event { name, data } = frame else {
            return Err(ModelError::new(
                Kind::ServerError,
                "the answer has an event that is too large or damaged",
            ));
        };
        let text = lossy_text(&data);
        with_object(&self.surrogates.join(&text), |event| take(&name, event)).unwrap_or(Ok(()))
    }
}
