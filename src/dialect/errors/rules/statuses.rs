//! The rule of last resort.

use crate::types::kind::Kind;

/// What a status means when nothing else in the response says more.
pub(crate) fn by_status(status: u16) -> Kind {
    match status {
        401 | 403 | 407 | 451 => Kind::Authentication,
        402 => Kind::QuotaExhausted,
        404 | 410 => Kind::ModelUnavailable,
        408 | 504 | 522 | 524 => Kind::Timeout,
        413 | 414 | 431 => Kind::RequestTooLarge,
        429 => Kind::RateLimited,
        498 | 503 | 529 => Kind::Overloaded,
        501 | 505 => Kind::InvalidRequest,
        409 | 424 | 425 | 499 | 500..=599 => Kind::ServerError,
        400..=497 => Kind::InvalidRequest,
        _ => Kind::Unknown,
    }
}
