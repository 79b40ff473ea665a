use std::borrow::Cow;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tower::BoxError;
use tower::load_shed::error::Overloaded;
use tower::timeout::error::Elapsed;

use super::attempt::{Action, Attempt};
use super::facts::{Facts, Resume, Stage};
use super::kind::{Class, Kind};
use super::target::Target;
use crate::util::time::{FOREVER, rounded};

const MAX_MESSAGE_CHARS: usize = 500;
const MAX_SOURCES: usize = 32;

/// The error of every layer: what went wrong, where, and all that was tried.
///
/// `{}` prints one line and `{:#}` adds a timeline of attempts. Neither shows a key or a prompt. It saves and
/// loads through serde, without its source. What is saved has the provider's response, which can quote the prompt.
///
/// An application's own errors pass through the layers untouched:
///
/// ```
/// use llm_tower::{Kind, ModelError};
///
/// let error = ModelError::application("a turn is already running")
///     .with_code("session_busy")
///     .with_user_message("Please wait for the current answer.");
/// assert_eq!((error.kind(), error.code()), (Kind::Local, "session_busy"));
/// ```
#[derive(Clone)]
pub struct ModelError(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: Kind,
    code: Cow<'static, str>,
    message: String,
    user_message: Option<String>,
    rule: Option<Cow<'static, str>>,
    target: Option<Target>,
    facts: Facts,
    response: Option<http::Response<Bytes>>,
    source: Option<Arc<dyn Error + Send + Sync>>,
    stage: Stage,
    /// `None` leaves it to the kind and the facts.
    resume: Option<Resume>,
    is_postponed: bool,
    ends_call: bool,
    attempts: Vec<Attempt>,
    changed: Vec<String>,
    listing: Listing,
}

/// Where an error stands among a call's attempts, so that only the first layer to see it lists it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Listing {
    NotYet,
    At { call: u64, index: usize },
    Never,
}

/// Making errors.
impl ModelError {
    /// A target's failure of a known kind, for services and hooks that do their own classifying.
    pub fn new(kind: Kind, message: impl AsRef<str>) -> Self {
        let defaults = kind.defaults();
        let code = if kind == Kind::Local {
            "agent_run_failed"
        } else {
            kind.label()
        };
        Self(Box::new(Inner {
            kind,
            code: code.into(),
            message: one_line(message.as_ref()),
            user_message: None,
            rule: None,
            target: None,
            facts: Facts::default(),
            response: None,
            source: None,
            stage: if defaults.may_be_billed {
                Stage::Started
            } else {
                Stage::Rejected
            },
            resume: None,
            is_postponed: false,
            ends_call: defaults.ends_call,
            attempts: Vec::new(),
            changed: Vec::new(),
            listing: Listing::NotYet,
        }))
    }

    /// A layer's refusal to send a request. It costs nothing and never counts against the target.
    ///
    /// It is not retried unless [`with_resume`](Self::with_resume) says when. Fallback treats it as it
    /// treats `kind`, and so moves on for most kinds.
    ///
    /// ```
    /// use llm_tower::call::Resume;
    /// use llm_tower::{Kind, ModelError};
    ///
    /// let error = ModelError::refusal(Kind::Overloaded, "maintenance", "the cluster is being upgraded");
    /// assert!(error.is_refusal() && error.resume() == Resume::Never);
    /// ```
    pub fn refusal(
        kind: Kind,
        code: impl Into<Cow<'static, str>>,
        message: impl AsRef<str>,
    ) -> Self {
        Self::new(kind, message)
            .with_code(code)
            .with_stage(Stage::Refused)
    }

