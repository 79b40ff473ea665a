//! Joins one format's reader to another's writer.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::answer::{Answer, Finish, Result};
use super::conversation::{Conversation, Recipient, Wishes};
use super::playback::{AnswerWriter, Playback};
use super::reading::cannot_carry;
use super::said::AnswerReading;
use super::surrogates::with_request;
use super::tools::Renamed;
use super::{chat, converse, gemini, history, messages, responses, schema, tools};
use crate::dialect::editor::{EventWriter, StreamEvent};
use crate::dialect::format::Format;
use crate::dialect::framing::Framing;
use crate::dialect::json::Fields;
use crate::dialect::repair::{MAX_USER_ID, hashed_user_id};
use crate::dialect::request::Scan;
use crate::types::usage::Usage;

/// A stream shows that it is alive this often, while the provider sends what the caller does not get.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// All that is needed to translate the answer to a request.
pub(crate) struct WayBack {
    pub callers: Format,
    pub providers: Format,
    pub wishes: Wishes,
    pub(super) model: String,
    pub(super) started: Instant,
    pub(super) renamed: Renamed,
}

pub(crate) fn translate_request(
    request: &Scan,
    from: Format,
    to: &Recipient<'_>,
) -> Result<(Bytes, WayBack)> {
    with_request(request, |body| {
        rewrite(body, request.body().len(), from, to)
    })
    .ok_or_else(|| {
        cannot_carry("a body that is not a JSON object in UTF-8, or that nests too deeply")
    })?
}

fn rewrite(
    body: &Fields<'_>,
    size: usize,
    from: Format,
    to: &Recipient<'_>,
) -> Result<(Bytes, WayBack)> {
    let mut conversation = match from {
        Format::Chat => chat::read_request::read(body),
        Format::Responses => responses::read_request::read(body),
        Format::Messages => messages::read_request::read(body),
        Format::Gemini => gemini::read_request::read(body),
        Format::Converse => converse::read_request::read(body),
    }?;
    conversation.wishes.stream = to.is_stream;
    let renamed = adapt(&mut conversation, from, to)?;
    let request = match to.format {
        Format::Chat => chat::write_request::write(&conversation, to),
        Format::Responses => responses::write_request::write(&conversation, to),
        Format::Messages => messages::write_request::write(&conversation, to),
        Format::Gemini => gemini::write_request::write(&conversation),
        Format::Converse => converse::write_request::write(&conversation),
    }?;
    let way_back = WayBack {
        callers: from,
        providers: to.format,
        wishes: conversation.wishes,
        model: to.model.to_owned(),
        started: Instant::now(),
        renamed,
    };
    Ok((request.to_vec_of_about(size + size / 8).into(), way_back))
}

/// Makes the conversation obey the recipient's rules.
fn adapt(conversation: &mut Conversation<'_>, from: Format, to: &Recipient<'_>) -> Result<Renamed> {
    if conversation.output_cap == Some(0) {
        return Err(cannot_carry("a request that only warms a cache"));
    }
    schema::instruct_where_needed(conversation, to.format);
    history::tidy(conversation, from, to.format)?;
    if to.format == Format::Converse && !converse::write_request::offers_tools(conversation) {
        history::calls_to_text(conversation);
    }
    if to.format != Format::Gemini
        && conversation
            .tools
            .iter()
            .any(|tool| schema::is_union(&tool.schema))
    {
        return Err(cannot_carry(
            "a tool whose parameters are a choice of schemas",
        ));
    }
    // Anthropic rejects e-mail addresses.
    if let Some(id) = conversation
        .user
        .as_mut()
        .filter(|id| id.len() > MAX_USER_ID || id.contains('@'))
    {
        *id = hashed_user_id(id).into();
    }
    if !to.takes_sampling {
        conversation.temperature = None;
        conversation.top_p = None;
        conversation.top_k = None;
    }
    // Some models reject even the default.
    conversation.top_p.take_if(|top_p| *top_p >= 1.0);
    Ok(tools::rename(conversation, to.format))
}

/// Translates one answer, whether it comes whole or as a stream, and whichever the caller wants.
pub(crate) struct AnswerTranslator {
    reading: AnswerReading,
    writer: Box<dyn AnswerWriter>,
    playback: Playback,
    wants_stream: bool,
    framing: Framing,
    is_last_event_read: bool,
    written_at: Instant,
}

impl AnswerTranslator {
    pub(crate) fn new(way_back: WayBack) -> Self {
        let mut answer = Answer::new(way_back.model, way_back.started, way_back.wishes.reasoning);
        if matches!(way_back.callers, Format::Messages | Format::Converse) {
            answer.omit_blank_blocks();
        }
        let writer: Box<dyn AnswerWriter> = match way_back.callers {
            Format::Chat => Box::new(chat::write_answer::Writer::new(way_back.wishes.usage)),
            Format::Responses => Box::new(responses::write_answer::Writer::new()),
            Format::Messages => Box::new(messages::write_answer::Writer),
            Format::Gemini => Box::new(gemini::write_answer::Writer),
            Format::Converse => Box::new(converse::write_answer::Writer),
        };
        Self {
            reading: AnswerReading::onto(answer, way_back.providers),
            writer,
            playback: Playback::new(way_back.renamed),
            wants_stream: way_back.wishes.stream,
            framing: way_back.callers.framing(),
            is_last_event_read: false,
            written_at: Instant::now(),
        }
    }

    /// Reads one event, and writes what is then ready.
    pub(crate) fn read_event(&mut self, event: &StreamEvent, out: &mut EventWriter) -> Result<()> {
        self.is_last_event_read = self.reading.read_event(&event.name, &event.data)?;
        if self.wants_stream && !self.is_last_event_read {
            self.playback
                .advance(&mut self.reading.answer, &mut *self.writer, out)?;
            self.keep_alive(out);
        }
        Ok(())
    }

    fn keep_alive(&mut self, out: &mut EventWriter) {
        if out.is_empty() && self.written_at.elapsed() < KEEP_ALIVE {
            return;
        }
        if out.is_empty() {
            self.playback
                .start(&mut self.reading.answer, &mut *self.writer, out);
            self.writer.keep_alive(out);
        }
        self.written_at = Instant::now();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.is_last_event_read
    }

    /// Translates an answer that has come whole.
    pub(crate) fn whole(mut self, body: &[u8], usage: Option<Usage>) -> Result<Bytes> {
        self.reading.read_whole(body)?;
        let mut out = EventWriter::new(self.framing);
        self.finish(usage, &mut out)?;
        Ok(out.take())
    }

    pub(crate) fn mark_refused(&mut self) {
        self.reading.answer.finish = Finish::Refused;
    }

    /// Writes the whole answer, or the rest of the stream.
    pub(crate) fn finish(mut self, usage: Option<Usage>, out: &mut EventWriter) -> Result<()> {
        let answer = &mut self.reading.answer;
        answer.usage = usage.unwrap_or_default();
        answer.has_ended = true;
        Playback::check(answer)?;
        if !self.wants_stream {
            self.playback.prepare_whole(answer)?;
            out.write_unframed(&self.writer.whole(answer).to_vec());
            return Ok(());
        }
        self.playback.start(answer, &mut *self.writer, out);
        self.playback.advance(answer, &mut *self.writer, out)?;
        self.writer.end(answer, out);
        Ok(())
    }
}
