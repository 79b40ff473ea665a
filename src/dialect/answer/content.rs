//! Reads what a model said, in any format, whole or event by event.

use tokio::time::Instant;

use super::shortcut::Shortcut;
use super::summary::is_keep_alive;
use crate::dialect::formats::format::Format;
use crate::dialect::json::surrogates::{Surrogates, with_object, without_halves};
use crate::dialect::json::view::{Json, lossy_text};
use crate::dialect::neutral::answer::{Answer, AnswerReader, BlockKind, Finish, Result, garbled};
use crate::dialect::stream::framing::{Decoder, Frame, Framing};

pub(crate) struct AnswerReading {
    reader: Box<dyn AnswerReader>,
    pub(crate) answer: Answer,
    surrogates: Surrogates,
    shortcut: Shortcut,
}

impl AnswerReading {
    pub(crate) fn new(format: Format) -> Self {
        Self::onto(Answer::new(String::new(), Instant::now(), false), format)
    }

    pub(crate) fn onto(answer: Answer, format: Format) -> Self {
        Self {
            reader: (format.descriptor().answer_reader)(),
            answer,
            surrogates: Surrogates::default(),
            shortcut: Shortcut::default(),
        }
    }

    pub(crate) fn read_whole(&mut self, body: &[u8]) -> Result<()> {
        let text = lossy_text(body);
        let read = with_object(&without_halves(&text), |body| {
            self.reader.whole(body, &mut self.answer)
        });
        read.ok_or_else(|| garbled("is not a JSON object"))?
    }

    /// Says whether it was the protocol's last event.
    pub(crate) fn read_event(&mut self, name: &str, data: &[u8]) -> Result<bool> {
        let data = data.trim_ascii();
        let piece = self.shortcut.piece_of(name, data);
        if let Some(piece) = piece.filter(|piece| self.reader.takes_lookalike(piece)) {
            self.answer.extend(self.answer.blocks.len() - 1, &piece)?;
            return Ok(false);
        }
        let data = lossy_text(data);
        if data == "[DONE]" {
            return Ok(true);
        }
        if data.is_empty() || is_keep_alive(name) || is_keep_alive(&data) {
            return Ok(false);
        }
        let before = self.answer.extent();
        let read = with_object(&self.surrogates.join(&data), |event| {
            self.reader.event(name, event, &mut self.answer)
        });
        read.ok_or_else(|| garbled("has an event that is not a JSON object"))??;
        if let Some((block, piece)) = self.answer.only_addition_since(before) {
            self.shortcut.learn(name, &data, block, piece);
        }
        // The end of the answer is withheld here, so that it is only passed on once the answer has been
        // checked.
        Ok(std::mem::take(&mut self.answer.has_ended))
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.answer.has_calls()
    }

    pub(crate) fn into_content(self) -> AnswerContent {
        let text = self.answer.text_of(BlockKind::Text);
        let calls = self
            .answer
            .blocks
            .into_iter()
            .filter(|block| block.kind == BlockKind::Call);
        let calls = calls.map(|call| {
            let arguments = if call.text.trim().is_empty() {
                "{}".to_owned()
            } else {
                call.text
            };
            ToolCall {
                name: call.name,
                arguments,
            }
        });
        AnswerContent {
            text,
            calls: calls.collect(),
            is_cut_short: self.answer.finish == Finish::Length,
            is_refusal: self.answer.finish == Finish::Refused,
        }
    }
}

/// What a model said, whatever the format.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AnswerContent {
    /// Its text, without its reasoning.
    pub text: String,
    /// The tools that the caller is to run.
    pub calls: Vec<ToolCall>,
    /// Whether the output cap ended it.
    pub is_cut_short: bool,
    /// Whether the model refused.
    pub is_refusal: bool,
}

/// One of the calls in what a model [said](AnswerContent).
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool's name.
    pub name: String,
    /// As the model wrote them, or `{}` if it wrote none.
    pub arguments: String,
}

impl AnswerContent {
    /// `framing` is `None` for a whole answer. The result is `None` for one that holds more than text and calls.
    pub(crate) fn read(format: Format, framing: Option<Framing>, mut body: &[u8]) -> Option<Self> {
        let mut reading = AnswerReading::new(format);
        let Some(mut decoder) = framing.map(Decoder::new) else {
            reading.read_whole(body).ok()?;
            return Some(reading.into_content());
        };
        while let Some(frame) = decoder.next(&mut body).or_else(|| decoder.flush()) {
            let Frame::Event { name, data } = frame else {
                return None;
            };
            if reading.read_event(&name, &data).ok()? {
                break;
            }
        }
        Some(reading.into_content())
    }

    pub(crate) fn has_garbled_call(&self) -> bool {
        let is_garbled =
            |call: &ToolCall| serde_json::from_str::<Json<'_>>(&call.arguments).is_err();
        !self.is_cut_short && self.calls.iter().any(is_garbled)
    }
}

impl std::fmt::Debug for AnswerContent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AnswerContent")
            .field("calls", &self.calls)
            .finish_non_exhaustive()
    }
}

impl std::fmt::Debug for ToolCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ToolCall")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
