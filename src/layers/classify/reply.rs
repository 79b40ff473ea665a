use std::any::Any;
use std::cell::OnceCell;
use std::error::Error;
use std::fmt;
use std::sync::LazyLock;

use http::{HeaderMap, StatusCode};

use crate::dialect::errors::fields::ErrorFields;
use crate::dialect::errors::{facts, wait};
use crate::types::error::chain;
use crate::types::facts::Facts;
use crate::types::kind::Kind;
use crate::types::target::Target;

/// What came back from one attempt: a response, one event of a stream, a typed answer or an error.
pub struct Reply<'a> {
    pub(super) target: &'a Target,
    pub(super) status: Option<StatusCode>,
    pub(super) headers: &'a HeaderMap,
    pub(super) body: &'a [u8],
    pub(super) is_event: bool,
    /// A successful status whose body holds an error.
    pub(super) holds_error: bool,
    pub(super) error: Option<&'a (dyn Error + 'static)>,
    pub(super) answer: Option<&'a dyn Any>,
    envelope: OnceCell<ErrorFields>,
}

impl<'a> Reply<'a> {
    pub(super) fn new(target: &'a Target) -> Self {
        static NONE: LazyLock<HeaderMap> = LazyLock::new(HeaderMap::new);
        Self {
            target,
            status: None,
            headers: &NONE,
            body: &[],
            is_event: false,
            holds_error: false,
            error: None,
            answer: None,
            envelope: OnceCell::new(),
        }
    }

    /// An HTTP response: for testing a classifier, or for asking
    /// [`Verdict::builtin`](crate::Verdict::builtin) about one that a typed client's error carries.
    pub fn http(
        target: &'a Target,
        status: StatusCode,
        headers: &'a HeaderMap,
        body: &'a [u8],
    ) -> Self {
        Self {
            status: Some(status),
            headers,
            body,
            ..Self::new(target)
        }
    }

    /// Who replied.
    pub fn target(&self) -> &'a Target {
        self.target
    }

    /// The status, if this is HTTP.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// The headers. Empty unless this is HTTP.
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// The body up to the cap, or one event's data.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// Whether this is one event of a stream.
    pub fn is_event(&self) -> bool {
        self.is_event
    }

    /// Whether the status, the body or the transport reports an error.
    pub fn is_error(&self) -> bool {
        self.holds_error
            || self.error.is_some()
            || self.status.is_some_and(|status| !status.is_success())
    }

    /// The error's own message, from any provider's envelope. Never a model's answer.
    pub fn message(&self) -> &str {
        &self.envelope().message
    }

    /// Whether the error has this code, type or reason. Case and separators do not matter.
    pub fn has_code(&self, code: &str) -> bool {
        self.envelope().has_code(code)
    }

    /// The service's error, or any of its sources, as a `T`.
    pub fn error<T: Error + 'static>(&self) -> Option<&'a T> {
        chain(self.error?).find_map(|cause| cause.downcast_ref())
    }

    /// A typed client's response, or an item of its stream, as a `T`.
    pub fn answer<T: 'static>(&self) -> Option<&'a T> {
        self.answer?.downcast_ref()
    }

    pub(super) fn envelope(&self) -> &ErrorFields {
        self.envelope.get_or_init(|| match self.error {
            Some(error) => ErrorFields::read(self.headers, describe(error).as_bytes()),
            None if self.is_error() => ErrorFields::read(self.headers, self.body),
            None => ErrorFields::default(),
        })
    }

    /// What the reply states, if it is an error.
    pub(super) fn facts(&self) -> Facts {
        if self.is_error() {
            facts::read(self.headers, self.envelope())
        } else {
            Facts::default()
        }
    }

    /// Drops the waits that were read from the headers of a 200. Providers put `retry-after` on successes
    /// too, and a stream's headers were written before it failed.
    pub(super) fn discount_success_headers(&self, kind: Kind, facts: &mut Facts) {
        let is_success = self.status.is_some_and(|status| status.is_success());
        let is_whole_throttle = kind == Kind::RateLimited && !self.is_event;
        if is_success && !is_whole_throttle {
            facts.retry_after = wait::in_body(self.headers, self.envelope());
            facts.do_not_retry = self.envelope().field(&["retryable"]) == Some("false");
        }
    }
}

/// An error's message and its sources', without repeats.
fn describe(error: &(dyn Error + 'static)) -> String {
    chain(error)
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |text, cause| {
            match text.contains(&cause) {
                true => text,
                false => format!("{text}: {cause}"),
            }
        })
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("target", self.target)
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}
