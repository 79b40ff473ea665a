//! Failures that show in a reply's shape or timing, and not in its words.

use std::time::Duration;

use super::verdict::Verdict;
use crate::dialect::answer::summary::Fault;
use crate::dialect::json::structure::MAX_DEPTH;
use crate::types::error::ModelError;
use crate::types::facts::Stage;
use crate::types::kind::Kind;
use crate::util::time::rounded;

/// A verdict, with what else is known of the failure.
pub(super) struct Failure {
    pub verdict: Verdict,
    /// `None` keeps the provider's own message.
    pub message: Option<String>,
    /// `None` leaves it to the reply.
    pub stage: Option<Stage>,
}

impl Failure {
    pub(super) fn new(kind: Kind, rule: &'static str, message: impl Into<String>) -> Self {
        Self {
            message: Some(message.into()),
            ..Verdict::new(kind, rule).into()
        }
    }

    pub(super) fn of_finish(fault: &Fault) -> Option<Self> {
        let Fault::Finish((rule, kind), reason) = fault else {
            return None;
        };
        Some(Self::new(
            *kind,
            rule,
            format!("the answer ended with the reason `{reason}`"),
        ))
    }

    /// Says that the finish reason came in a whole answer, which a server can relay as it is.
    pub(super) fn of_whole_answer(self) -> Self {
        let is_filtered = self.verdict.kind == Some(Kind::ContentFiltered);
        Self {
            stage: is_filtered.then_some(Stage::Filtered),
            ..self
        }
    }

    pub(super) fn garbled_call() -> Self {
        Self::new(
            Kind::ToolCall,
            "answer.arguments",
            "the model wrote a tool call whose arguments are not JSON",
        )
    }

    pub(super) fn too_deep() -> Self {
        Self::new(
            Kind::ServerError,
            "body.too_deep",
            format!("the response nests deeper than {MAX_DEPTH} levels"),
        )
    }
}

impl From<Verdict> for Failure {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            message: None,
            stage: None,
        }
    }
}

/// A failure that Classify itself saw, after the request was delivered.
pub(super) fn own_error(kind: Kind, rule: &'static str, message: impl AsRef<str>) -> ModelError {
    ModelError::new(kind, message)
        .with_rule(rule)
        .with_stage(Stage::Started)
}

pub(super) fn timed_out(rule: &'static str, what: &str, limit: Duration) -> ModelError {
    own_error(Kind::Timeout, rule, format!("{what} {}", rounded(limit)))
}
