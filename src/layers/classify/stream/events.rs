//! Judges the events of an HTTP stream before they are passed on.

use std::ops::Range;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, StatusCode};

use super::progress::Progress;
use super::watched::Inspect;
use crate::dialect::answer::content::AnswerReading;
use crate::dialect::answer::summary::{Fault, Shape, Summary, Unreadable, is_keep_alive};
use crate::dialect::answer::usage::Counts;
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::json::lookalike::{Pattern, PatternMaker};
use crate::dialect::stream::framing::{Decoder, Frame, Framing, WholeEvents};
use crate::layers::classify::exchange::Exchange;
use crate::layers::classify::failure::{Failure, own_error};
use crate::layers::classify::reply::Reply;
use crate::layers::classify::usage_requests::UsageRequest;
use crate::types::error::ModelError;
use crate::types::kind::Kind;

pub(crate) struct Events {
    framing: Framing,
    whole_events: WholeEvents,
    decoder: Decoder,
    status: StatusCode,
    headers: HeaderMap,
    /// Follows the tool calls, to check their arguments at the end.
    calls: Option<AnswerReading>,
    /// `None` if anyone must see every event.
    skimmer: Option<Skimmer>,
}

/// What becomes of an event that does not fail its stream.
#[expect(
    clippy::large_enum_variant,
    reason = "a box would be allocated for each event"
)]
enum Fate {
    PassedOn,
    /// It is passed on, and this is what it said.
    Read(Summary),
    /// It only answers our own request for usage.
    Hidden,
}

/// An event that fails its stream.
struct Failing {
    error: ModelError,
    /// Whether the caller gets the failing event. That is so only for a finish reason: an error can echo a
    /// key, and a client that sees `[DONE]` stops reading and misses the failure.
    is_passed_on: bool,
}

impl From<ModelError> for Failing {
    fn from(error: ModelError) -> Self {
        Self {
            error,
            is_passed_on: false,
        }
    }
}

impl Events {
    pub(crate) fn new(framing: Framing, head: &Parts, exchange: &Exchange) -> Self {
        let may_skim = framing != Framing::Aws
            && exchange.settings.classifiers.is_empty()
            && exchange.asked.endpoint != Endpoint::Custom;
        Self {
            skimmer: may_skim.then(Skimmer::default),
            framing,
            whole_events: WholeEvents::new(framing),
            decoder: Decoder::new(framing),
            status: head.status,
            headers: head.headers.clone(),
            calls: exchange.asked.format_of_calls().map(AnswerReading::new),
        }
    }

