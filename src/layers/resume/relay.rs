//! Passes one answer on to its caller, from as many streams as it takes.

use std::error::Error as _;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tower::{BoxError, Service};

use super::continuation::{self, Splice, wants_json};
use super::transcript::Transcript;
use crate::call::attempt::{AttemptHandle, Guard, KeptOpen};
use crate::call::ending::Ending;
use crate::call::extensions::Resumable;
use crate::call::forward::Guarded;
use crate::call::request::ModelRequest;
use crate::call::response::{Classified, Epilogue, ModelResponse, Origin};
use crate::call::state::{Call, Completion};
use crate::dialect::answer::content::tokens_in;
use crate::dialect::fixes::prefill::PREFILL;
use crate::dialect::formats::format::Format;
use crate::dialect::json::view::Json;
use crate::dialect::stream::framing::Framing;
use crate::types::attempt::Action;
use crate::types::body::Body;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;
use crate::types::usage::Usage;

const MAX_CONTINUATIONS: usize = 8;
/// A target is passed over once it has broken this many of one call's streams.
const BREAKS_TO_PASS_OVER: usize = 2;

/// Sends the request, and wraps its stream.
pub(super) async fn start<S>(
    mut inner: S,
    mut request: ModelRequest,
    format: Format,
) -> Result<ModelResponse, ModelError>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    let open = request.attempt().keep_open();
    let ending = Heard::default();
    let mut response = Guarded::new(&mut inner, request.clone(), ending.clone()).await?;
    let is_running = response.info().completion().get().is_none();
    if !is_running || Framing::of(response.headers()) != Some(format.framing()) {
        return Ok(response);
    }
    let source = Source::of(&mut response, ending);
    let epilogue = Epilogue::default();
    response.info().defer_to(&epilogue);
    let state = State {
        call: request.call().clone(),
        inner,
        request,
        format,
        transcript: Transcript::new(format),
        splice: None,
        spent: Usage::default(),
        breaks: Vec::new(),
        passed_over: Vec::new(),
        _open: open,
    };
    let resuming = Resuming {
        source,
        epilogue,
        state: Some(Box::new(state)),
    };
    let events = stream::unfold(resuming, async |mut resuming| {
        Some((resuming.next().await?, resuming))
    });
    Ok(response.map_body(|_| Body::from_stream(events)))
}

/// Hears how an attempt has ended, to know what it used.
#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Option<Ending>>>);

impl Guard for Heard {
    fn end(&mut self, _: &AttemptHandle, ending: Ending, _: Option<&mut ModelError>) {
        *self.0.lock() = Some(ending);
    }
}

/// The stream that is being read.
struct Source {
    body: Body,
    origin: Origin,
    completion: Completion,
    ending: Heard,
}

impl Source {
    fn of(response: &mut ModelResponse, ending: Heard) -> Self {
        Self {
            body: std::mem::replace(response.body_mut(), Bytes::new().into()),
            origin: response.info().origin().clone(),
            completion: response.info().completion(),
            ending,
        }
    }

    /// What it has used, as far as it came. `input` stands for a count that it has not stated.
    fn used(&self, input: u32) -> Usage {
        let (stated, output_seen) = match *self.ending.0.lock() {
            Some(Ending::CutShort {
                stated,
                output_seen,
            }) => (stated, output_seen),
            Some(Ending::Finished { usage, output_seen }) => (usage, output_seen),
            _ => (None, 0),
        };
        let stated = stated.unwrap_or(Usage::new(input, 0));
        Usage {
            output: stated.output.max(output_seen),
            stated_nano_usd: None,
            ..stated
        }
    }
}

struct Resuming<S> {
    source: Source,
    epilogue: Epilogue,
    /// `None` once nothing can be continued. Dropping it lets the call end.
    state: Option<Box<State<S>>>,
}

