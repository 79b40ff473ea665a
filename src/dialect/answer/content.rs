//! Reads what a model said, in any format, whole or event by event.

use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::shortcut::Shortcut;
use super::summary::is_keep_alive;
use crate::dialect::formats::format::Format;
use crate::dialect::json::surrogates::{Surrogates, with_object, without_halves};
use crate::dialect::json::view::{Json, lossy_text};
use crate::dialect::neutral::answer::{
    Answer, AnswerReader, Block, BlockKind, Finish, Result, garbled,
};
use crate::dialect::stream::framing::{Decoder, Frame, Framing};
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::usage::BYTES_PER_TOKEN;
use crate::types::usage::Usage;
use crate::util::text::pattern;

pub(crate) struct AnswerReading {
    reader: Box<dyn AnswerReader>,
    pub(crate) answer: Answer,
    surrogates: Surrogates,
    shortcut: Shortcut,
    has_only_added: bool,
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
            has_only_added: false,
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
            self.has_only_added = true;
            return Ok(false);
        }
        self.has_only_added = false;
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

    /// Whether the latest event only added a piece to the latest block, as its lookalikes then do.
    pub(crate) fn expects_lookalikes(&self) -> bool {
        self.has_only_added
    }

    /// Adds the piece of such a lookalike, which is a JSON string. Returns false if it cannot.
    pub(crate) fn add_lookalike(&mut self, quoted: &[u8]) -> bool {
        let piece = Json::from_bytes(quoted).and_then(Json::text);
        let Some(piece) = piece.filter(|piece| self.reader.takes_lookalike(piece)) else {
            return false;
        };
        self.answer
            .extend(self.answer.blocks.len() - 1, &piece)
            .is_ok()
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.answer.has_calls()
    }

    pub(crate) fn into_content(self) -> AnswerContent {
        let answer = self.answer;
        let calls = answer
            .blocks
            .iter()
            .filter(|block| block.kind == BlockKind::Call);
        AnswerContent {
            text: answer.text_of(BlockKind::Text),
            reasoning: answer.text_of(BlockKind::Reasoning),
            calls: calls.map(ToolCall::of).collect(),
            finish: FinishReason::of(&answer),
            usage: None,
            is_cut_short: answer.finish == Finish::Length,
            is_refusal: answer.finish == Finish::Refused,
            unread: answer.unread.unwrap_or_default(),
        }
    }
}

/// Estimates the tokens of text and reasoning in the beginning of a stream.
///
/// Most servers send one token in each event, which is seen from how short the pieces are. Otherwise their size must do.
pub(crate) fn tokens_in(format: Format, mut events: &[u8]) -> u32 {
    const LONGEST_MEAN_TOKEN: usize = 7;
    let mut reading = AnswerReading::new(format);
    let mut decoder = Decoder::new(format.framing());
    let mut pieces = 0;
    let mut bytes = 0;
    while let Some(Frame::Event { name, data }) = decoder.next(&mut events) {
        let before = reading.answer.extent();
        _ = reading.read_event(&name, &data);
        let added = reading.answer.text_added_since(before);
        pieces += usize::from(added > 0);
        bytes += added;
    }
    let has_single_tokens = bytes <= pieces * LONGEST_MEAN_TOKEN;
    let tokens = if has_single_tokens {
        pieces
    } else {
        bytes / BYTES_PER_TOKEN
    };
    u32::try_from(tokens).unwrap_or(u32::MAX)
}

/// What a model said, whatever the format.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AnswerContent {
    /// Its text, without its reasoning.
    pub text: String,
    /// The reasoning that it showed. A validator's check is given none.
    pub reasoning: String,
    /// The tools that the caller is to run.
    pub calls: Vec<ToolCall>,
    /// Why it ended.
    pub finish: FinishReason,
    /// The usage that the provider reported. A validator's check is given none.
    pub usage: Option<Usage>,
    /// The types of any other content that it has, such as an image. Read the body for those.
    pub unread: Vec<String>,
    /// Whether the output cap ended it.
    pub is_cut_short: bool,
    /// Whether the model refused.
    pub is_refusal: bool,
}

/// One of the calls in what a model [said](AnswerContent).
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The id that its result must name. Empty where the provider gives none.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// As the model wrote them, or `{}` if it wrote none.
    pub arguments: String,
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model had finished, or met a stop sequence.
    Stop,
    /// It waits for the results of its calls.
    ToolCalls,
    /// It reached the output cap.
    Length,
    /// It refused, or a filter stopped it.
    Refusal,
    /// The provider stopped it for a reason of its own, as Anthropic does to pause a long turn.
    Other,
}

impl FinishReason {
    fn of(answer: &Answer) -> Self {
        match answer.finish {
            _ if answer.awaits_tools() => Self::ToolCalls,
            Finish::Stop | Finish::StopSequence => Self::Stop,
            Finish::Length => Self::Length,
            Finish::Refused => Self::Refusal,
            Finish::Unfinished => Self::Other,
        }
    }
}

impl ToolCall {
    fn of(block: &Block) -> Self {
        let arguments = if block.text.trim().is_empty() {
            "{}"
        } else {
            &block.text
        };
        Self {
            id: block.id.clone(),
            name: block.name.clone(),
            arguments: arguments.to_owned(),
        }
    }

    /// Its arguments as a type of yours.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        parse(&self.arguments, Kind::ToolCall, "the call's arguments are")
    }
}

/// serde's own message is left out, since it can quote what the model said. It is the error's source.
fn parse<T: DeserializeOwned>(json: &str, kind: Kind, subject: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| {
        let wanted = std::any::type_name::<T>();
        let place = format!("line {}, column {}", cause.line(), cause.column());
        ModelError::new(
            kind,
            format!("{subject} not the JSON of `{wanted}`, at {place}"),
        )
        .with_source(cause)
    })
}

impl AnswerContent {
    /// Its text as a type of yours. The JSON may stand in a Markdown code block, as models like to write it.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let text = self.text.trim();
        let fenced = pattern!(r"(?s)^```[A-Za-z]*(.*)```$").captures(text);
        let json = fenced
            .and_then(|found| found.get(1))
            .map_or(text, |json| json.as_str());
        let subject = if self.is_cut_short {
            "the output cap cut the answer short, so it is"
        } else {
            "the answer is"
        };
        parse(json, Kind::Unknown, subject)
    }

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
        let is_garbled = |call: &ToolCall| Json::parse(&call.arguments).is_err();
        !self.is_cut_short && self.calls.iter().any(is_garbled)
    }
}

impl std::fmt::Debug for AnswerContent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AnswerContent")
            .field("calls", &self.calls)
            .field("finish", &self.finish)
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
