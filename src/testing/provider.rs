use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::answer::{Answer, ScriptedBody};
use crate::call::request::ModelRequest;
use crate::dialect::formats::format::Format;
use crate::dialect::request::probe::PROBE_HEADER;
use crate::types::payload::HttpRequest;

/// Requests past this many are counted, and the oldest are no longer kept.
const MAX_KEPT: usize = 1_000;

type Responder = Arc<dyn Fn(&Received) -> Answer + Send + Sync>;

/// A provider that does as it is told, by model name. Clones share the scripts and the log.
///
/// It is a `Service<ModelRequest>` that works on a paused clock, and [`serve`](Self::serve) puts it on a
/// real socket. A model with no script gets a 404.
///
/// It deals with [probes](crate::Route::probe) by itself, so they use up no answer and are not among the calls. A probe
/// is answered at once, unless the model hung on its last request and would hang on that request now.
#[derive(Clone, Default)]
pub struct ScriptedProvider {
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    models: HashMap<String, Model>,
    received: VecDeque<Received>,
    /// Each open call holds a clone.
    open: Arc<()>,
}

struct Model {
    responder: Responder,
    calls: usize,
    probes: usize,
    /// Its last request, if it hung on that.
    hung_on: Option<Received>,
}

/// A request that a [`ScriptedProvider`] got.
#[derive(Clone)]
#[non_exhaustive]
pub struct Received {
    /// The model that it was for.
    pub model: String,
    /// How many requests for that model came before it.
    pub number: usize,
    /// When it came.
    pub at: Instant,
    /// The request.
    pub request: HttpRequest,
}

impl ScriptedProvider {
    /// Gives a model these answers in order, and the last one from then on.
    #[must_use]
    pub fn script(self, model: &str, answers: impl IntoIterator<Item = Answer>) -> Self {
        let answers: Vec<Answer> = answers.into_iter().collect();
        self.respond(model, move |received| {
            answers
                .get(received.number)
                .or(answers.last())
                .cloned()
                .unwrap_or_else(not_found)
        })
    }

    /// Has a function answer for a model.
    #[must_use]
    pub fn respond(
        self,
        model: &str,
        answer: impl Fn(&Received) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let scripted = Model {
            responder: Arc::new(answer),
            calls: 0,
            probes: 0,
            hung_on: None,
        };
        self.state.lock().models.insert(model.to_owned(), scripted);
        self
    }

    /// How many requests a scripted model has got.
    pub fn calls(&self, model: &str) -> usize {
        let state = self.state.lock();
        state.models.get(model).map_or(0, |model| model.calls)
    }

    /// How many probes a scripted model has got.
    pub fn probes(&self, model: &str) -> usize {
        let state = self.state.lock();
        state.models.get(model).map_or(0, |model| model.probes)
    }

    /// A model's requests among the last 1,000, oldest first.
    pub fn received(&self, model: &str) -> Vec<Received> {
        self.state
            .lock()
            .received
            .iter()
            .filter(|received| received.model == model)
            .cloned()
            .collect()
    }

    /// How many calls are neither finished nor abandoned.
    pub fn open_calls(&self) -> usize {
        Arc::strong_count(&self.state.lock().open) - 1
    }

    fn answer_call(&self, model: String, request: HttpRequest) -> Answer {
        let mut state = self.state.lock();
        let script = state.models.get_mut(&model).map(|scripted| {
            scripted.calls += 1;
            (scripted.responder.clone(), scripted.calls - 1)
        });
        let received = Received {
            model,
            number: script.as_ref().map_or(0, |(_, number)| *number),
            at: Instant::now(),
            request,
        };
        if state.received.len() == MAX_KEPT {
            state.received.pop_front();
        }
        state.received.push_back(received.clone());
        drop(state);

        let answer = script.map_or_else(not_found, |(responder, _)| responder(&received));
        if let Some(scripted) = self.state.lock().models.get_mut(&received.model) {
            scripted.hung_on = answer.hangs().then_some(received);
        }
        answer
    }

    fn answer_probe(&self, model: &str) -> Answer {
        let mut state = self.state.lock();
        let question = state.models.get_mut(model).and_then(|scripted| {
            scripted.probes += 1;
            let again = Received {
                number: scripted.calls,
                at: Instant::now(),
                ..scripted.hung_on.clone()?
            };
            Some((scripted.responder.clone(), again))
        });
        drop(state);
        let answer = question.map(|(responder, again)| responder(&again));
        answer
            .filter(Answer::hangs)
            .unwrap_or_else(|| Answer::text("OK"))
    }
}

fn not_found() -> Answer {
    Answer::error(404, "The model does not exist.")
}

impl Service<ModelRequest> for ScriptedProvider {
    type Response = http::Response<ScriptedBody>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: ModelRequest) -> Self::Future {
        let model = request.target().model().to_owned();
        let format = Format::of(request.payload());
        if request.is_probe() || request.payload().headers().contains_key(PROBE_HEADER) {
            return Box::pin(self.answer_probe(&model).in_format(format).play(()));
        }
        let open = self.state.lock().open.clone();
        Box::pin(
            self.answer_call(model, request.into_payload())
                .in_format(format)
                .play(open),
        )
    }
}

impl fmt::Debug for ScriptedProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedProvider").finish_non_exhaustive()
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received")
            .field("model", &self.model)
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}