struct State<S> {
    inner: S,
    /// As the caller sent it.
    request: ModelRequest,
    call: Call,
    format: Format,
    transcript: Transcript,
    /// Set from the first break on.
    splice: Option<Splice>,
    /// What the broken streams have used.
    spent: Usage,
    /// The target of each stream that has broken.
    breaks: Vec<Target>,
    passed_over: Vec<Target>,
    _open: KeptOpen,
}

impl<S> Resuming<S>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>> + Clone,
{
    async fn next(&mut self) -> Option<Result<Bytes, ModelError>> {
        loop {
            let chunk = self.source.body.next().await;
            let Some(state) = &mut self.state else {
                self.note_completion();
                return chunk;
            };
            let step = match chunk {
                Some(chunk) => chunk.and_then(|events| state.pass(events)),
                None => match state.finish(&self.source) {
                    Ok(rest) => {
                        self.conclude();
                        return (!rest.is_empty()).then_some(Ok(rest));
                    }
                    Err(error) => Err(error),
                },
            };
            match step {
                Ok(ready) => {
                    let ready = self.release_early(ready);
                    if !ready.is_empty() {
                        return Some(Ok(ready));
                    }
                }
                Err(error) => {
                    if let Err(error) = state.go_on(&mut self.source, error).await {
                        self.give_up();
                        return Some(Err(error));
                    }
                }
            }
        }
    }

    /// Lets go of an unbroken stream that needs nothing more, before its caller can stop reading at its last event.
    fn release_early(&mut self, ready: Bytes) -> Bytes {
        let Some(state) = self.state.as_mut().filter(|state| state.splice.is_none()) else {
            return ready;
        };
        let is_whole = self.source.completion.get().is_some() && !state.transcript.holds_calls();
        if !is_whole && !state.transcript.is_full() {
            return ready;
        }
        let held = state.transcript.take_held();
        self.state = None;
        self.note_completion();
        if held.is_empty() {
            ready
        } else {
            [&ready[..], &held].concat().into()
        }
    }

    /// Ends an answer that cannot be continued, and tells the response what was tried.
    fn give_up(&mut self) {
        self.source.body = Bytes::new().into();
        if let Some(state) = self.state.take() {
            self.source.origin.attempts = state.call.attempts();
            _ = self.epilogue.origin.set(self.source.origin.clone());
        }
    }

    fn note_completion(&self) {
        if let Some(usage) = self.source.completion.get() {
            _ = self.epilogue.usage.set(usage);
        }
    }

    /// Tells the response and the call how the answer has ended.
    fn conclude(&mut self) {
        self.source.body = Bytes::new().into();
        let Some(state) = self.state.take().filter(|state| state.splice.is_some()) else {
            return self.note_completion();
        };
        let total = self
            .source
            .completion
            .get()
            .flatten()
            .map(|usage| state.spent.plus(usage));
        _ = self.epilogue.usage.set(total);
        _ = self.epilogue.origin.set(Origin {
            attempts: state.call.attempts(),
            ..self.source.origin.clone()
        });
        state
            .call
            .record_delivery(&self.source.origin.target, &Completion::Whole(total));
    }
}

impl<S> State<S>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>> + Clone,
{
    /// Gives the events that the caller can have now.
    fn pass(&mut self, mut events: Bytes) -> Result<Bytes, ModelError> {
        if let Some(splice) = &mut self.splice {
            if self.transcript.is_full() {
                return Err(ModelError::new(
                    Kind::ServerError,
                    "the answer is too long to continue",
                ));
            }
            events = splice.rewrite(&events)?;
        }
        Ok(self.transcript.add(events))
    }

    /// Gives the rest of an answer that is whole.
    fn finish(&mut self, source: &Source) -> Result<Bytes, ModelError> {
        let mut rest = self.transcript.take_held();
        let Some(splice) = &mut self.splice else {
            return Ok(rest.into());
        };
        let last = source.completion.get().flatten();
        let last = last.unwrap_or_else(|| source.used(self.request.estimate().input));
        rest.extend(splice.end(self.spent.plus(last))?);

        if wants_json(self.request.payload(), self.format)
            && let Some(said) = self.transcript.content_with(&rest)
            && said.calls.is_empty()
            && !(said.is_cut_short || said.is_refusal)
            && Json::parse(&said.text).is_err()
        {
            return Err(ModelError::new(
                Kind::InvalidAnswer,
                "the stream broke, and its continuation does not complete the JSON",
            ));
        }
        Ok(rest.into())
    }

