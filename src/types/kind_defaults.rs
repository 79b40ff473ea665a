//! The one table of what each kind of failure means. Layers, `Decider` and the file all start from it.

use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;

use super::kind::{Class, Kind};

/// What a failure does to its target's circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Nothing.
    None,
    /// It adds to the streak that opens the circuit.
    Failure,
    /// Three in a row, or five after a success, open the circuit for 30 s, doubling to 5 minutes. A spent
    /// quota that states its reset opens it until then.
    SetAside,
}

/// Whether a failure holds back the target's other callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// It does not.
    Never,
    /// Only for a wait that the provider states.
    IfWaitStated,
    /// Always: it is a throttle, from which the limiter also learns its pace.
    Always,
}

/// What the layers do about one [`Kind`] of failure, unless they are told otherwise.
///
/// ```
/// use llm_tower::Kind;
///
/// assert_eq!(Kind::ServerError.defaults().attempts_before_fallback, 2);
/// assert!(!Kind::ContentFiltered.defaults().moves_on);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KindDefaults {
    /// The dashboard group.
    pub class: Class,
    /// The name of its retry strategy.
    pub strategy: &'static str,
    /// Attempts on the last target, the first included.
    pub attempts: u32,
    /// Attempts on a target while another is left to try.
    pub attempts_before_fallback: u32,
    /// How long the last target is tried even once the attempts are used.
    pub persist_for: Option<Duration>,
    /// Whether the call goes on to the next target.
    pub moves_on: bool,
    /// Whether nothing more may be tried, whatever a layer is told.
    pub ends_call: bool,
    /// Whether it pauses the target.
    pub pause: Pause,
    /// What it does to the target's circuit.
    pub effect: Effect,
    /// Whether the request itself is in doubt, and not the target.
    pub blames_request: bool,
    /// Whether the provider may have done work that it bills.
    pub may_be_billed: bool,
    /// The status that a server gives it, where the provider gave none.
    pub status: StatusCode,
}

/// A failure that is tried once, and is then the next target's to try.
const FINAL: KindDefaults = KindDefaults {
    class: Class::NonRetryable,
    strategy: "never",
    attempts: 1,
    attempts_before_fallback: 1,
    persist_for: None,
    moves_on: true,
    ends_call: false,
    pause: Pause::Never,
    effect: Effect::None,
    blames_request: false,
    may_be_billed: false,
    status: StatusCode::BAD_GATEWAY,
};

/// A fault of the target's that may pass.
const OUTAGE: KindDefaults = KindDefaults {
    class: Class::Retryable,
    attempts: 4,
    attempts_before_fallback: 4,
    effect: Effect::Failure,
    ..FINAL
};

const BAD_REQUEST: KindDefaults = KindDefaults {
    blames_request: true,
    status: StatusCode::BAD_REQUEST,
    ..FINAL
};

/// nginx's status for a client that went away.
const CLIENT_CLOSED: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

impl Kind {
    /// What the layers do about it by default.
    pub const fn defaults(self) -> KindDefaults {
        match self {
            Self::RateLimited => KindDefaults {
                class: Class::RateLimited,
                strategy: "throttled",
                attempts: 4,
                attempts_before_fallback: 4,
                pause: Pause::Always,
                status: StatusCode::TOO_MANY_REQUESTS,
                ..FINAL
            },
            Self::Overloaded => KindDefaults {
                class: Class::UpstreamUnhealthy,
                strategy: "wait_out",
                persist_for: Some(Duration::from_secs(60)),
                pause: Pause::IfWaitStated,
                status: StatusCode::SERVICE_UNAVAILABLE,
                ..OUTAGE
            },
            Self::Network => KindDefaults {
                strategy: "reconnect",
                may_be_billed: true,
                ..OUTAGE
            },
            Self::ServerError => KindDefaults {
                class: Class::UpstreamUnhealthy,
                strategy: "backoff",
                attempts_before_fallback: 2,
                ..OUTAGE
            },
            Self::Timeout => KindDefaults {
                strategy: "once_more",
                attempts: 2,
                attempts_before_fallback: 1,
                may_be_billed: true,
                status: StatusCode::GATEWAY_TIMEOUT,
                ..OUTAGE
            },
            Self::ToolCall | Self::EmptyResponse => KindDefaults {
                class: Class::Retryable,
                strategy: "resample",
                attempts: 2,
                attempts_before_fallback: 2,
                may_be_billed: true,
                ..FINAL
            },
            Self::QuotaExhausted => KindDefaults {
                class: Class::RateLimitedNonRetryable,
                effect: Effect::SetAside,
                status: StatusCode::TOO_MANY_REQUESTS,
                ..FINAL
            },
            Self::Authentication => KindDefaults {
                effect: Effect::SetAside,
                status: StatusCode::UNAUTHORIZED,
                ..FINAL
            },
            Self::ModelUnavailable => KindDefaults {
                effect: Effect::SetAside,
                status: StatusCode::NOT_FOUND,
                ..FINAL
            },
            Self::ContextLength | Self::InvalidRequest => BAD_REQUEST,
            Self::RequestTooLarge => KindDefaults {
                status: StatusCode::PAYLOAD_TOO_LARGE,
                ..BAD_REQUEST
            },
            Self::Unknown | Self::InvalidAnswer => KindDefaults {
                may_be_billed: true,
                ..FINAL
            },
            Self::ContentFiltered => KindDefaults {
                moves_on: false,
                may_be_billed: true,
                status: StatusCode::BAD_REQUEST,
                ..FINAL
            },
            Self::BudgetExceeded => KindDefaults {
                moves_on: false,
                status: StatusCode::TOO_MANY_REQUESTS,
                ..FINAL
            },
            Self::Cancelled => KindDefaults {
                moves_on: false,
                ends_call: true,
                may_be_billed: true,
                status: CLIENT_CLOSED,
                ..FINAL
            },
            Self::Local => KindDefaults {
                moves_on: false,
                ends_call: true,
                may_be_billed: true,
                status: StatusCode::INTERNAL_SERVER_ERROR,
                ..FINAL
            },
        }
    }

    /// Whether the same request to the same target may succeed shortly.
    pub const fn is_retryable(self) -> bool {
        self.defaults().attempts > 1
    }

    /// Whether a provider that answers with this kind, under this status if any, has not begun on the request.
    pub(crate) fn turns_away(self, status: Option<u16>) -> bool {
        let is_at_the_door = status.is_none_or(|status| matches!(status, 400..=499 | 503 | 529));
        is_at_the_door && self != Self::ServerError && !self.defaults().may_be_billed
    }

    /// The dashboard group. [`ModelError::class`](crate::ModelError::class) also looks at the status.
    pub const fn class(self) -> Class {
        self.defaults().class
    }
}