    /// Judges the events in `bytes`, and leaves those that the caller may see.
    fn judge_all(
        &mut self,
        bytes: &mut Bytes,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<(), ModelError> {
        let mut hidden = Vec::new();
        let result = self.judge_until_failure(bytes, &mut hidden, progress, exchange);
        if !hidden.is_empty() {
            *bytes = without(bytes, &hidden);
        }
        result
    }

    /// Cuts `bytes` short at an event that fails, and lists those before it that are to be hidden.
    fn judge_until_failure(
        &mut self,
        bytes: &mut Bytes,
        hidden: &mut Vec<Range<usize>>,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<(), ModelError> {
        let mut unread = &bytes[..];
        self.skim(&mut unread, progress, exchange);
        let skimmed = bytes.len() - unread.len();
        let stray = self
            .stray_error(unread, exchange)
            .map(|stray| skimmed + stray.start..skimmed + stray.end);
        let end_of_events = stray.as_ref().map_or(bytes.len(), |stray| {
            self.framing
                .last_boundary(&bytes[..stray.start])
                .max(skimmed)
        });
        unread = &bytes[skimmed..end_of_events];
        while !progress.is_over {
            self.skim(&mut unread, progress, exchange);
            let before = unread;
            let Some(frame) = self.decoder.next(&mut unread) else {
                break;
            };
            let verdict = self.judge(frame, progress, exchange);
            if let Some(skimmer) = self.skimmer.as_mut().filter(|_| progress.has_call) {
                // From now on a lookalike must be a piece of the latest call.
                skimmer.known = None;
            }
            let verdict = match verdict {
                Ok(Fate::PassedOn) => continue,
                Ok(Fate::Read(summary)) => {
                    let may_skim = !progress.has_call
                        || self
                            .calls
                            .as_ref()
                            .is_none_or(AnswerReading::expects_lookalikes);
                    if let Some(skimmer) = self.skimmer.as_mut().filter(|_| may_skim) {
                        skimmer.learn(&before[..before.len() - unread.len()], summary);
                    }
                    continue;
                }
                verdict => verdict,
            };
            let end = end_of_events - unread.len();
            let start = self.framing.start_of_last(&bytes[..end]);
            if let Err(failing) = verdict {
                bytes.truncate(if failing.is_passed_on { end } else { start });
                return Err(failing.error);
            }
            hidden.push(start..end);
        }
        let Some(stray) = stray.filter(|_| !progress.is_over) else {
            return Ok(());
        };
        let mut reply = Reply::http(exchange.target(), self.status, &self.headers, &bytes[stray]);
        reply.is_event = true;
        reply.holds_error = true;
        exchange
            .judge(&reply, None)
            .inspect_err(|_| bytes.truncate(end_of_events))
    }

    fn skim(&mut self, unread: &mut &[u8], progress: &mut Progress, exchange: &Exchange) {
        while let Some((summary, piece)) = self
            .skimmer
            .as_mut()
            .and_then(|skimmer| skimmer.skim(unread))
        {
            progress.add(summary, exchange);
            if progress.has_call {
                self.calls.take_if(|calls| !calls.add_lookalike(piece));
            }
        }
    }

    /// Finds an error that a server wrote into its SSE as bare JSON, or in llama.cpp's field `error`.
    /// An SSE decoder skips such lines.
    fn stray_error(&self, bytes: &[u8], exchange: &Exchange) -> Option<Range<usize>> {
        if self.framing != Framing::Sse || !exchange.asked.endpoint.generates() {
            return None;
        }
        let mut line_starts = [0]
            .into_iter()
            .chain(memchr::memchr2_iter(b'\n', b'\r', bytes).map(|at| at + 1));
        let start = line_starts.find_map(|at| match &bytes[at..] {
            [b'{', ..] => Some(at),
            line => line.starts_with(b"error:").then_some(at + "error:".len()),
        })?;
        let length = (1..=bytes.len() - start)
            .find(|&length| self.framing.ends_event(&bytes[start..][..length]));
        Some(start..length.map_or(bytes.len(), |length| start + length))
    }

    fn judge(
        &mut self,
        frame: Frame,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<Fate, Failing> {
        let (name, data) = match frame {
            Frame::Event { name, data } => (name, data),
            Frame::Oversized => {
                // The rest of it may come as if it were another event.
                self.skimmer = None;
                progress.add_unread();
                return Ok(Fate::PassedOn);
            }
            Frame::Damaged => {
                return Err(own_error(
                    Kind::Network,
                    "stream.damaged",
                    "a frame of the stream is damaged",
                )
                .into());
            }
        };
        let fate = match data.trim_ascii() {
            // An application's reader hears every event.
            _ if exchange.asked.endpoint == Endpoint::Custom => {
                self.judge_data(&name, &data, progress, exchange)?
            }
            b"[DONE]" => {
                progress.is_over = true;
                Fate::PassedOn
            }
            b"" | b"{}" if name != "error" => Fate::PassedOn,
            _ if is_keep_alive(&name) => Fate::PassedOn,
            _ => self.judge_data(&name, &data, progress, exchange)?,
        };
        self.calls
            .take_if(|calls| calls.read_event(&name, &data).is_err());
        progress.has_call |= self.calls.as_ref().is_some_and(AnswerReading::has_calls);
        progress.has_text |= progress.has_output && !progress.has_call;
        if progress.is_over {
            self.check_end(progress, exchange)?;
        }
        Ok(fate)
    }

    fn check_end(&mut self, progress: &Progress, exchange: &Exchange) -> Result<(), ModelError> {
        progress.check_end(exchange)?;
        let is_garbled = self
            .calls
            .take()
            .is_some_and(|calls| calls.into_content().has_garbled_call());
        if !is_garbled || exchange.asked.has_used_cap(progress.counts.usage()) {
            return Ok(());
        }
        let mut reply = Reply::http(exchange.target(), self.status, &self.headers, &[]);
        reply.is_event = true;
        exchange.judge(&reply, Some(Failure::garbled_call()))
    }

    fn judge_data(
        &self,
        name: &str,
        data: &[u8],
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<Fate, Failing> {
        let (mut event, failure) = match exchange.summarise(data, name) {
            Ok(event) => {
                let failure = event.fault.as_ref().and_then(Failure::of_finish);
                (event, failure)
            }
            Err(Unreadable::TooDeep) => (Summary::default(), Some(Failure::too_deep())),
            Err(Unreadable::CutShort | Unreadable::NotJson) => (Summary::default(), None),
        };
        // What follows a finish reason cannot spoil the answer, unless it says that it is an error.
        let awaits_answer = exchange.asked.endpoint.generates() && !progress.is_finished();
        let is_stray_error = awaits_answer && exchange.is_stray_error(event.shape, data);

        let mut reply = Reply::http(exchange.target(), self.status, &self.headers, data);
        reply.is_event = true;
        // A file of results has a row for each job, and some of those may have failed.
        let is_row = event.is_record
            && event.shape != Shape::Answer
            && exchange.asked.endpoint == Endpoint::Other
            && !progress.is_known_format;
        reply.holds_error = name == "error" || event.holds_error() && !is_row || is_stray_error;
        let verdict = exchange.judge(&reply, failure);
        if verdict.is_ok() {
            exchange.note_names(data);
        } else if !progress.has_content() {
            // A failing event does not commit the stream, even if it carries text.
            event = Summary {
                shape: Shape::Answer,
                has_output: false,
                has_reasoning: false,
                ..event
            };
        }
        progress.add(&event, exchange);
        let is_passed_on = matches!(event.fault, Some(Fault::Finish(..))) && !reply.holds_error;
        if let Err(error) = verdict {
            // A stream that is to be continued must not show an end.
            let is_passed_on =
                is_passed_on && !(exchange.asked.is_resumable && error.kind().defaults().moves_on);
            progress.failed_with_usage = event.counts.usage().is_some();
            return Err(Failing {
                error,
                is_passed_on,
            });
        }
        let is_only_usage = event.counts.usage().is_some()
            && !event.has_content()
            && event.finished == 0
            && (event.open == 0 || progress.is_finished());
        if is_only_usage && exchange.asked.usage == UsageRequest::Added {
            Ok(Fate::Hidden)
        } else {
            Ok(Fate::Read(event))
        }
    }
}

/// `ranges` are in order.
fn without(bytes: &[u8], ranges: &[Range<usize>]) -> Bytes {
    let mut kept = Vec::with_capacity(bytes.len());
    let mut from = 0;
    for range in ranges {
        kept.extend_from_slice(&bytes[from..range.start.clamp(from, bytes.len())]);
        from = range.end.min(bytes.len());
    }
    kept.extend_from_slice(&bytes[from..]);
    kept.into()
}

impl Inspect<Bytes> for Events {
    fn item(
        &mut self,
        item: &mut Option<Bytes>,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<(), ModelError> {
        let mut bytes = self.whole_events.push(item.take().unwrap_or_default());
        let result = self.judge_all(&mut bytes, progress, exchange);
        if result.is_ok() && progress.is_over {
            let rest = self.whole_events.take_rest();
            if !rest.is_empty() {
                bytes = [bytes, rest].concat().into();
            }
        }
        *item = Some(bytes).filter(|bytes| !bytes.is_empty());
        result
    }

    fn end(
        &mut self,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<Option<Bytes>, ModelError> {
        let mut rest = self.whole_events.take_rest();
        self.judge_all(&mut rest, progress, exchange)?;
        match self.decoder.flush().filter(|_| !progress.is_over) {
            // Half an event is the mark of a cut, not of a foreign format.
            Some(Frame::Event { data, .. }) if !progress.has_content() && is_cut_short(&data) => {
                progress.is_known_format = true;
            }
            Some(frame) => {
                let fate = self
                    .judge(frame, progress, exchange)
                    .map_err(|failing| failing.error)?;
                if matches!(fate, Fate::Hidden) {
                    rest.clear();
                }
            }
            None => {}
        }
        if !progress.is_over {
            self.check_end(progress, exchange)?;
        }
        // Half a binary frame is of no use to anyone.
        Ok(Some(rest).filter(|rest| !rest.is_empty() && self.framing != Framing::Aws))
    }

    fn size(&self, chunk: &Bytes) -> usize {
        chunk.len() + size_of::<Bytes>()
    }
}

fn is_cut_short(data: &[u8]) -> bool {
    data.starts_with(b"{")
        && Summary::read(data, "").is_err_and(|cause| cause == Unreadable::CutShort)
}

#[derive(Default)]
pub(crate) struct Skimmer {
    /// The latest ordinary event that was read closely, and what it said.
    known: Option<(Pattern, Summary)>,
    /// The bytes that the event's count of text has beyond the text itself, such as quotation marks.
    extra_bytes: usize,
    patterns: PatternMaker,
}

impl Skimmer {
    /// Takes an event that was judged good. It is ordinary if it adds content to one choice and says nothing else.
    pub(crate) fn learn(&mut self, event: &[u8], summary: Summary) {
        let is_ordinary = summary.shape == Shape::Answer
            && summary.has_content()
            && summary.open.count_ones() <= 1
            && summary.finished == 0
            && !summary.is_last
            && summary.fault.is_none()
            && summary.counts == Counts::default();
        if !is_ordinary {
            return;
        }
        let Some(pattern) = self.patterns.make(event) else {
            return;
        };
        let own_text = pattern.find(event).map_or(0, |found| found.text.len());
        // What looks like text but was not counted as such is something else, such as audio.
        let Some(extra_bytes) = summary.text_bytes.checked_sub(own_text) else {
            return;
        };
        self.extra_bytes = extra_bytes;
        self.known = Some((pattern, summary));
    }

    /// Consumes the next event if it is like the known one, and gives what it holds and its text as a JSON string.
    pub(crate) fn skim<'a>(&mut self, unread: &mut &'a [u8]) -> Option<(&Summary, &'a [u8])> {
        let (pattern, summary) = self.known.as_mut()?;
        let found = pattern.find(unread)?;
        let piece = &unread[found.text.start - 1..=found.text.end];
        *unread = &unread[found.length..];
        self.patterns.note_match();
        summary.text_bytes = found.text.len() + self.extra_bytes;
        Some((summary, piece))
    }
}
