//! Reads a length of time, or the time until a moment.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

use crate::util::text::header;
use crate::util::time::{FOREVER, seconds};

pub(crate) fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

pub(crate) fn positive(wait: Duration) -> Option<Duration> {
    (!wait.is_zero()).then_some(wait.min(FOREVER))
}

/// The time until a future moment, given as seconds, a Go duration, an epoch time or a date.
pub(crate) fn span(text: &str, headers: &HeaderMap) -> Option<Duration> {
    let moment = match number(text) {
        Some(epoch) if (1e12..1e13).contains(&epoch) => {
            SystemTime::UNIX_EPOCH + Duration::from_secs_f64(epoch / 1e3)
        }
        Some(epoch) if (1e9..1e10).contains(&epoch) => {
            SystemTime::UNIX_EPOCH + Duration::from_secs_f64(epoch)
        }
        Some(wait) => return positive(seconds(wait)),
        None => match humantime::parse_duration(text) {
            Ok(wait) => return positive(wait),
            Err(_) => httpdate::parse_http_date(text)
                .ok()
                .or_else(|| humantime::parse_rfc3339_weak(text).ok())?,
        },
    };
    // The provider's own clock, where it gives it, is immune to a skew in ours.
    let now = header(headers, "date").and_then(|date| httpdate::parse_http_date(date).ok());
    positive(
        moment
            .duration_since(now.unwrap_or_else(SystemTime::now))
            .ok()?,
    )
}
