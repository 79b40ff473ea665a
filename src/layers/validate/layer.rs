use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{BoxError, Layer, Service};

use super::schemas;
use super::schemas::Objection;
use super::stream::checked_at_end;
use crate::call::bounded::BoxedCall;
use crate::call::extensions::Resumable;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::{Classified, ModelResponse};
use crate::call::service::inner_accessors;
use crate::dialect::answer::content::AnswerContent;
use crate::dialect::fixes::prefill::PREFILL;
use crate::dialect::fixes::roles::FILLER;
use crate::dialect::formats::format::Format;
use crate::dialect::request::expectations::Expectations;
use crate::dialect::request::turns::Turns;
use crate::dialect::stream::framing::Framing;
use crate::dialect::stream::seam::joined;
use crate::types::attempt::Action;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::hook::contain;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;

type Check = dyn Fn(&ModelRequest, &AnswerContent) -> Result<(), String> + Send + Sync;

/// Checks structured output and tool arguments against the request's own schemas. If they do not match, it shows
/// the model its answer and the reason, and asks again. After that the call goes to the next target, with the
/// kind `invalid_answer`.
///
/// It checks whole answers, and streams that are [buffered](crate::classify::Delivery::Buffered) or
/// [resumable](crate::classify::Delivery::Resumable). The text of a resumable stream has gone out by then, so if that is
/// at fault the stream ends in an error. A live stream that is still running passes unchecked, as does an answer that is a
/// refusal or that the output cap cut short.
///
/// Put it between Fallback and Retry.
///
/// ```
/// use llm_tower::StackLayer;
/// use llm_tower::validate::ValidateLayer;
///
/// let brief = ValidateLayer::default().check(|_request, said| match said.text.len() {
///     ..=280 => Ok(()),
///     _ => Err("Answer in 280 characters at most.".into()),
/// });
/// let stack = StackLayer::default().validate(brief);
/// ```
#[derive(Clone)]
pub struct ValidateLayer {
    checks: Vec<Arc<Check>>,
    max_rounds: u32,
}

impl Default for ValidateLayer {
    fn default() -> Self {
        Self {
            checks: Vec::new(),
            max_rounds: 2,
        }
    }
}

impl ValidateLayer {
    /// Adds a check of your own, which runs after the schemas'. The model is shown its reason.
    #[must_use]
    pub fn check(
        mut self,
        check: impl Fn(&ModelRequest, &AnswerContent) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.checks.push(Arc::new(check));
        self
    }

    /// Sets how many times one target is asked again. Default: 2.
    #[must_use]
    pub fn max_rounds(self, rounds: u32) -> Self {
        Self {
            max_rounds: rounds,
            ..self
        }
    }

    async fn send<S>(
        self,
        mut inner: S,
        mut request: ModelRequest,
    ) -> Result<ModelResponse, ModelError>
    where
        S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>> + Clone,
    {
        let format = Format::of_caller(request.payload()).filter(|_| !request.is_probe());
        let Some(format) = format else {
            return Forward::new(&mut inner, request).await;
        };
        let call = request.call().clone();
        let kept_for_others = request.alternatives().unwrap_or_default().targets_left();
        let mut asking = request.clone();
        let mut rounds_left = self.max_rounds;
        loop {
            let mut response = Forward::new(&mut inner, asking).await?;
            if request
                .extensions()
                .get::<Resumable>()
                .is_some_and(|it| it.is_continuation || is_running(&mut response))
            {
                return Ok(self.check_at_end(response, request, format));
            }
            let (response, said) = read(response, format).await?;
            let Some(said) = said else {
                return Ok(response);
            };
            let objection = self.objection(&request, format, &said);
            let Some(objection) =
                objection.map_err(|panic| call.record_failure(panic, response.target()))?
            else {
                return Ok(response);
            };
            let error = ModelError::new(Kind::InvalidAnswer, objection.summary)
                .with_source(objection.reason.clone());
            let error = call.record_failure(error, response.target());
            if request.acts() {
                return Err(error.having_run());
            }
            let may_ask = rounds_left > 0 && call.attempts_left() > kept_for_others;
            let Some(payload) =
                with_objection(request.payload(), &said, &objection).filter(|_| may_ask)
            else {
                return Err(error);
            };
            rounds_left -= 1;
            call.record_action(&error, Action::AskedAgain);
            asking = request.clone();
            *asking.payload_mut() = payload;
        }
    }