    /// The refusal that skips a target which could only answer a different question. `what` is the part
    /// of the request that it cannot take.
    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::refusal(
            Kind::InvalidRequest,
            "unsupported_request",
            format!("this target cannot take {what}"),
        )
    }

    /// The application's own error. It is never retried, rerouted or counted against a target.
    /// Its code is `agent_run_failed` until [`with_code`](Self::with_code) gives it one.
    pub fn application(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        Self::new(Kind::Local, error.to_string()).with_source(error)
    }

    /// Recovers the `ModelError` from an error that passed through tower's own layers.
    ///
    /// tower's `Elapsed` becomes a timeout, its `Overloaded` a refusal with the code `load_shed`, and
    /// anything else the application's own error.
    pub fn recover(error: impl Into<BoxError>) -> Self {
        let error = match error.into().downcast() {
            Ok(ours) => return *ours,
            Err(other) => other,
        };
        if let Some(known) = Self::find_in(&*error) {
            known
        } else if chain(&*error).any(|cause| cause.is::<Elapsed>()) {
            Self::new(Kind::Timeout, "no answer in time").with_source(error)
        } else {
            Self::application(error)
        }
    }

    /// What a layer, and not the network, has already decided about an error.
    pub(crate) fn find_in(error: &(dyn Error + 'static)) -> Option<Self> {
        chain(error).find_map(|cause| {
            if cause.is::<Overloaded>() {
                return Some(Self::refusal(
                    Kind::Overloaded,
                    "load_shed",
                    "too many calls are under way",
                ));
            }
            cause.downcast_ref::<Self>().cloned()
        })
    }

    /// Sets the stable code.
    #[must_use]
    pub fn with_code(mut self, code: impl Into<Cow<'static, str>>) -> Self {
        self.0.code = code.into();
        self
    }

    /// Adds text that is fit to show to an end user.
    #[must_use]
    pub fn with_user_message(mut self, message: impl Into<String>) -> Self {
        self.0.user_message = Some(message.into());
        self
    }

    /// States how long to wait before trying again.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.facts.retry_after = Some(wait.min(FOREVER));
        self
    }

    /// Says when the target is worth trying again. For a refusal, it also states the wait.
    #[must_use]
    pub fn with_resume(mut self, resume: Resume) -> Self {
        self.set_resume(Some(resume));
        match resume.wait() {
            Some(wait) if self.is_refusal() => self.with_retry_after(wait),
            _ => self,
        }
    }

    /// Says when the target is worth trying again. `None` leaves that to the kind and the stated wait.
    pub fn set_resume(&mut self, resume: Option<Resume>) {
        self.0.resume = resume;
    }

    /// Gives it another kind, since later calls have shown that the verdict was wrong.
    pub fn overturn(&mut self, kind: Kind) {
        if self.0.code == self.0.kind.label() {
            self.0.code = kind.label().into();
        }
        self.0.kind = kind;
        // A provider that says not to retry says so of the kind that it claimed.
        self.0.facts.do_not_retry = false;
    }

    /// Says whether the target is left only because it needs a wait: see [`is_postponed`](Self::is_postponed).
    #[must_use]
    pub fn postponed(mut self, is_postponed: bool) -> Self {
        self.0.is_postponed = is_postponed;
        self
    }

    /// Forbids all further attempts, on any target.
    #[must_use]
    pub fn ending_call(mut self) -> Self {
        self.0.ends_call = true;
        self
    }

    /// Ends the call of a request that acts and may have run.
    pub(crate) fn having_run(mut self) -> Self {
        self.0.facts.may_have_run = true;
        self.ending_call()
    }

    /// Says how far the request got. By default that follows from the kind.
    #[must_use]
    pub fn with_stage(mut self, stage: Stage) -> Self {
        self.0.stage = stage;
        self
    }

    /// Replaces what the failure states about itself.
    #[must_use]
    pub fn with_facts(mut self, facts: Facts) -> Self {
        self.0.facts = facts;
        self
    }

    /// Names the rule that classified the failure.
    #[must_use]
    pub fn with_rule(mut self, rule: impl Into<Cow<'static, str>>) -> Self {
        self.0.rule = Some(rule.into());
        self
    }

    /// Says who failed. By default it is the target of the attempt.
    #[must_use]
    pub fn with_target(mut self, target: Target) -> Self {
        self.0.target = Some(target);
        self
    }

    /// Keeps the provider's response, which must hold no key.
    #[must_use]
    pub fn with_response(mut self, response: http::Response<Bytes>) -> Self {
        self.0.response = Some(response);
        self
    }

    /// Keeps the error behind this one.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// Explains a refusal by the failure behind it, which other callers may have met. So only its
    /// kind and its message are kept.
    #[must_use]
    pub fn because(mut self, cause: Option<&Self>) -> Self {
        let Some(cause) = cause else {
            return self;
        };
        self.0.message = one_line(&format!(
            "{}, after {}: {}",
            self.message(),
            cause.kind(),
            cause.message()
        ));
        self.with_source(cause.summary())
    }

    /// Reports this earlier failure instead of a later one that explains less. What is done next is
    /// still noted on the later attempt.
    #[must_use]
    pub fn in_place_of(mut self, later: Self) -> Self {
        self.0.listing = later.0.listing;
        self.0.attempts = later.0.attempts;
        self
    }

    /// Keeps the error off the list of attempts, since no target was tried or passed over.
    #[must_use]
    pub fn without_attempt(mut self) -> Self {
        self.0.listing = Listing::Never;
        self
    }

    /// What other callers of the same target may be told of this failure: no body and no history.
    pub(crate) fn summary(&self) -> Self {
        let mut summary = Self::new(self.kind(), self.message());
        summary.0.target.clone_from(&self.0.target);
        summary.0.rule.clone_from(&self.0.rule);
        summary
    }

    pub(crate) fn listing(&self) -> Listing {
        self.0.listing
    }

    pub(crate) fn set_listing(&mut self, listing: Listing) {
        self.0.listing = listing;
    }

    /// Takes a message that has been redacted. The source is dropped, since it may say the same.
    pub(crate) fn redact(&mut self, message: String) {
        self.0.message = message;
        self.0.source = None;
    }

    pub(crate) fn set_changed(&mut self, fields: Vec<String>) {
        self.0.changed = fields;
    }

    pub(crate) fn set_attempts(&mut self, attempts: Vec<Attempt>) {
        self.0.attempts = attempts;
    }
}

