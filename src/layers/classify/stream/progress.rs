//! How far a stream has come, and the rules for how it may end.

use crate::dialect::answer::summary::{Shape, Summary};
use crate::dialect::answer::usage::Counts;
use crate::dialect::formats::endpoint::Endpoint;
use crate::layers::classify::exchange::Exchange;
use crate::layers::classify::failure::own_error;
use crate::types::error::ModelError;
use crate::types::kind::Kind;

#[derive(Default)]
pub(crate) struct Progress {
    /// The format is one whose proper end we can tell.
    pub is_known_format: bool,
    /// Text, a tool call or media has come, or else something that we cannot tell from them.
    pub has_output: bool,
    pub has_reasoning: bool,
    /// Output has come that is no part of a tool call.
    pub has_text: bool,
    pub has_call: bool,
    /// The protocol's last event has come.
    pub is_over: bool,
    /// An event has come that belongs to no known format.
    has_unknown_event: bool,
    /// Bit sets of the choices that have begun, and of those that have a finish reason.
    open: u64,
    finished: u64,
    promises_finish: bool,
    may_be_empty: bool,
    /// The latest event summed up the usage, as servers do only at the end.
    ends_in_usage: bool,
    /// The event that failed the stream said what it had used.
    pub failed_with_usage: bool,
    /// Counts the events that were more than keep-alives.
    pub advances: u64,
    pub counts: Counts,
    /// An estimate of the output so far, for a stream that reports no usage.
    pub tokens: u32,
}

impl Progress {
    pub(crate) fn add(&mut self, event: &Summary, exchange: &Exchange) {
        match event.shape {
            Shape::KeepAlive => return,
            Shape::Answer => {
                self.is_known_format |= !event.is_bare_text || exchange.asked.endpoint.generates()
            }
            Shape::ForeignAnswer => self.has_output |= !self.is_known_format,
            Shape::Embeddings | Shape::Notice | Shape::Unknown => {
                self.has_unknown_event = true;
                // On an endpoint that we do not know it may be content, and is not held back.
                self.has_output |= !exchange.asked.endpoint.generates() && !self.is_known_format;
            }
        }
        self.advances += u64::from(!is_empty_delta(event, exchange));
        self.has_output |= event.has_output;
        self.has_reasoning |= event.has_reasoning;
        self.is_over |= event.is_last;
        self.promises_finish |= event.promises_finish;
        self.may_be_empty |= event.may_be_empty;
        self.finished |= event.finished;
        // Some servers number their chunks in the place of the choice's index.
        if exchange.asked.may_have_several_choices() {
            self.open |= event.open;
        }

        // vLLM can put a running count on every event, which says nothing of the end.
        let has_usage = event.counts.output.is_some_and(|tokens| tokens > 0);
        let is_running_count = || event.has_content() && self.counts.usage().is_some();
        self.ends_in_usage = has_usage && !is_running_count();
        if event.counts != Counts::default() {
            self.counts.update(event.counts);
        }
        self.tokens = self
            .tokens
            .saturating_add(event.tokens().max(event.has_content().into()));
    }

    /// Notes something that we cannot read, and so take for content.
    pub(crate) fn add_unread(&mut self) {
        self.has_output = true;
        self.advances += 1;
    }

    pub(crate) fn has_content(&self) -> bool {
        self.has_output || self.has_reasoning
    }

    /// Whether every choice has its finish reason.
    pub(crate) fn is_finished(&self) -> bool {
        self.finished != 0 && self.open & !self.finished == 0
    }

    /// Whether as many choices have finished as were asked for. Some servers write one after another.
    pub(crate) fn has_all_choices(&self, exchange: &Exchange) -> bool {
        self.finished.count_ones() >= exchange.asked.choices.min(u64::BITS)
    }

    pub(crate) fn has_finish_reason(&self) -> bool {
        self.finished != 0
    }

    /// Judges a stream that has ended, and notes how in its target's history. Call it once.
    pub(crate) fn check_end(&self, exchange: &Exchange) -> Result<(), ModelError> {
        if !self.is_known_format {
            return self.check_unknown_format(exchange);
        }
        if !self.is_complete(exchange) {
            return Err(own_error(
                Kind::Network,
                "stream.cut",
                "the stream ended with no finish reason",
            ));
        }
        if self.has_output || self.may_be_empty || exchange.asked.allows_empty {
            Ok(())
        } else {
            Err(empty())
        }
    }

    fn is_complete(&self, exchange: &Exchange) -> bool {
        if self.is_finished() {
            exchange.finish_history().lock().record(true);
            return self.has_all_choices(exchange) || self.has_ended_on_purpose(exchange);
        }
        if !self.is_over
            || self.has_finish_reason()
            || exchange
                .asked
                .wire()
                .is_some_and(|wire| wire.always_states_finish)
        {
            return false;
        }
        let history = exchange.finish_history();
        let mut history = history.lock();
        history.record(false);
        self.ends_in_usage || history.accepts_bare_end(self.promises_finish)
    }

    /// A server that ignores `n` sends too few choices, but still marks its end if its format has a mark.
    fn has_ended_on_purpose(&self, exchange: &Exchange) -> bool {
        match exchange.asked.endpoint {
            Endpoint::CHAT | Endpoint::Completions => self.is_over || self.ends_in_usage,
            _ => true,
        }
    }

    fn check_unknown_format(&self, exchange: &Exchange) -> Result<(), ModelError> {
        if self.has_output || !exchange.asked.endpoint.generates() {
            Ok(())
        } else if self.has_unknown_event {
            Err(own_error(
                Kind::ServerError,
                "stream.unknown",
                "the stream's events are not an answer's",
            ))
        } else {
            Err(empty())
        }
    }
}

/// Whether this is a Chat event with an empty delta, which relays send as a keep-alive. In other formats an
/// event with no content reports a step, such as a search.
fn is_empty_delta(event: &Summary, exchange: &Exchange) -> bool {
    exchange.asked.endpoint == Endpoint::CHAT
        && event.shape != Shape::ForeignAnswer
        && !event.has_content()
        && event.finished == 0
}

fn empty() -> ModelError {
    own_error(
        Kind::EmptyResponse,
        "stream.empty",
        "the stream ended with no answer",
    )
}
