//! The body of a scripted answer. It is written as Chat Completions, and translated for a request of another format.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use crate::dialect::answer::summary::Summary;
use crate::dialect::formats::format::Format;
use crate::dialect::stream::editor::{EventWriter, StreamEvent};
use crate::dialect::translation::{AnswerContext, AnswerTranslator};
use crate::types::error::ModelError;
use crate::types::usage::Usage;

#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub delay: Duration,
    pub bytes: Bytes,
    /// The JSON in its bytes, if the kit wrote them.
    pub chat: Option<Arc<Value>>,
}

impl Piece {
    pub(super) fn whole(answer: Value) -> Self {
        Self {
            delay: Duration::ZERO,
            bytes: answer.to_string().into(),
            chat: Some(Arc::new(answer)),
        }
    }

    pub(super) fn event(delay: Duration, event: Value) -> Self {
        Self {
            delay,
            bytes: format!("data: {event}\n\n").into(),
            chat: Some(Arc::new(event)),
        }
    }

    pub(super) fn is_event(&self) -> bool {
        self.bytes.starts_with(b"data:")
    }

    /// Only the piece that ends an answer has it.
    pub(super) fn usage(&self) -> Option<&Value> {
        self.chat.as_ref()?.get("usage")
    }

    pub(super) fn edit(&mut self, change: impl Fn(&mut Value)) {
        let Some(mut chat) = self.chat.as_deref().cloned() else {
            return;
        };
        change(&mut chat);
        *self = if self.is_event() {
            Self::event(self.delay, chat)
        } else {
            Self::whole(chat)
        };
    }
}

pub(super) fn translate(pieces: Vec<Piece>, format: Format, is_stream: bool) -> Vec<Piece> {
    let mut translator = Some(AnswerTranslator::new(AnswerContext::plain(
        Format::Chat,
        format,
        is_stream,
    )));
    let translated = |piece: Piece| {
        let bytes = match &piece.chat {
            Some(chat) => write(&mut translator, chat, format, is_stream),
            // Only Chat Completions ends so.
            None if piece.bytes == "data: [DONE]\n\n" => Ok(Bytes::new()),
            None => return piece,
        };
        // A call that is not an object, say, goes out as it was scripted.
        Piece {
            bytes: bytes.unwrap_or(piece.bytes),
            ..piece
        }
    };
    pieces.into_iter().map(translated).collect()
}

fn write(
    translator: &mut Option<AnswerTranslator>,
    chat: &Value,
    format: Format,
    is_stream: bool,
) -> Result<Bytes, ModelError> {
    let json = chat.to_string();
    let usage: Option<Usage> = Summary::read(json.as_bytes(), "")
        .ok()
        .and_then(|it| it.counts.usage());
    let Some(mut open) = translator.take() else {
        return Ok(Bytes::new());
    };
    if !is_stream {
        return open.whole(json.as_bytes(), usage);
    }
    let mut out = EventWriter::new(format.framing());
    open.read_event(&StreamEvent::new(json), &mut out)?;
    if chat.get("usage").is_some() {
        open.finish(usage, &mut out)?;
    } else {
        *translator = Some(open);
    }
    Ok(out.take())
}
