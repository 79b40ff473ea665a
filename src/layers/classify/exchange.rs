//! One attempt as Classify sees it, from sending to its ending, and the errors that it makes of what came back.

use std::fmt;
use std::sync::{Arc, LazyLock};

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;
use tracing::Span;

use super::asked::{Asked, ask_for_plain_body};
use super::failure::{Failure, timed_out};
use super::finish_history::FinishHistory;
use super::reply::Reply;
use super::settings::Settings;
use super::timeouts::Delivery;
use super::transport;
use super::usage_requests::{Support, UsageRequest};
use super::verdict::Verdict;
use crate::call::ending::Ending;
use crate::call::extensions::NeedsUsage;
use crate::call::extensions::{ResponseId, Resumable};
use crate::call::owners::Owners;
use crate::call::request::ModelRequest;
use crate::call::response::{Classified, ModelResponse};
use crate::call::sending::Sending;
use crate::call::state::Call;
use crate::dialect::answer::reader::FormatReader;
use crate::dialect::answer::summary::{Shape, Summary, Unreadable};
use crate::dialect::errors::judge;
use crate::dialect::errors::redact::{Secrets, without_tokens};
use crate::dialect::fixes::vendor::Vendor;
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::request::stored::{ids_in, response_id_in};
use crate::dialect::request::untranslated::Untranslated;
use crate::dialect::request::{telemetry, usage_request};
use crate::provider::credentials::Token;
use crate::provider::tokens::{TokenCache, unavailable};
use crate::types::changes::Changes;
use crate::types::error::{ModelError, chain};
use crate::types::facts::{Facts, Resume, Stage};
use crate::types::hook::contain;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;
use crate::types::usage::Usage;
use crate::util::time::{FOREVER, later};

/// One request that Classify has sent, for an [`Adapter`](super::Adapter) to end.
pub struct Exchange {
    pub(super) sending: Sending,
    pub(super) settings: Arc<Settings>,
    pub(super) asked: Asked,
    /// `None` unless the payload is HTTP.
    http: Option<Box<HttpDetails>>,
    /// `None` for a payload of which nothing is known.
    secrets: Option<Box<Secrets>>,
}

struct HttpDetails {
    /// Who is told of the stored state that the answer names.
    owners: Option<Owners>,
    response_id: Option<ResponseId>,
    changes: Changes,
    format: Option<Arc<dyn FormatReader>>,
}