/// Reading errors.
impl ModelError {
    /// What the failure really is. A refusal has the kind of the cause behind it.
    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// The kind's label, or a more exact code for a refusal or an application's error.
    pub fn code(&self) -> &str {
        &self.0.code
    }

    /// The dashboard group.
    pub fn class(&self) -> Class {
        match (
            self.kind().class(),
            self.status().map(|status| status.as_u16()),
        ) {
            (Class::Retryable, Some(408 | 409 | 504)) => Class::UpstreamUnhealthy,
            (class, _) => class,
        }
    }

    /// Whether the same request to the same target may succeed shortly.
    pub fn is_retryable(&self) -> bool {
        self.kind().is_retryable() && !self.forbids_retry()
    }

    /// Whether the provider or a layer has said that trying this target again will not help.
    pub fn forbids_retry(&self) -> bool {
        self.0.facts.do_not_retry || self.may_have_run() || self.0.resume == Some(Resume::Never)
    }

    /// Whether the request [acts](crate::ModelRequest::acting) and may have run. Find out whether it did before
    /// you send it again.
    pub fn may_have_run(&self) -> bool {
        self.0.facts.may_have_run
    }

    pub(crate) fn shows_nothing_ran(&self) -> bool {
        match self.stage() {
            Stage::Refused | Stage::Undelivered => true,
            Stage::Rejected => self.kind().turns_away(self.status().map(|it| it.as_u16())),
            Stage::StaleConnection | Stage::Started | Stage::Filtered => false,
        }
    }

    /// Whether a proxy could not reach the server behind it, as while that one starts.
    pub(crate) fn is_bad_gateway(&self) -> bool {
        self.kind() == Kind::ServerError && self.status() == Some(StatusCode::BAD_GATEWAY)
    }

    /// Whether a layer ended the attempt, rather than the provider.
    pub fn is_refusal(&self) -> bool {
        self.0.stage == Stage::Refused
    }

    /// How far the request got.
    pub fn stage(&self) -> Stage {
        self.0.stage
    }

    /// When this target is worth trying again.
    pub fn resume(&self) -> Resume {
        match self.0.resume {
            Some(Resume::InQueue(wait)) => {
                Resume::InQueue(wait.max(self.retry_after().unwrap_or_default()))
            }
            Some(resume) => resume,
            None if self.is_refusal() || !self.is_retryable() => Resume::Never,
            None => Resume::After(self.retry_after().unwrap_or_default()),
        }
    }

    /// What a layer has said of that, if any has.
    pub(super) fn stated_resume(&self) -> Option<Resume> {
        self.0.resume
    }

    /// The least wait before this target is worth calling again.
    pub(crate) fn least_wait(&self) -> Duration {
        self.resume()
            .wait()
            .max(self.retry_after())
            .unwrap_or_default()
            .min(FOREVER)
    }

    /// Whether the target was left only because it needs a longer wait than the attempt was allowed.
    /// Fallback comes back to such a target if no other answers.
    pub fn is_postponed(&self) -> bool {
        self.0.is_postponed
    }

