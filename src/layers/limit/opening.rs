//! When a limit next lets a call go. Of several, the latest holds.

use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Opening {
    Now,
    At(Instant),
    /// Time alone makes no room.
    WhenACallEnds,
}

impl Opening {
    pub(super) fn has_come(self, now: Instant) -> bool {
        self <= Self::At(now)
    }

    pub(super) fn time(self) -> Option<Instant> {
        match self {
            Self::At(time) => Some(time),
            Self::Now | Self::WhenACallEnds => None,
        }
    }
}

impl From<Option<Instant>> for Opening {
    fn from(time: Option<Instant>) -> Self {
        time.map_or(Self::Now, Self::At)
    }
}