impl Exchange {
    pub(super) fn begin<P: 'static>(
        request: &mut ModelRequest<P>,
        settings: Arc<Settings>,
    ) -> Result<Self, ModelError> {
        let format =
            check_format(request, &settings).map_err(|error| request.attempt().fail(error))?;
        let resumable = request.extensions().get::<Resumable>().cloned();
        let acts = resumable.is_some() && request.acts();
        let sending = request.send()?;
        let mut exchange = Self {
            sending,
            settings,
            asked: Asked::default(),
            http: None,
            secrets: None,
        };
        let mut needs_usage = request.extensions().get::<NeedsUsage>().is_some();
        let response_id = request.extensions().get::<ResponseId>().cloned();
        if let Some(http) = request.http_mut() {
            ask_for_plain_body(http);
            if let Some(vendor) = http
                .extensions()
                .get::<Vendor>()
                .filter(|vendor| vendor.may_have_prices())
            {
                // The response is to know its cost.
                exchange.sending.note_preset(vendor.name());
                needs_usage = true;
            }
            exchange.asked = Asked::of(http);
            if format.is_some() {
                exchange.asked.endpoint = Endpoint::Custom;
            }
            if let Some(resumable) = resumable {
                exchange.asked.is_resumable = !acts && exchange.asked.format_of_calls().is_some();
                exchange.asked.must_not_resume = acts;
                // The stream may have broken just after its last word.
                exchange.asked.allows_empty |= !resumable.said.trim().is_empty();
            }
            if needs_usage && exchange.asked.stream && exchange.asked.endpoint == Endpoint::CHAT {
                exchange.asked.usage = exchange.ask_for_usage(http);
            }
            if let Err(error) = sign(http) {
                return Err(exchange.fail(error));
            }
            exchange.secrets = Some(Box::new(Secrets::of(http)));
            let owners = http.extensions_mut().remove::<Owners>();
            let changes = http
                .extensions_mut()
                .remove::<Changes>()
                .unwrap_or_default();
            exchange.http = Some(Box::new(HttpDetails {
                owners,
                response_id,
                changes,
                format,
            }));
        } else {
            let text = request.view().text(request.payload());
            exchange.secrets = (!text.is_empty()).then(|| Box::new(Secrets::of_prompt(text)));
        }
        if exchange.call().is_observed() {
            let description =
                telemetry::describe(exchange.target(), request.http(), exchange.asked.stream);
            exchange.sending.describe(description);
        }
        Ok(exchange)
    }

    fn ask_for_usage(&self, http: &mut HttpRequest) -> UsageRequest {
        if !self.usage_support().lock().is_worth_asking(Instant::now()) {
            UsageRequest::Withheld
        } else if usage_request::add(http) {
            UsageRequest::Added
        } else {
            UsageRequest::NotNeeded
        }
    }

    fn usage_support(&self) -> Arc<Mutex<Support>> {
        self.settings
            .usage_support
            .get_or(self.target().listed(), Arc::default)
    }

    pub(super) fn call(&self) -> &Call {
        self.sending.call()
    }

    pub(super) fn target(&self) -> &Target {
        self.sending.target()
    }

    pub(super) fn in_span<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.sending.span().map(Span::enter);
        work()
    }

    /// When the first token is due, or the whole answer if it is not a stream. That can move later.
    pub(super) fn due(&self, stream: bool) -> Instant {
        let sent_at = self.sending.sent_at();
        match self.settings.timeouts.for_answer(stream) {
            Some(limit) => later(sent_at, limit),
            None => self
                .call()
                .default_timeout_at(sent_at)
                .unwrap_or(sent_at + FOREVER),
        }
    }

    pub(super) fn overdue(&self, stream: bool) -> ModelError {
        let limit = self.due(stream) - self.sending.sent_at();
        if stream {
            timed_out("timeout.first_token", "no first token within", limit)
        } else {
            timed_out("timeout.response", "no answer within", limit)
        }
    }

    pub(super) fn secrets(&self) -> &Secrets {
        static NONE: LazyLock<Secrets> = LazyLock::new(Secrets::default);
        self.secrets.as_deref().unwrap_or_else(|| &NONE)
    }

    /// The fields that the layers above changed in the request.
    pub(super) fn changed(&self) -> Vec<String> {
        self.http
            .as_ref()
            .map(|http| http.changes.0.clone())
            .unwrap_or_default()
    }

    /// What a body or an event says, by the application's reader if there is one.
    pub(super) fn summarise(&self, data: &[u8], event_name: &str) -> Result<Summary, Unreadable> {
        match self.http.as_ref().and_then(|http| http.format.as_ref()) {
            Some(format) => Ok(format.read(data, event_name).into()),
            None => Summary::read(data, event_name),
        }
    }

    /// How this target's streams have ended, under whichever key.
    pub(super) fn finish_history(&self) -> Arc<Mutex<FinishHistory>> {
        self.settings
            .finish_histories
            .get_or(self.target().listed(), Arc::default)
    }

    /// Notes the model and the stored state that a good answer or event names.
    pub(super) fn note_names(&self, answer: &[u8]) {
        if let Some(description) = self.sending.description()
            && description.response.get().is_none()
            && let Some(responder) = telemetry::responder(answer)
        {
            _ = description.response.set(responder);
        }
        if let Some(ResponseId(wanted)) = self
            .http
            .as_ref()
            .and_then(|http| http.response_id.as_ref())
            && wanted.get().is_none()
            && let Some(id) = response_id_in(answer)
        {
            _ = wanted.set(id.to_owned());
        }
        if let Some(owners) = self.http.as_ref().and_then(|http| http.owners.as_ref()) {
            for id in ids_in(self.asked.endpoint, answer) {
                owners.insert(id.as_bytes(), self.target());
            }
        }
    }

    pub(super) fn first_token(&self) {
        if self.asked.usage != UsageRequest::NotNeeded {
            self.usage_support().lock().accepted(
                self.asked.usage,
                self.call().id(),
                Instant::now(),
            );
        }
        self.sending.first_token();
    }

    /// Ends the attempt with a failure that came in the place of an answer.
    pub(super) fn fail(&self, error: ModelError) -> ModelError {
        let ending = Ending::of_failure(&error, 0);
        self.fail_as(error, ending)
    }

    /// Ends the attempt with a whole answer that is no good, and is billed if it reports usage.
    pub(super) fn fail_after_answer(&self, error: ModelError, usage: Option<Usage>) -> ModelError {
        match usage {
            Some(_) => self.fail_as(
                error,
                Ending::Finished {
                    usage,
                    output_seen: 0,
                },
            ),
            None => self.fail(error),
        }
    }

    pub(super) fn fail_as(&self, mut error: ModelError, ending: Ending) -> ModelError {
        let usage_request = self.asked.usage;
        if usage_request != UsageRequest::NotNeeded
            && self.usage_support().lock().rejected(
                usage_request,
                self.call().id(),
                &error,
                Instant::now(),
            )
        {
            error.set_resume(Some(Resume::Mended));
        }
        error.set_changed(self.changed());
        self.sending.fail(error, ending)
    }

    pub(super) fn succeed(&self, usage: Option<Usage>) {
        self.sending.succeed(usage);
    }

    /// Ends the attempt with a complete answer.
    pub(super) fn deliver<R>(self, answer: R, usage: Option<Usage>) -> ModelResponse<R> {
        self.first_token();
        self.succeed(usage);
        let mut response = ModelResponse::new(self.target().clone(), answer, usage);
        response.info().set_attempts(self.call().attempts());
        response.info().set_changed(self.changed());
        response
    }
}

