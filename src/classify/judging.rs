//! Turns what came back into a verdict, and a verdict into an error that holds no secret.

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue, StatusCode};
use tower::BoxError;

use super::exchange::Exchange;
use super::failure::Failure;
use super::reply::Reply;
use super::transport;
use super::verdict::Verdict;
use crate::dialect::answer::summary::Shape;
use crate::dialect::judge;
use crate::dialect::redact::without_tokens;
use crate::types::error::{ModelError, chain};
use crate::types::facts::{Facts, Resume, Stage};
use crate::types::kind::Kind;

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
            if matches!(decided.resume(), Resume::InQueue(_)) && !decided.is_refusal() {
                // That queue belongs to a stack further down, where this call has no place.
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