    /// Fails only if a check of the application's panics.
    /// Has a stream end in an error if its answer is not valid. The layer that continues it then asks again.
    fn check_at_end(
        self,
        response: ModelResponse,
        mut request: ModelRequest,
        format: Format,
    ) -> ModelResponse {
        let framing = Framing::of(response.headers());
        let is_prefill = response.changed().iter().any(|field| field == PREFILL);
        let target = response.target().clone();
        let call = request.call().clone();
        checked_at_end(response, move |body| {
            let Some(mut said) = AnswerContent::read(format, framing, body) else {
                return Ok(());
            };
            let earlier = request
                .extensions()
                .get::<Resumable>()
                .map(|it| it.said.clone())
                .unwrap_or_default();
            // Text that cannot be joined fails above.
            said.text = joined(&earlier, &said.text, is_prefill).unwrap_or_default();
            if !is_checkable(&said) {
                return Ok(());
            }
            let Some(objection) = self.objection(&request, format, &said)? else {
                return Ok(());
            };
            let rounds = call
                .attempts()
                .iter()
                .filter(|it| it.action == Action::AskedAgain && it.target == target)
                .count();
            let error = match said.calls[..] {
                [] => ModelError::new(Kind::InvalidAnswer, objection.summary),
                _ if rounds < self.max_rounds as usize => {
                    ModelError::new(Kind::ToolCall, objection.summary).with_resume(Resume::Mended)
                }
                _ => ModelError::new(Kind::ToolCall, objection.summary).with_resume(Resume::Never),
            };
            let error = error.with_source(objection.reason);
            Err(if request.acts() {
                error.having_run()
            } else {
                error
            })
        })
    }

    fn objection(
        &self,
        request: &ModelRequest,
        format: Format,
        said: &AnswerContent,
    ) -> Result<Option<Objection>, ModelError> {
        let mut expected = Expectations::of(format, request.payload());
        // The answer is then only the end of the JSON.
        expected
            .output
            .take_if(|_| Turns::of(request.payload()).is_some_and(|turns| turns.ends_in_prefill()));
        if let Err(objection) = schemas::check(said, &expected) {
            return Ok(Some(objection));
        }
        let reason = contain("check", || {
            self.checks
                .iter()
                .find_map(|check| check(request, said).err())
        })?;
        Ok(reason.map(|reason| Objection {
            reason,
            summary: "the application's check rejected the answer",
        }))
    }
}

/// What the model said, if it is all here and there is any point in checking it.
async fn read(
    mut response: ModelResponse,
    format: Format,
) -> Result<(ModelResponse, Option<AnswerContent>), ModelError> {
    if is_running(&mut response) {
        return Ok((response, None));
    }
    let body = response.body_mut().bytes().await?;
    let said = AnswerContent::read(format, Framing::of(response.headers()), &body);
    Ok((
        response.map_body(|_| body.into()),
        said.filter(is_checkable),
    ))
}

/// The request again, with the objection to its answer. Rejected tool calls are described in text, since as
/// real calls they would need results and signed reasoning.
fn with_objection(
    request: &HttpRequest,
    said: &AnswerContent,
    objection: &Objection,
) -> Option<HttpRequest> {
    let mut turns = Turns::of(request)?;
    let answer = if said.text.trim().is_empty() {
        FILLER
    } else {
        &said.text
    };
    turns
        .list
        .extend([turns.by_model(answer), turns.by_user(&objection.reason)]);
    Some(turns.into_request(request))
}

fn is_running(response: &mut ModelResponse) -> bool {
    response.info().completion().get().is_none()
}

/// A response in the background has said nothing yet.
fn is_checkable(said: &AnswerContent) -> bool {
    !said.is_cut_short && !said.is_refusal && (!said.text.is_empty() || !said.calls.is_empty())
}

impl fmt::Debug for ValidateLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ValidateLayer")
            .field("max_rounds", &self.max_rounds)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for ValidateLayer {
    type Service = Validate<S>;

    fn layer(&self, inner: S) -> Validate<S> {
        Validate {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`ValidateLayer`] makes.
#[derive(Clone, Debug)]
pub struct Validate<S> {
    inner: S,
    layer: ValidateLayer,
}

inner_accessors!(Validate<S>);

impl<S> Service<ModelRequest> for Validate<S>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = BoxedCall<ModelResponse>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest) -> Self::Future {
        let bounds = request.begin();
        bounds.enforce(Box::pin(
            self.layer.clone().send(self.inner.clone(), request),
        ))
    }
}