    /// Replaces a source that has broken with its continuation, or gives the error that the caller gets.
    async fn go_on(&mut self, source: &mut Source, error: ModelError) -> Result<(), ModelError> {
        // Dropping the body ends its attempt, if the failure was found above it.
        source.body = Bytes::new().into();
        let target = source.origin.target.clone();
        let error = self.call.record_failure(error, &target);
        // Validate fails an answer whose calls are wrong as `tool_call`, and marks one that it wants asked again.
        let is_objection = error.kind() == Kind::ToolCall && error.resume() == Resume::Mended;
        let may_go_on = error.kind().defaults().moves_on
            && !error.ends_call()
            && error.kind() != Kind::InvalidAnswer
            && self.breaks.len() < MAX_CONTINUATIONS
            && self.call.chosen_attempts_left() != Some(0)
            && !self.transcript.is_full();
        let Some(had) = self.transcript.content_with(&[]).filter(|_| may_go_on) else {
            return Err(error);
        };
        let said: Arc<str> = had.text.into();

        self.count_break(source, &error, is_objection);
        let objection = error
            .source()
            .map(ToString::to_string)
            .filter(|_| is_objection);
        let payload = continuation::request(
            self.request.payload(),
            self.format,
            &said,
            objection.as_deref(),
            tokens_in(self.format, self.transcript.sent()),
        );
        let Some(payload) = payload else {
            return Err(error);
        };
        self.call.record_action(
            &error,
            if is_objection {
                Action::AskedAgain
            } else {
                Action::Continued
            },
        );

        let mut result = self.send(payload.clone(), &said).await;
        if result
            .as_ref()
            .is_err_and(|error| !error.ends_call() && error.kind().defaults().moves_on)
            && !self.passed_over.is_empty()
        {
            // The targets that were passed over are better than none.
            self.passed_over.clear();
            result = self.send(payload, &said).await;
        }
        *source = result?;
        let is_prefill = source.origin.changed.iter().any(|field| field == PREFILL);
        self.splice = Some(Splice::after(
            self.transcript.sent(),
            said,
            is_prefill,
            self.format,
        )?);
        Ok(())
    }

    fn count_break(&mut self, source: &Source, error: &ModelError, is_objection: bool) {
        let used = source.used(self.request.estimate().input);
        self.spent = self.spent.plus(used);
        // The continuation makes its own calls.
        self.transcript.take_held();

        let target = &source.origin.target;
        self.breaks.push(target.clone());
        let own_breaks = self
            .breaks
            .iter()
            .filter(|broken| *broken == target)
            .count();
        let is_spent = !error.is_retryable() || own_breaks >= BREAKS_TO_PASS_OVER;
        if is_spent && !is_objection {
            self.passed_over.push(target.clone());
        }
    }

    async fn send(&mut self, payload: HttpRequest, said: &Arc<str>) -> Result<Source, ModelError> {
        let mut request = self.request.clone();
        *request.payload_mut() = payload;
        let resumable = Resumable {
            is_continuation: true,
            said: said.clone(),
            passed_over: self.passed_over.clone(),
        };
        request.extensions_mut().insert(resumable);
        request.hand_bounds_down();
        self.call.restart_deadline();
        self.call.renew_default_bounds(0);

        let ending = Heard::default();
        let mut response = Guarded::new(&mut self.inner, request, ending.clone()).await?;
        if Framing::of(response.headers()) != Some(self.format.framing()) {
            let error = ModelError::new(
                Kind::ServerError,
                "the stream broke, and its continuation is no stream",
            );
            return Err(self.call.record_failure(error, response.target()));
        }
        Ok(Source::of(&mut response, ending))
    }
}
