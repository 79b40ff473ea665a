use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::facts::Resume;
use super::kind::Kind;
use super::target::Target;
use crate::util::time::rounded;

/// One failed or refused try, and what was done about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// Who was tried.
    pub target: Target,
    /// What went wrong.
    pub kind: Kind,
    /// The error's stable [`code`](crate::ModelError::code).
    pub code: String,
    /// The provider's status, if it answered.
    pub status: Option<u16>,
    /// The error's message, redacted.
    pub message: String,
    /// When it failed, from the start of the call.
    pub at: Duration,
    /// False if a layer refused it, so that the provider never saw it.
    pub sent: bool,
    /// What came next.
    pub action: Action,
    /// When the target is worth coming back to, if it was left only because it needed a wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub postponed: Option<Resume>,
}

impl Attempt {
    /// Whether the target was passed over because it could not take the request.
    pub(crate) fn was_skipped(&self) -> bool {
        !self.sent && self.kind == Kind::InvalidRequest
    }

    pub(crate) fn is_same_refusal(&self, other: &Self) -> bool {
        !self.sent && !other.sent && self.target == other.target && self.code == other.code
    }
}

/// What the layers did after a failed [`Attempt`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Tried the same target again after this delay.
    Retried(Duration),
    /// Went on to this target.
    FellBack(Target),
    /// Tried the same target with a smaller request.
    Compacted,
    /// Tried the same target with the change that its refusal asked for.
    Mended,
    /// Showed the same target its answer and what was wrong with it.
    AskedAgain,
    /// Asked for the rest of the stream that had broken.
    Continued,
    /// Nothing more.
    Stopped,
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "+{:.3}s {}: {}",
            self.at.as_secs_f64(),
            self.target,
            self.code
        )?;
        if let Some(status) = self.status {
            write!(f, " (HTTP {status})")?;
        }
        if self.was_skipped() {
            write!(f, " ({})", self.message)?;
        }
        match &self.action {
            Action::Retried(delay) => write!(f, " -> retried after {}", rounded(*delay)),
            Action::FellBack(target) => write!(f, " -> fell back to {target}"),
            Action::Compacted => f.write_str(" -> compacted"),
            Action::Mended => f.write_str(" -> mended"),
            Action::AskedAgain => f.write_str(" -> asked again"),
            Action::Continued => f.write_str(" -> continued"),
            Action::Stopped => f.write_str(" -> stopped"),
        }
    }
}
