//! What a call's span says when it closes. A field is recorded once, since exporters keep every value.

use std::sync::Arc;

use tracing::Span;

use super::description::{Description, record_error};
use crate::types::target::Target;
use crate::types::usage::Usage;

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
