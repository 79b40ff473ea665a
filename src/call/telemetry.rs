//! An attempt in the words of OpenTelemetry's conventions for generative AI, and the spans that carry them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tracing::Span;

use crate::types::target::Target;
use crate::types::usage::Usage;

/// An attempt in the words of OpenTelemetry's conventions for generative AI.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Description {
    /// `gen_ai.operation.name`, such as `chat`.
    pub operation: &'static str,
    /// `gen_ai.provider.name`: the vendor if we know it, and otherwise your name for the provider.
    pub provider: String,
    /// `server.address` and `server.port`, over HTTP.
    pub server: Option<(String, u16)>,
    /// `gen_ai.request.stream`.
    pub is_stream: bool,
    pub(crate) response: OnceLock<Responder>,
    pub(crate) first_chunk: OnceLock<Duration>,
}

/// What an answer says of itself.
#[derive(Debug)]
pub(crate) struct Responder {
    pub model: String,
    pub id: Option<String>,
}

/// A span with a field for all that a [`Description`] records, and then these.
macro_rules! described_span {
    (parent: $parent:expr, $($rest:tt)*) => {
        $crate::call::telemetry::described_span!(@[parent: $parent,] $($rest)*)
    };
    (@[$($parent:tt)*] $name:literal, $($field:tt)*) => {
        tracing::info_span!(
            target: "llm_tower",
            $($parent)*
            $name,
            otel.status_code = tracing::field::Empty,
            error.r#type = tracing::field::Empty,
            gen_ai.operation.name = tracing::field::Empty,
            gen_ai.provider.name = tracing::field::Empty,
            gen_ai.request.model = tracing::field::Empty,
            gen_ai.request.stream = tracing::field::Empty,
            gen_ai.response.model = tracing::field::Empty,
            gen_ai.response.id = tracing::field::Empty,
            gen_ai.response.time_to_first_chunk = tracing::field::Empty,
            gen_ai.usage.input_tokens = tracing::field::Empty,
            gen_ai.usage.output_tokens = tracing::field::Empty,
            gen_ai.usage.cache_read.input_tokens = tracing::field::Empty,
            gen_ai.usage.cache_creation.input_tokens = tracing::field::Empty,
            gen_ai.usage.reasoning.output_tokens = tracing::field::Empty,
            server.address = tracing::field::Empty,
            server.port = tracing::field::Empty,
            llm_tower.cost = tracing::field::Empty,
            $($field)*
        )
    };
    ($($rest:tt)*) => {
        $crate::call::telemetry::described_span!(@[] $($rest)*)
    };
}
pub(crate) use described_span;

impl Description {
    /// `gen_ai.response.model`: the model that the answer names.
    pub fn response_model(&self) -> Option<&str> {
        Some(&self.response.get()?.model)
    }

    /// For a stream, the time from sending to its first content.
    pub fn time_to_first_chunk(&self) -> Option<Duration> {
        self.first_chunk.get().copied().filter(|_| self.is_stream)
    }

    /// Numbers are recorded as `i64`, since exporters turn unsigned ones into text.
    pub(crate) fn record_destination(&self, span: &Span) {
        span.record("gen_ai.provider.name", &self.provider);
        span.record("gen_ai.request.stream", self.is_stream);
        if let Some((address, port)) = &self.server {
            span.record("server.address", address);
            span.record("server.port", i64::from(*port));
        }
    }

    pub(crate) fn record_response(&self, span: &Span, usage: Option<Usage>) {
        if let Some(Responder { model, id }) = self.response.get() {
            span.record("gen_ai.response.model", model);
            span.record("gen_ai.response.id", id);
        }
        let first_chunk = self.time_to_first_chunk();
        span.record(
            "gen_ai.response.time_to_first_chunk",
            first_chunk.map(|time| time.as_secs_f64()),
        );
        let Some(usage) = usage else { return };
        let if_any = |tokens: u32| (tokens > 0).then_some(i64::from(tokens));
        span.record("gen_ai.usage.input_tokens", i64::from(usage.input));
        span.record("gen_ai.usage.output_tokens", i64::from(usage.output));
        span.record(
            "gen_ai.usage.cache_read.input_tokens",
            i64::from(usage.cached_input),
        );
        span.record(
            "gen_ai.usage.cache_creation.input_tokens",
            if_any(usage.cache_write),
        );
        span.record(
            "gen_ai.usage.reasoning.output_tokens",
            if_any(usage.reasoning),
        );
    }
}

pub(crate) fn record_error(span: &Span, code: &str) {
    span.record("error.type", code);
    span.record("otel.status_code", "ERROR");
}

pub(super) struct Trace {
    /// The route or the model that the caller asked for, until the span has been named after it.
    asked: Option<Target>,
    /// The attempt that the span describes: the latest to end, unless that only lost a race.
    attempt: Option<(Arc<Description>, Option<Usage>)>,
    has_answer: bool,
    /// Of all attempts together.
    cost: Option<f64>,
    /// The code of the deadline or the scope that ended the call.
    pub ended_by: Option<String>,
}

impl Trace {
    pub(super) fn new(asked: &Target) -> Self {
        Self {
            asked: Some(asked.clone()),
            attempt: None,
            has_answer: false,
            cost: None,
            ended_by: None,
        }
    }

    /// An exporter takes no new name once the span has a child, so this comes before the first attempt's span.
    pub(super) fn name(&mut self, span: &Span, operation: &str) {
        if let Some(asked) = self.asked.take() {
            span.record(
                "otel.name",
                format!("{operation} {}", asked.model().escape_debug()),
            );
            span.record("gen_ai.operation.name", operation);
            span.record("gen_ai.request.model", asked.model());
        }
    }

    pub(super) fn attempt_ended(
        &mut self,
        description: Arc<Description>,
        usage: Option<Usage>,
        is_answer: bool,
    ) {
        if is_answer || !self.has_answer {
            self.attempt = Some((description, usage));
            self.has_answer = is_answer;
        }
    }

    pub(super) fn add_cost(&mut self, cost: f64) {
        *self.cost.get_or_insert_default() += cost;
    }

    /// `failure` is the last one, if the caller got no answer.
    pub(super) fn record(mut self, span: &Span, failure: Option<(&Target, &str)>) {
        if let Some((description, usage)) = &self.attempt {
            description.record_destination(span);
            description.record_response(span, *usage);
        } else {
            // Nothing was sent, and the conventions require these all the same.
            let refuser = failure
                .map(|(target, _)| target)
                .filter(|target| !target.is_route());
            self.name(span, "chat");
            span.record(
                "gen_ai.provider.name",
                refuser.map_or("_OTHER", Target::provider),
            );
        }
        span.record("llm_tower.cost", self.cost);
        if let Some(code) = self.ended_by.as_deref().or(failure.map(|(_, code)| code)) {
            record_error(span, code);
        }
    }
}
