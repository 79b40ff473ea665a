//! Joins one format's reader to another's writer.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::answer::content::AnswerReading;
use super::fixes::openai::{MAX_USER_ID, hashed_user_id};
use super::formats::format::Format;
use super::json::surrogates::with_object;
use super::json::view::{Fields, lossy_text};
use super::neutral::answer::{Answer, Finish, Result};
use super::neutral::conversation::{AnswerOptions, Conversation, Recipient};
use super::neutral::playback::{AnswerWriter, Playback};
use super::neutral::reading::cannot_carry;
use super::neutral::rules::Rules;
use super::neutral::tools::Renamed;
use super::neutral::{history, schema, tools};
use super::request::scan::Scan;
use super::stream::editor::{EventWriter, StreamEvent};
use super::stream::framing::Framing;
use crate::types::usage::Usage;

/// A stream shows that it is alive this often, while the provider sends what the caller does not get.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// All that is needed to translate the answer to a request.
pub(crate) struct AnswerContext {
    pub callers: Format,
    pub providers: Format,
    pub answer_options: AnswerOptions,
    pub(crate) model: String,
    pub(crate) started: Instant,
    pub(crate) renamed: Renamed,
}

pub(crate) fn translate_request(
    request: &Scan,
    from: Format,
    to: Format,
    recipient: &Recipient<'_>,
) -> Result<(Bytes, AnswerContext)> {
    let rewrite = |body: &Fields<'_>| {
        let reader = from.descriptor().codec;
        let writer = to.descriptor().codec;
        let mut conversation = (reader.read_request)(body)?;
        conversation.answer_options.stream = recipient.is_stream;
        let renamed = adapt(&mut conversation, &reader.rules, &writer.rules, recipient)?;
        let written = (writer.write_request)(&conversation, recipient)?;
        let context = AnswerContext {
            callers: from,
            providers: to,
            answer_options: conversation.answer_options,
            model: recipient.model.to_owned(),
            started: Instant::now(),
            renamed,
        };
        let size = request.body().len();
        Ok((written.to_vec_of_about(size + size / 8).into(), context))
    };
    let unreadable =
        || cannot_carry("a body that is not a JSON object in UTF-8, or that nests too deeply");
    request
        .with_decodable_fields(rewrite)
        .ok_or_else(unreadable)?
}

/// Makes the conversation obey the recipient's rules.
fn adapt(
    conversation: &mut Conversation<'_>,
    from: &Rules,
    to: &Rules,
    recipient: &Recipient<'_>,
) -> Result<Renamed> {
    if conversation.output_cap == Some(0) {
        return Err(cannot_carry("a request that only warms a cache"));
    }
    schema::instruct_where_needed(conversation, to.output_schemas);
    history::tidy(conversation, from, to)?;
    if !to.takes_calls_without_tools && !conversation.offers_tools() {
        history::calls_to_text(conversation);
    }
    if !to.takes_union_parameters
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
    if !recipient.takes_sampling {
        conversation.temperature = None;
        conversation.top_p = None;
        conversation.top_k = None;
    }
    // Some models reject even the default.
    conversation.top_p.take_if(|top_p| *top_p >= 1.0);
    Ok(tools::rename(conversation, to.tool_names))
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
    pub(crate) fn new(context: AnswerContext) -> Self {
        let mut answer = Answer::new(
            context.model,
            context.started,
            context.answer_options.reasoning,
        );
        let codec = context.callers.descriptor().codec;
        if codec.rules.rejects_blank_blocks {
            answer.omit_blank_blocks();
        }
        Self {
            reading: AnswerReading::onto(answer, context.providers),
            writer: (codec.answer_writer)(context.answer_options),
            playback: Playback::new(context.renamed),
            wants_stream: context.answer_options.stream,
            framing: context.callers.framing(),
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

/// Makes a stream of a whole answer, in the same format. Its own JSON is cut into events, so that its ids, signatures
/// and citations stay as they are. `None` if it is not in that format, or its stream would be too large.
pub(crate) fn restream(body: &[u8], format: Format) -> Option<Bytes> {
    let mut out = EventWriter::new(format.framing());
    with_object(&lossy_text(body), |answer| {
        (format.descriptor().codec.restream)(answer, &mut out)
    })??;
    Some(out.take())
}
