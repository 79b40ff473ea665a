//! Joins one format's reader to another's writer.

use foldhash::HashSet;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::answer::content::AnswerReading;
use super::formats::effort::Effort;
use super::formats::format::Format;
use super::json::surrogates::with_object;
use super::json::tree::{Node, without};
use super::json::view::{Fields, lossy_text};
use super::neutral::answer::{Answer, BlockKind, Finish, Result, garbled};
use super::neutral::conversation::{AnswerOptions, Conversation, Output, Recipient};
use super::neutral::playback::{AnswerWriter, Playback};
use super::neutral::reading::cannot_carry;
use super::neutral::rules::Rules;
use super::neutral::tools::Renamed;
use super::neutral::{cache, history, schema, settings, tools};
use super::request::scan::Scan;
use super::stream::editor::{EventWriter, StreamEvent};
use super::stream::framing::Framing;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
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
    /// The ids of the calls in the request.
    call_ids: HashSet<String>,
    /// Whether the caller wants JSON.
    is_structured: bool,
}

#[cfg(feature = "testing")]
impl AnswerContext {
    /// For an answer to a request that nobody has read.
    pub(crate) fn plain(providers: Format, callers: Format, is_stream: bool) -> Self {
        Self {
            callers,
            providers,
            answer_options: AnswerOptions {
                stream: is_stream,
                reasoning: true,
                ..AnswerOptions::default()
            },
            model: String::new(),
            started: Instant::now(),
            renamed: Renamed::default(),
            call_ids: HashSet::default(),
            is_structured: false,
        }
    }
}

/// A request in its provider's format.
pub(crate) struct Translated {
    pub body: Bytes,
    /// The fields that were changed or left out.
    pub changed: Vec<String>,
    pub context: AnswerContext,
}

pub(crate) fn translate_request(
    request: &Scan,
    from: Format,
    to: Format,
    recipient: &Recipient<'_>,
) -> Result<Translated> {
    let rewrite = |body: &Fields<'_>| {
        let reader = from.descriptor().codec;
        let writer = to.descriptor().codec;
        let mut conversation = (reader.read_request)(body)?;
        conversation.effort = from.descriptor().effort.read(&mut without(body, &[]));
        conversation.routing = body.get("provider");
        conversation.answer_options.stream = recipient.is_stream;
        let call_ids = tools::call_ids(&conversation);
        let is_structured = !matches!(conversation.output, Output::Text);
        let renamed = adapt(&mut conversation, &reader.rules, &writer.rules, recipient)?;

        let mut written = (writer.write_request)(&conversation, recipient)?;
        let mut changed: Vec<String> = conversation
            .changed
            .iter()
            .map(|&field| field.to_owned())
            .collect();
        if conversation.routing.is_present() {
            written.push("provider", conversation.routing);
        }
        if !set_effort(&mut written, conversation.effort, to, recipient.model) {
            changed.push("reasoning_effort".to_owned());
        }
        let size = request.body().len();
        let body = written.to_vec_of_about(size + size / 8).into();
        drop(written);

        let context = AnswerContext {
            callers: from,
            providers: to,
            answer_options: conversation.answer_options,
            model: recipient.model.to_owned(),
            started: Instant::now(),
            renamed,
            call_ids,
            is_structured,
        };
        Ok(Translated {
            body,
            changed,
            context,
        })
    };
    let unreadable =
        || cannot_carry("a body that is not a JSON object in UTF-8, or that nests too deeply");
    request
        .with_decodable_fields(rewrite)
        .ok_or_else(unreadable)?
}

/// Returns false if the model has no setting for that effort, and gets another or none.
fn set_effort(body: &mut Node<'_>, effort: Option<Effort>, format: Format, model: &str) -> bool {
    let Some(effort) = effort else { return true };
    let keys = &format.descriptor().effort;
    (keys.set)(body, effort, model);
    keys.read(body)
        .is_some_and(|written| written.level() == effort.level())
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
    tools::leave_out_providers(conversation, recipient.optional_tools)?;
    let has_union = conversation
        .tools
        .iter()
        .any(|tool| schema::is_union(&tool.schema));
    if has_union && !to.takes_union_parameters {
        return Err(cannot_carry(
            "a tool whose parameters are a choice of schemas",
        ));
    }
    schema::instruct_where_needed(conversation, to.output_schemas);
    history::tidy(conversation, from, to)?;
    if !to.takes_calls_without_tools && !conversation.offers_tools() {
        history::calls_to_text(conversation);
    }
    cache::fit(conversation, from, to);
    settings::fit(conversation, &to.settings, recipient);
    Ok(tools::rename(conversation, to.tool_names))
}

/// Translates one answer, whether it comes whole or as a stream, and whichever the caller wants.
pub(crate) struct AnswerTranslator {
    reading: AnswerReading,
    writer: Box<dyn AnswerWriter>,
    playback: Playback,
    wants_stream: bool,
    wants_summary: bool,
    framing: Framing,
    providers: Format,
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
        answer.omits_commentary = context.is_structured;
        let codec = context.callers.descriptor().codec;
        if codec.rules.rejects_blank_blocks {
            answer.omit_blank_blocks();
        }
        Self {
            reading: AnswerReading::onto(answer, context.providers),
            playback: Playback::new(context.renamed, context.call_ids),
            wants_stream: context.answer_options.stream,
            wants_summary: context.answer_options.summary,
            writer: (codec.answer_writer)(context.answer_options),
            framing: context.callers.framing(),
            providers: context.providers,
            is_last_event_read: false,
            written_at: Instant::now(),
        }
    }

    /// Reads one event, and writes what is then ready.
    pub(crate) fn read_event(&mut self, event: &StreamEvent, out: &mut EventWriter) -> Result<()> {
        self.is_last_event_read = self.reading.read_event(&event.name, &event.data)?;
        if self.reading.answer.blocks.is_empty() {
            self.check_format(&event.data)?;
        }
        if self.wants_stream && !self.is_last_event_read {
            self.playback
                .advance(&mut self.reading.answer, &mut *self.writer, out)?;
            self.keep_alive(out);
        }
        Ok(())
    }

    /// A reader skips events that it does not know, so a stream of another format would pass for an empty answer.
    fn check_format(&self, event: &[u8]) -> Result<()> {
        let text = lossy_text(event);
        let fields = Fields::parse(&text).unwrap_or_default();
        let has_key_of =
            |format: &Format| fields.get(format.descriptor().stream.own_key).is_filled();
        let Some(real) = Format::ALL
            .into_iter()
            .find(has_key_of)
            .filter(|_| !has_key_of(&self.providers))
        else {
            return Ok(());
        };
        let [real, stated] = [real, self.providers].map(|format| format.descriptor().wire.api);
        Err(garbled(format_args!(
            "is in another format than `{stated}`; its `api` is likely to be `{real}`"
        )))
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
        if self.wants_summary && answer.text_of(BlockKind::Text).trim().is_empty() {
            return Err(ModelError::new(
                Kind::EmptyResponse,
                "the model wrote no summary",
            ));
        }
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
