//! Whether a target takes our request for a stream's usage.
//!
//! Some servers reject the field, and not all of them say so. So when a target that has never taken it
//! calls a request invalid, that request goes again without. If it then succeeds, the field was the cause.

use std::time::Duration;

use memchr::memmem;
use tokio::time::Instant;

use crate::dialect::request::usage_request::FIELD;
use crate::types::error::ModelError;
use crate::types::kind::Kind;

/// How long a refusal is believed.
const REFUSAL_LIFE: Duration = Duration::from_secs(5 * 60);
/// How long other calls go without the field, in case the call that was refused is never retried.
const SUSPICION_LIFE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Support {
    #[default]
    Unknown,
    Takes,
    Suspected {
        call_id: u64,
        until: Instant,
    },
    Refuses {
        until: Instant,
    },
}

/// What was done about usage in one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum UsageRequest {
    #[default]
    NotNeeded,
    Added,
    Withheld,
}

impl Support {
    pub(super) fn is_worth_asking(self, now: Instant) -> bool {
        match self {
            Self::Unknown | Self::Takes => true,
            Self::Suspected { until, .. } | Self::Refuses { until } => now >= until,
        }
    }

    fn is_suspected_by(self, id: u64) -> bool {
        matches!(self, Self::Suspected { call_id, .. } if call_id == id)
    }

    pub(super) fn accepted(&mut self, request: UsageRequest, call_id: u64, now: Instant) {
        if request == UsageRequest::Added {
            *self = Self::Takes;
        } else if self.is_suspected_by(call_id) {
            *self = Self::Refuses {
                until: now + REFUSAL_LIFE,
            };
        }
    }

    /// Says whether the request is worth sending again, without the field.
    pub(super) fn rejected(
        &mut self,
        request: UsageRequest,
        call_id: u64,
        error: &ModelError,
        now: Instant,
    ) -> bool {
        let is_invalid = error.kind() == Kind::InvalidRequest;
        if request != UsageRequest::Added {
            if is_invalid && self.is_suspected_by(call_id) {
                *self = Self::Unknown;
            }
            return false;
        }
        let names_field = error
            .response()
            .is_some_and(|response| memmem::find(response.body(), FIELD.as_bytes()).is_some());
        let is_suspect = is_invalid && (names_field || *self != Self::Takes);
        if is_suspect {
            *self = Self::Suspected {
                call_id,
                until: now + SUSPICION_LIFE,
            };
        }
        is_suspect
    }
}