    /// When to come back to the target, if it was postponed.
    pub(crate) fn postponed_until(&self) -> Option<Resume> {
        self.is_postponed().then(|| match self.resume() {
            // The application may have a kind retried that is not by default.
            Resume::Never => Resume::After(self.least_wait()),
            resume => resume,
        })
    }

    /// Whether no layer may try anything more, on any target.
    pub fn ends_call(&self) -> bool {
        self.0.ends_call
    }

    /// The provider's message or ours, redacted and on one line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Text for an end user, if the application gave any.
    pub fn user_message(&self) -> Option<&str> {
        self.0.user_message.as_deref()
    }

    /// The name of the rule that classified the failure.
    pub fn rule(&self) -> Option<&str> {
        self.0.rule.as_deref()
    }

    /// Who failed.
    pub fn target(&self) -> Option<&Target> {
        self.0.target.as_ref()
    }

    /// The wait that the provider stated, or that a refusing layer expects.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.facts.retry_after
    }

    /// Token counts, request id and the rest of what the failure states.
    pub fn facts(&self) -> &Facts {
        &self.0.facts
    }

    /// The provider's status, if it answered. It can be 200.
    pub fn status(&self) -> Option<StatusCode> {
        self.response().map(http::Response::status)
    }

    /// The provider's own response, with credentials redacted. For a stream, the failing event.
    pub fn response(&self) -> Option<&http::Response<Bytes>> {
        self.0.response.as_ref()
    }

    /// The fields that were [changed](crate::ModelResponse::changed) in the request that failed.
    pub fn changed(&self) -> &[String] {
        &self.0.changed
    }

    /// Every attempt of the call, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.0.attempts
    }

    /// This failure as an entry in a call's list of attempts.
    pub(crate) fn to_attempt(&self, target: &Target, at: Duration) -> Attempt {
        Attempt {
            target: target.clone(),
            kind: self.kind(),
            code: self.code().to_owned(),
            status: self.status().map(|status| status.as_u16()),
            message: self.message().to_owned(),
            at,
            sent: !self.is_refusal(),
            action: Action::Stopped,
            postponed: None,
        }
    }

    /// Why the first target that was skipped, other than this error's own, could not take the request.
    pub(crate) fn skip_note(&self) -> Option<String> {
        let is_other = |attempt: &&Attempt| Some(&attempt.target) != self.target();
        let skipped = self
            .attempts()
            .iter()
            .filter(is_other)
            .find(|attempt| attempt.was_skipped())?;
        Some(format!("skipped {}: {}", skipped.target, skipped.message))
    }
}

/// An error and its sources, bounded in case they form a loop.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    let source = |&error: &&'a (dyn Error + 'static)| match error.downcast_ref::<std::io::Error>() {
        // `io::Error::source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    };
    std::iter::successors(Some(error), source).take(MAX_SOURCES)
}

fn one_line(text: &str) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    let spaced = words.flat_map(|word| std::iter::once(' ').chain(word.chars()));
    spaced.skip(1).take(MAX_MESSAGE_CHARS).collect()
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(target) = self.target() {
            write!(f, "{target}: ")?;
        }
        f.write_str(self.code())?;
        if let Some(status) = self.status() {
            write!(f, " (HTTP {})", status.as_u16())?;
        }
        if !self.message().is_empty() {
            write!(f, ": {}", self.message())?;
        }
        if let Some(wait) = self.retry_after() {
            write!(f, " [retry after {}]", rounded(wait))?;
        }
        if self.may_have_run() {
            f.write_str(" [it may have run, so it was not sent again]")?;
        }
        if f.alternate() {
            return self
                .attempts()
                .iter()
                .try_for_each(|attempt| write!(f, "\n  {attempt}"));
        }
        if let Some(note) = self.skip_note() {
            write!(f, " [{note}]")?;
        }
        if self.attempts().len() > 1 {
            write!(f, " [{} attempts]", self.attempts().len())?;
        }
        Ok(())
    }
}

impl fmt::Debug for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The response and the source are left out: either can echo the prompt.
        f.debug_struct("ModelError")
            .field("kind", &self.kind())
            .field("code", &self.code())
            .field("target", &self.target())
            .field("status", &self.status())
            .field("message", &self.message())
            .field("rule", &self.rule())
            .field("facts", self.facts())
            .field("attempts", &self.attempts())
            .finish_non_exhaustive()
    }
}

impl Error for ModelError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
