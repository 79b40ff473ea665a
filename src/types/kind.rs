use std::fmt;

use serde::{Deserialize, Serialize};

/// What a failure really is, whatever status it came with.
///
/// ```
/// use llm_tower::{Class, Kind};
///
/// assert_eq!(Kind::QuotaExhausted.label(), "quota_exhausted");
/// assert_eq!(Kind::QuotaExhausted.class(), Class::RateLimitedNonRetryable);
/// assert!(Kind::Overloaded.is_retryable());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// Too many requests or tokens for now.
    RateLimited,
    /// The provider is short of capacity, or the model is loading.
    Overloaded,
    /// The connection could not be made, or it broke.
    Network,
    /// The provider failed.
    ServerError,
    /// No answer came in time.
    Timeout,
    /// The model wrote a malformed tool call.
    ToolCall,
    /// The provider reported success and sent no answer.
    EmptyResponse,
    /// Billing, a plan or a daily cap. Waiting a little does not help.
    QuotaExhausted,
    /// The credential is wrong, or not allowed from here.
    Authentication,
    /// The model does not exist, is retired, or is closed to this account.
    ModelUnavailable,
    /// The conversation does not fit the model's window.
    ContextLength,
    /// The request exceeds a size limit, or a whole period's allowance.
    RequestTooLarge,
    /// The target cannot accept this request.
    InvalidRequest,
    /// Nothing recognised the failure.
    Unknown,
    /// A content filter blocked the prompt or the answer.
    ContentFiltered,
    /// A spend budget is used up.
    BudgetExceeded,
    /// The caller ended the call.
    Cancelled,
    /// The application's own error.
    Local,
    /// The answer does not match the request's schema, or fails the application's check.
    InvalidAnswer,
}

/// A coarse grouping of [`Kind`]s, for dashboards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// A throttle.
    RateLimited,
    /// A quota that waiting does not restore.
    RateLimitedNonRetryable,
    /// The provider is overloaded or failing.
    UpstreamUnhealthy,
    /// Any other failure that is retried.
    Retryable,
    /// Any other failure.
    NonRetryable,
}

impl Kind {
    /// The stable name, as in configuration files, logs and metrics.
    pub const fn label(self) -> &'static str {
        match self {
            Self::RateLimited => "rate_limited",
            Self::Overloaded => "overloaded",
            Self::Network => "network",
            Self::ServerError => "server_error",
            Self::Timeout => "timeout",
            Self::ToolCall => "tool_call",
            Self::EmptyResponse => "empty_response",
            Self::QuotaExhausted => "quota_exhausted",
            Self::Authentication => "authentication",
            Self::ModelUnavailable => "model_unavailable",
            Self::ContextLength => "context_length",
            Self::RequestTooLarge => "request_too_large",
            Self::InvalidRequest => "invalid_request",
            Self::Unknown => "unknown",
            Self::ContentFiltered => "content_filtered",
            Self::BudgetExceeded => "budget_exceeded",
            Self::Cancelled => "cancelled",
            Self::Local => "local",
            Self::InvalidAnswer => "invalid_answer",
        }
    }
}

impl Class {
    /// The stable name.
    pub const fn label(self) -> &'static str {
        match self {
            Self::RateLimited => "rate_limited",
            Self::RateLimitedNonRetryable => "rate_limited_non_retryable",
            Self::UpstreamUnhealthy => "upstream_unhealthy",
            Self::Retryable => "retryable",
            Self::NonRetryable => "non_retryable",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}
