use std::sync::Arc;

use metrics::{Label, counter, gauge, histogram};
use parking_lot::Mutex;

use crate::call::event::{CircuitState, Event, Observer};
use crate::types::target::Target;

/// Callers choose model names, so past this many targets the rest are all labelled `other`.
const MAX_TARGETS: usize = 200;
/// A target has a provider, a host and two names for its model.
const MAX_NAMES: usize = 4 * MAX_TARGETS;

/// An [`Observer`] that reports to the `metrics` crate's recorder.
///
/// ```
/// use llm_tower::{StackLayer, observe::Metrics};
///
/// let stack = StackLayer::default().observe(Metrics::default());
/// ```
#[derive(Debug, Default)]
pub struct Metrics {
    known: Mutex<Vec<[Arc<str>; 2]>>,
    /// The names in the conventional metrics' labels.
    names: Mutex<foldhash::HashSet<Arc<str>>>,
}

impl Metrics {
    fn labels(&self, target: &Target, extra: Option<(&'static str, &'static str)>) -> Vec<Label> {
        let mut known = self.known.lock();
        let found = known.iter().position(|[provider, model]| {
            (&**provider, &**model) == (target.provider(), target.model())
        });
        let index = found.unwrap_or(known.len());
        if index == known.len() && index < MAX_TARGETS {
            known.push([target.provider().into(), target.model().into()]);
        }
        let [provider, model] = known
            .get(index)
            .cloned()
            .unwrap_or_else(|| ["other".into(), "other".into()]);
        let extra = extra.map(|(name, value)| Label::new(name, value));
        [Label::new("provider", provider), Label::new("model", model)]
            .into_iter()
            .chain(extra)
            .collect()
    }

    fn bounded_label(&self, key: &'static str, name: &str) -> Label {
        let mut names = self.names.lock();
        if !names.contains(name) && names.len() < MAX_NAMES {
            names.insert(name.into());
        }
        Label::new(
            key,
            names.get(name).cloned().unwrap_or_else(|| "other".into()),
        )
    }

    /// Reports the metrics of OpenTelemetry's conventions for generative AI.
    fn report_conventional(&self, event: &Event<'_>) {
        let Event::AttemptEnded {
            target,
            ending,
            after,
            error,
            description: Some(description),
            ..
        } = *event
        else {
            return;
        };
        let mut labels = vec![
            Label::new("gen_ai.operation.name", description.operation),
            self.bounded_label("gen_ai.provider.name", &description.provider),
            self.bounded_label("gen_ai.request.model", target.model()),
        ];
        if let Some(model) = description.response_model() {
            labels.push(self.bounded_label("gen_ai.response.model", model));
        }
        if let Some((address, port)) = &description.server {
            labels.push(self.bounded_label("server.address", address));
            labels.push(Label::new("server.port", port.to_string()));
        }
        let and = |label: Option<Label>| labels.iter().cloned().chain(label).collect::<Vec<_>>();

        let error_type = error.map(|error| Label::new("error.type", error.kind().label()));
        histogram!("gen_ai.client.operation.duration", and(error_type)).record(after);
        if let Some(time) = description.time_to_first_chunk() {
            histogram!("gen_ai.client.operation.time_to_first_chunk", and(None)).record(time);
        }
        if let Some(usage) = ending.usage() {
            for (direction, tokens) in [("input", usage.input), ("output", usage.output)] {
                let token_type = Label::new("gen_ai.token.type", direction);
                histogram!("gen_ai.client.token.usage", and(Some(token_type))).record(tokens);
            }
        }
    }
}

impl Observer for Metrics {
    fn observe(&self, event: &Event<'_>) {
        let plain = |target| self.labels(target, None);
        let with = |target, name, value| self.labels(target, Some((name, value)));
        match *event {
            Event::FirstToken { target, after } => {
                histogram!("llm_tower_first_token_seconds", plain(target)).record(after)
            }
            Event::Succeeded {
                target,
                after,
                usage,
            } => {
                counter!("llm_tower_attempts_total", with(target, "outcome", "ok")).increment(1);
                histogram!("llm_tower_answer_seconds", plain(target)).record(after);
                for (direction, tokens) in usage
                    .iter()
                    .flat_map(|usage| [("input", usage.input), ("output", usage.output)])
                {
                    counter!("llm_tower_tokens_total", with(target, "type", direction))
                        .increment(tokens.into());
                }
            }
            Event::Failed { target, error } if error.is_refusal() => {
                let mut labels = plain(target);
                labels.push(Label::new("code", error.code().to_owned()));
                counter!("llm_tower_refusals_total", labels).increment(1)
            }
            Event::Failed { target, error } => {
                let labels = with(target, "outcome", error.kind().label());
                counter!("llm_tower_attempts_total", labels).increment(1)
            }
            Event::Retrying { target, delay, .. } => {
                histogram!("llm_tower_wait_seconds", with(target, "for", "retry")).record(delay)
            }
            Event::FallingBack { from, .. } => {
                counter!("llm_tower_fallbacks_total", plain(from)).increment(1)
            }
            Event::Hedging { target } => {
                counter!("llm_tower_hedges_total", plain(target)).increment(1)
            }
            Event::Queued { target, .. } => {
                gauge!("llm_tower_queue_depth", plain(target)).increment(1)
            }
            Event::Dequeued { target, waited, .. } => {
                gauge!("llm_tower_queue_depth", plain(target)).decrement(1);
                histogram!("llm_tower_wait_seconds", with(target, "for", "queue")).record(waited);
            }
            // Metrics are not labelled by key, so a tenant's own circuit would overwrite the operator's.
            Event::CircuitChanged { target, .. } if has_key_replaced(target) => {}
            Event::CircuitChanged { target, state } => {
                gauge!("llm_tower_circuit_state", plain(target)).set(match state {
                    CircuitState::Closed => 0,
                    CircuitState::HalfOpen => 1,
                    CircuitState::Open => 2,
                })
            }
            Event::AttemptEnded {
                target,
                cost,
                is_probe,
                ..
            } => {
                if let Some(cost) = cost {
                    histogram!("llm_tower_cost", plain(target)).record(cost);
                }
                if is_probe {
                    counter!("llm_tower_probes_total", plain(target)).increment(1);
                } else {
                    self.report_conventional(event);
                }
            }
            Event::Compacted { .. } | Event::CallEnded { .. } => {}
        }
    }
}

fn has_key_replaced(target: &Target) -> bool {
    let listed = target.listed();
    listed.credential().is_some() && listed != target
}