/// A signature covers the body and the time, so it comes last.
fn sign(http: &mut HttpRequest) -> Result<(), ModelError> {
    if http.extensions().get::<TokenCache>().is_some() {
        let message = "the provider has `Credentials`, so add `AuthorizeLayer` directly above `ClassifyLayer`";
        return Err(ModelError::refusal(Kind::Local, "misplaced_layer", message));
    }
    let Some(token) = http.extensions_mut().remove::<Token>() else {
        return Ok(());
    };
    let signed =
        contain("token", || token.sign(http)).map_err(|panic| panic.with_stage(Stage::Refused))?;
    signed.map_err(|error| unavailable(&Secrets::of(http).message(&error.to_string())))
}

/// Refuses a request that is not in its provider's format, and finds the application's reader for it.
fn check_format<P: 'static>(
    request: &ModelRequest<P>,
    settings: &Settings,
) -> Result<Option<Arc<dyn FormatReader>>, ModelError> {
    let Some(http) = request.http() else {
        return Ok(None);
    };
    let lacks_resume = || {
        request.extensions().get::<Resumable>().is_none()
            && !request.is_probe()
            && request.is_stream()
    };
    if settings.delivery == Delivery::Resumable && lacks_resume() {
        let message = "the delivery is resumable, so add `ResumeLayer` above Fallback and Retry";
        return Err(ModelError::refusal(Kind::Local, "misplaced_layer", message));
    }
    match http.extensions().get::<Untranslated>() {
        Some(_) => Err(ModelError::unsupported(
            "another format than its own; add `TranslateLayer` (feature `translate`) below Fallback",
        )),
        None => settings.format_for(request.target(), http.uri().path()),
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exchange").field(&self.sending).finish()
    }
}

impl Exchange {
    /// The first answer of the user's classifiers.
    pub(super) fn consult(&self, reply: &Reply<'_>) -> Option<Verdict> {
        let mut verdict = self
            .settings
            .classifiers
            .iter()
            .find_map(|classifier| classifier.classify(reply))?;
        let own = verdict.facts;
        let mut read = reply.facts();
        if let Some(kind) = verdict.kind {
            reply.discount_success_headers(kind, &mut read);
        }
        verdict.facts = Facts {
            retry_after: own.retry_after.or(read.retry_after),
            token_limit: own.token_limit.or(read.token_limit),
            tokens_requested: own.tokens_requested.or(read.tokens_requested),
            request_id: own.request_id.or(read.request_id),
            do_not_retry: own.do_not_retry,
            may_have_run: false,
        };
        Some(verdict)
    }

    /// Whether a body or an event that does not call itself an error is one: it is no answer and echoes
    /// our key, or it is a bare message whose words a rule knows.
    pub(super) fn is_stray_error(&self, shape: Shape, body: &[u8]) -> bool {
        match shape {
            Shape::Answer | Shape::Embeddings | Shape::KeepAlive => false,
            Shape::ForeignAnswer | Shape::Unknown => self.secrets().shows_own_key(body),
            Shape::Notice => {
                self.secrets().shows_key(body) || judge::recognises(200, &HeaderMap::new(), body)
            }
        }
    }

