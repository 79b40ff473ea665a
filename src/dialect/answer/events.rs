//! Reads a response for its caller: all at once, or as it comes.

use std::fmt;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::Instant;

use super::content::{AnswerContent, AnswerReading, ToolCall};
use crate::call::response::{Classified, ModelResponse};
use crate::call::state::Completion;
use crate::dialect::formats::format::Format;
use crate::dialect::json::view::{Fields, Json, lossy_text};
use crate::dialect::neutral::answer::{Answer, BlockKind, Result, garbled};
use crate::dialect::stream::framing::{Decoder, Frame, Framing};
use crate::types::body::Body;

/// An extension on a streamed response whose events are of several choices.
#[derive(Clone, Copy, Debug)]
pub struct SeveralChoices;

/// One step of an answer, from [`ModelResponse::events`].
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum AnswerEvent {
    /// More of its text.
    Text(String),
    /// More of its reasoning.
    Reasoning(String),
    /// A call with all its arguments. Calls come once the answer is known to be whole, so none is run for one that breaks.
    ToolCall(ToolCall),
    /// The last event, with all of the answer.
    End(Box<AnswerContent>),
}

impl ModelResponse {
    /// Reads the answer, whole or streamed, in any of the five [formats](Format). Of several choices it reads the first.
    ///
    /// ```
    /// use llm_tower::{ModelError, ModelResponse};
    ///
    /// async fn show(mut response: ModelResponse) -> Result<(), ModelError> {
    ///     let answer = response.answer().await?;
    ///     println!("{} ({:?}, for {:?})", answer.text, answer.finish, response.cost());
    ///     Ok(())
    /// }
    /// ```
    pub async fn answer(&mut self) -> Result<AnswerContent> {
        let mut reader = BodyReader::of(self);
        while reader.read_more().await? {}
        Ok(reader.into_content())
    }

    /// The same as a stream of events, which takes the response's body. It ends with [`End`](AnswerEvent::End) or an error.
    ///
    /// ```
    /// use futures_util::TryStreamExt;
    /// use llm_tower::{AnswerEvent, ModelError, ModelResponse};
    ///
    /// async fn show(mut response: ModelResponse) -> Result<(), ModelError> {
    ///     let mut events = response.events();
    ///     while let Some(event) = events.try_next().await? {
    ///         if let AnswerEvent::Text(text) = event {
    ///             print!("{text}");
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn events(&mut self) -> BoxStream<'static, Result<AnswerEvent>> {
        let start = Some((BodyReader::of(self), Told::default()));
        let batches = stream::try_unfold(start, |state| async move {
            let Some((mut reader, mut told)) = state else {
                return Ok(None);
            };
            let has_more = reader.read_more().await?;
            let mut events = told.news_of(&reader.reading.answer);
            if has_more {
                return Result::Ok(Some((events, Some((reader, told)))));
            }
            let content = reader.into_content();
            events.extend(content.calls.iter().cloned().map(AnswerEvent::ToolCall));
            events.push(AnswerEvent::End(Box::new(content)));
            Ok(Some((events, None)))
        });
        batches
            .map_ok(|events| stream::iter(events).map(Ok))
            .try_flatten()
            .boxed()
    }
}

struct BodyReader {
    body: Body,
    /// `None` for a whole answer.
    decoder: Option<Decoder>,
    reading: AnswerReading,
    completion: Completion,
}

fn reading(format: Format) -> AnswerReading {
    let mut answer = Answer::new(String::new(), Instant::now(), true);
    answer.omits_commentary = false;
    answer.unread = Some(Vec::new());
    AnswerReading::onto(answer, format)
}

impl BodyReader {
    fn of(response: &mut ModelResponse) -> Self {
        let framing = Framing::of(response.headers());
        let stated = response.extensions().get::<Format>().copied();
        let by_framing = Format::ALL
            .into_iter()
            .find(|format| Some(format.framing()) == framing);
        let mut reading = reading(stated.or(by_framing).unwrap_or(Format::Chat));
        reading.answer.has_other_choices = response.extensions().get::<SeveralChoices>().is_some();
        Self {
            body: std::mem::replace(response.body_mut(), Bytes::new().into()),
            decoder: framing.map(Decoder::new),
            reading,
            completion: response.info().completion(),
        }
    }

    /// Reads the next chunk, and says whether there may be more.
    async fn read_more(&mut self) -> Result<bool> {
        let Some(decoder) = &mut self.decoder else {
            self.reading = read_whole(&self.body.bytes().await?)?;
            return Ok(false);
        };
        let chunk = self.body.try_next().await?;
        let mut unread = chunk.as_deref().unwrap_or_default();
        let mut next = || {
            if chunk.is_some() {
                decoder.next(&mut unread)
            } else {
                decoder.flush()
            }
        };
        while let Some(frame) = next() {
            let Frame::Event { name, data } = frame else {
                return Err(garbled("has an event that is damaged or too large"));
            };
            self.reading.read_event(&name, &data)?;
        }
        Ok(chunk.is_some())
    }

    fn into_content(self) -> AnswerContent {
        let mut content = self.reading.into_content();
        content.usage = self.completion.get().flatten();
        content
    }
}

/// A whole answer is known by its shape, since a cache or a proxy may give another than was asked for.
fn read_whole(body: &[u8]) -> Result<AnswerReading> {
    let text = lossy_text(body);
    // Without `alt=sse`, Gemini streams one list.
    let events = Json::parse(text.trim_start())
        .map(Json::items)
        .unwrap_or_default();
    if !events.is_empty() {
        let mut reading = reading(Format::Gemini);
        for event in events {
            reading.read_whole(event.raw().as_bytes())?;
        }
        return Ok(reading);
    }
    let fields = Fields::parse(&text).unwrap_or_default();
    let has_shape = |format: &Format| (format.descriptor().is_whole_answer)(&fields);
    let format = Format::ALL.into_iter().find(has_shape);
    let unknown = || garbled("is in none of the five formats, or has been read already");
    let mut reading = reading(format.ok_or_else(unknown)?);
    reading.read_whole(body)?;
    Ok(reading)
}

/// How much of an answer the caller has had. Only its last block of text or reasoning can grow.
#[derive(Default)]
struct Told {
    block: usize,
    bytes: usize,
}

impl Told {
    fn news_of(&mut self, answer: &Answer) -> Vec<AnswerEvent> {
        let mut events = Vec::new();
        for (index, block) in answer.blocks.iter().enumerate().skip(self.block) {
            let known = if index == self.block { self.bytes } else { 0 };
            let fresh = block.text.get(known..).unwrap_or_default().to_owned();
            match block.kind {
                _ if fresh.is_empty() => {}
                BlockKind::Text => events.push(AnswerEvent::Text(fresh)),
                BlockKind::Reasoning => events.push(AnswerEvent::Reasoning(fresh)),
                BlockKind::Call => {}
            }
            *self = Self {
                block: index,
                bytes: block.text.len(),
            };
        }
        events
    }
}

impl fmt::Debug for AnswerEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "Text({} bytes)", text.len()),
            Self::Reasoning(text) => write!(f, "Reasoning({} bytes)", text.len()),
            Self::ToolCall(call) => call.fmt(f),
            Self::End(content) => f.debug_tuple("End").field(content).finish(),
        }
    }
}
