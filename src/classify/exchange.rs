//! One attempt as Classify sees it, from sending to its ending.

use std::fmt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Span;

use super::asked::{Asked, ask_for_plain_body};
use super::failure::timed_out;
use super::finish_history::FinishHistory;
use super::settings::Settings;
use super::usage_requests::{Support, UsageRequest};
use crate::call::ending::{Ending, NeedsUsage};
use crate::call::hook::contain;
use crate::call::request::ModelRequest;
use crate::call::response::{Classified, ModelResponse};
use crate::call::sending::Sending;
use crate::call::state::Call;
use crate::dialect::answer::summary::{Summary, Unreadable};
use crate::dialect::endpoint::Endpoint;
use crate::dialect::mismatch::Mismatch;
use crate::dialect::reader::FormatReader;
use crate::dialect::redact::Secrets;
use crate::dialect::stored::Makers;
use crate::dialect::{telemetry, usage_request};
use crate::provider::credentials::Token;
use crate::provider::tokens::{Tokens, unavailable};
use crate::types::error::ModelError;
use crate::types::facts::{Resume, Stage};
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;
use crate::types::time::{FOREVER, later};
use crate::types::usage::Usage;

/// One request that Classify has sent, for an [`Adapter`](super::Adapter) to end.
pub struct Exchange {
    pub(super) sending: Sending,
    pub(super) settings: Arc<Settings>,
    pub(super) asked: Asked,
    /// `None` unless the payload is HTTP.
    http: Option<Box<HttpDetails>>,
}

struct HttpDetails {
    secrets: Secrets,
    /// Who is told of the stored state that the answer names.
    makers: Option<Arc<Makers>>,
    format: Option<Arc<dyn FormatReader>>,
}

impl Exchange {
    #[inline]
    pub(super) fn begin<P: 'static>(
        request: &mut ModelRequest<P>,
        settings: Arc<Settings>,
    ) -> Result<Self, ModelError> {
        let format =
            check_format(request, &settings).map_err(|error| request.attempt().fail(error))?;
        let sending = request.send()?;
        let mut exchange = Self {
            sending,
            settings,
            asked: Asked::default(),
            http: None,
        };
        let needs_usage = request.extensions().get::<NeedsUsage>().is_some();
        if let Some(http) = request.http_mut() {
            ask_for_plain_body(http);
            exchange.asked = Asked::of(http);
            if format.is_some() {
                exchange.asked.endpoint = Endpoint::Custom;
            }
            if needs_usage && exchange.asked.stream && exchange.asked.endpoint == Endpoint::Chat {
                exchange.asked.usage = exchange.ask_for_usage(http);
            }
            if let Err(error) = sign(http) {
                return Err(exchange.fail(error));
            }
            let secrets = Secrets::of(http);
            let makers = http.extensions_mut().remove();
            exchange.http = Some(Box::new(HttpDetails {
                secrets,
                makers,
                format,
            }));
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

    #[inline]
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
        self.http
            .as_ref()
            .map_or_else(|| &*NONE, |http| &http.secrets)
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
        if let Some(makers) = self.http.as_ref().and_then(|http| http.makers.as_ref()) {
            makers.remember(self.asked.endpoint, answer, self.target());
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
        self.sending.fail(error, ending)
    }

    pub(super) fn succeed(&self, usage: Option<Usage>) {
        self.sending.succeed(usage);
    }

    /// Ends the attempt with a complete answer.
    #[inline]
    pub(super) fn deliver<R>(self, answer: R, usage: Option<Usage>) -> ModelResponse<R> {
        self.first_token();
        self.succeed(usage);
        let mut response = ModelResponse::new(self.target().clone(), answer, usage);
        response.info().set_attempts(self.call().attempts());
        response
    }
}

/// A signature covers the body and the time, so it comes last.
fn sign(http: &mut HttpRequest) -> Result<(), ModelError> {
    if http.extensions().get::<Tokens>().is_some() {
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
    match http.extensions().get::<Mismatch>() {
        Some(mismatch) => Err(mismatch.error()),
        None => settings.format_for(request.target(), http.uri().path()),
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exchange").field(&self.sending).finish()
    }
}