    /// Asks the user's classifiers, then takes the failure that the adapter saw, then asks the built-in rules.
    pub(super) fn judge(
        &self,
        reply: &Reply<'_>,
        failure: Option<Failure>,
    ) -> Result<(), ModelError> {
        let by_user = self.consult(reply).map(Failure::from);
        let found = by_user
            .or(failure)
            .or_else(|| Verdict::builtin(reply).map(Failure::from));
        match found {
            Some(failure) if failure.verdict.kind.is_some() => Err(self.error(reply, failure)),
            _ => Ok(()),
        }
    }

    fn error(&self, reply: &Reply<'_>, failure: Failure) -> ModelError {
        let Failure {
            verdict,
            message,
            stage,
        } = failure;
        let secrets = self.secrets();
        let message = match message {
            Some(own) => {
                String::from_utf8_lossy(&secrets.without_keys(own.as_bytes())).into_owned()
            }
            None if reply.is_error() => secrets.message(reply.message()),
            None => format!("the rule `{}` rejected the answer", verdict.rule),
        };
        let stage = stage.unwrap_or_else(|| match reply.error {
            Some(source) => transport::stage(source, reply.envelope()),
            None if reply.is_error() => Stage::Rejected,
            None => Stage::Started,
        });
        let mut facts = verdict.facts;
        facts
            .request_id
            .take_if(|id| secrets.shows_key(id.as_bytes()));

        let kind = verdict.kind.unwrap_or(Kind::Unknown);
        let refuses_credentials =
            kind == Kind::Authentication || reply.status() == Some(StatusCode::UNAUTHORIZED);
        let guarded = |text: Vec<u8>| match refuses_credentials {
            true => without_tokens(&text, self.target().model()),
            false => text,
        };
        let error = ModelError::new(kind, String::from_utf8_lossy(&guarded(message.into())))
            .with_rule(verdict.rule)
            .with_facts(facts)
            .with_stage(stage);
        let Some(status) = reply.status() else {
            return error;
        };
        let mut response = http::Response::new(guarded(secrets.without_keys(reply.body())).into());
        *response.status_mut() = status;
        *response.headers_mut() = secrets.headers(reply.headers());
        if let Some(challenge) = response.headers_mut().get_mut(WWW_AUTHENTICATE) {
            *challenge = HeaderValue::try_from(guarded(challenge.as_bytes().into()))
                .expect("it is valid with less in it");
        }
        error.with_response(response)
    }

    /// Classifies an error that the service gave in the place of a response.
    pub(super) fn no_response(&self, source: BoxError) -> ModelError {
        let is_decided = ModelError::find_in(&*source).is_some();
        if let Some(refusal) = transport::lack_of_descriptors(&*source).filter(|_| !is_decided) {
            return refusal;
        }
        let error = self.transport_error(source);
        if is_decided {
            return error;
        }
        let after = self.sending.sent_at().elapsed();
        self.settings
            .stale_connections
            .judge(error, after, self.target())
    }

    /// Classifies an error of the service, or of a body.
    pub(super) fn transport_error(&self, source: BoxError) -> ModelError {
        if let Some(mut decided) = ModelError::find_in(&*source) {
            // A typed client's own error may pass on its provider's words.
            if self.http.is_none() && self.secrets().shows_any(decided.message()) {
                decided.redact(self.secrets().message(decided.message()));
            }
            if matches!(decided.resume(), Resume::InQueue(_)) && !decided.is_refusal() {
                // The wait was for a queue in a stack further down, in which this call has no place.
                decided.set_resume(None);
            }
            return decided;
        }
        let mut reply = Reply::new(self.target());
        reply.error = Some(&*source);
        let verdict = self
            .consult(&reply)
            .filter(|verdict| verdict.kind.is_some())
            .or_else(|| Verdict::builtin(&reply))
            .unwrap_or(Verdict::new(Kind::Unknown, "transport.unknown"));
        let error = self.error(&reply, verdict.into());
        let printed: String = chain(&*source)
            .map(|cause| format!("{cause} {cause:?} "))
            .collect();
        // The message already holds the whole chain, redacted.
        if self.secrets().shows_any(&printed) {
            error
        } else {
            error.with_source(source)
        }
    }

    /// Classifies an error in the middle of a body, by when the request has been delivered.
    pub(super) fn broken_body(&self, source: BoxError) -> ModelError {
        self.transport_error(source).with_stage(Stage::Started)
    }
}
