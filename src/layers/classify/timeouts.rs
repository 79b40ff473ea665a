use std::time::Duration;

/// How long one attempt may take. By default the first content may take 10 minutes, and a stream may then go
/// 5 minutes without progress.
///
/// Below Fallback, those 10 minutes count from the target's last answer to anyone, for up to an hour. A call's own
/// deadline takes their place. A timeout that you set always holds.
///
/// The connect timeout belongs to the HTTP client: see `Transport::reqwest`.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::{ClassifyLayer, classify::Timeouts};
///
/// let timeouts = Timeouts::default().first_token(Duration::from_secs(30)).response(Duration::from_secs(120));
/// let layer = ClassifyLayer::default().timeouts(timeouts);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    first_token: Option<Duration>,
    response: Option<Duration>,
    idle: Option<Duration>,
    pub(super) stream: Option<Duration>,
}

const DEFAULT_IDLE: Duration = Duration::from_secs(300);
const DEFAULT_STALL: Duration = Duration::from_secs(30);

impl Timeouts {
    /// The wait for a stream's first content. Keep-alives do not extend it. Default: 10 minutes.
    #[must_use]
    pub fn first_token(self, limit: Duration) -> Self {
        Self {
            first_token: Some(limit),
            ..self
        }
    }

    /// The wait for an answer that is not streamed. Default: the same as `first_token`.
    #[must_use]
    pub fn response(self, limit: Duration) -> Self {
        Self {
            response: Some(limit),
            ..self
        }
    }

    /// The longest that a stream may send nothing but keep-alives after its first content. A stream that
    /// is still running is also closed once its caller has not read it for this long. Default: 5 minutes, and
    /// 30 s once the text of a [resumable](Delivery::Resumable) stream is flowing.
    #[must_use]
    pub fn idle(self, limit: Duration) -> Self {
        Self {
            idle: Some(limit),
            ..self
        }
    }

    /// The longest that a stream may run, from the moment it is requested. Default: no limit.
    #[must_use]
    pub fn stream(self, limit: Duration) -> Self {
        Self {
            stream: Some(limit),
            ..self
        }
    }

    pub(super) fn for_idle(&self) -> Duration {
        self.idle.unwrap_or(DEFAULT_IDLE)
    }

    /// The time with no progress after which flowing text has stalled.
    pub(super) fn for_stall(&self) -> Duration {
        self.idle.unwrap_or(DEFAULT_STALL)
    }

    /// `None` if the application has set none.
    pub(super) fn for_answer(&self, stream: bool) -> Option<Duration> {
        self.response.filter(|_| !stream).or(self.first_token)
    }
}

/// When a stream is handed to the caller. Failures before that moment are retried unseen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// At its first content. A later failure reaches the caller as an error.
    #[default]
    Live,
    /// At its end, so that a break anywhere is retried. Past 64 MiB it turns live.
    Buffered,
    /// At its first content. After a later break or a stall, a new request continues it where it stopped. Tool calls are
    /// held until the answer is whole. In a stack of your own, this needs a [`ResumeLayer`](crate::resume::ResumeLayer).
    Resumable,
}
