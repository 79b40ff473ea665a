//! What Fallback and the layers around it tell each other about targets.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::types::error::ModelError;
use crate::types::target::Target;

/// The longest stated wait when no other target is usable.
pub(crate) const MAX_STATED_WAIT: Duration = Duration::from_secs(2 * 60);
/// The longest that a queue may stand still, and the longest wait for a spent limit over a long window.
pub(crate) const MAX_QUEUE_WAIT: Duration = Duration::from_secs(5 * 60);

/// Where else a call could go, and so how long this attempt is worth waiting for.
///
/// A layer that would have to wait longer fails at once with a
/// [postponed](crate::ModelError::is_postponed) error. The default describes the last target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alternatives {
    targets_left: u16,
    max_wait_millis: Option<u32>,
    /// The time in which the next target nearly always answers, or 0 if that is not known.
    next_needs_millis: u32,
    /// For how long the call has had only targets that are down.
    outage_millis: u32,
    takes_turns: bool,
}

impl Alternatives {
    /// `max_wait` is `None` where no other target is usable.
    #[inline]
    pub fn new(targets_left: usize, max_wait: Option<Duration>) -> Self {
        Self {
            targets_left: u16::try_from(targets_left).unwrap_or(u16::MAX),
            max_wait_millis: max_wait.map(millis),
            ..Self::default()
        }
    }

    /// Says for how long the call has been waiting for one of its targets to recover, and whether others than this
    /// one still may.
    #[must_use]
    pub fn in_outage(self, lasted: Duration, takes_turns: bool) -> Self {
        Self {
            outage_millis: millis(lasted),
            takes_turns,
            ..self
        }
    }

    /// For how long the call has been waiting for one of its targets to recover.
    pub fn outage(self) -> Duration {
        Duration::from_millis(self.outage_millis.into())
    }

    /// Whether other targets are down and may recover first. An outage of this one is then not waited out
    /// here, since Fallback gives each of them its turn.
    pub fn takes_turns(self) -> bool {
        self.takes_turns
    }

    /// Whether the call has no other target to go to, now or later.
    pub fn is_sole_target(self) -> bool {
        self.max_wait_millis.is_none() && !self.takes_turns
    }

    /// Says in what time the next target nearly always answers.
    #[inline]
    #[must_use]
    pub fn next_needs(self, time: Option<Duration>) -> Self {
        Self {
            next_needs_millis: time.map_or(0, millis),
            ..self
        }
    }

    /// How much of the `time` until a deadline to keep for the next target: what that needs, from an eighth
    /// to a half, and a half if that is not known.
    pub fn reserve(self, time: Duration) -> Duration {
        match self.next_needs_millis {
            0 => time / 2,
            needs => Duration::from_millis(needs.into()).clamp(time / 8, time / 2),
        }
    }

    /// When a call that began at `started` must stop retrying and waiting, for the next target to answer by
    /// its `deadline`. `None` on the last usable target.
    pub fn leave_by(self, started: Instant, deadline: Instant) -> Option<Instant> {
        let reserve = self.reserve(deadline.saturating_duration_since(started));
        self.max_wait_millis.map(|_| deadline - reserve)
    }

    /// The targets not yet tried. One attempt under the call's cap is kept for each.
    pub fn targets_left(self) -> u32 {
        self.targets_left.into()
    }

    /// The longest that is worth waiting. `None` on the last usable target.
    pub fn max_wait(self) -> Option<Duration> {
        self.max_wait_millis
            .map(|millis| Duration::from_millis(millis.into()))
    }

    /// What is left once some of the wait is spent.
    #[must_use]
    pub fn after_waiting(self, waited: Duration) -> Self {
        let max_wait_millis = self
            .max_wait_millis
            .map(|wait| wait.saturating_sub(millis(waited)));
        Self {
            max_wait_millis,
            ..self
        }
    }

    /// Adds the alternatives that a Fallback further up has.
    #[must_use]
    pub fn within(self, outer: Self) -> Self {
        Self {
            targets_left: self.targets_left.saturating_add(outer.targets_left),
            max_wait_millis: self
                .max_wait_millis
                .into_iter()
                .chain(outer.max_wait_millis)
                .min(),
            next_needs_millis: self.next_needs_millis.max(outer.next_needs_millis),
            outage_millis: self.outage_millis.max(outer.outage_millis),
            takes_turns: self.takes_turns || outer.takes_turns,
        }
    }
}

fn millis(time: Duration) -> u32 {
    u32::try_from(time.as_millis()).unwrap_or(u32::MAX)
}

/// An extension by which a layer says that it has rules for particular targets, and has already
/// applied them to this request. A Fallback below it would slip past those rules, so it fails the call
/// with the code `misplaced_layer` if its route has such a target.
#[derive(Clone)]
pub struct FixedTarget {
    layer: &'static str,
    has_rules_for: Arc<dyn Fn(&Target) -> bool + Send + Sync>,
}

impl FixedTarget {
    /// `layer` is the name that the error gives.
    #[inline]
    pub fn new(
        layer: &'static str,
        has_rules_for: impl Fn(&Target) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            layer,
            has_rules_for: Arc::new(has_rules_for),
        }
    }

    /// Fails if the request must not be sent on to this other target.
    pub fn check(&self, target: &Target) -> Result<(), ModelError> {
        if !(self.has_rules_for)(target) {
            return Ok(());
        }
        let layer = self.layer;
        let message = format!(
            "`{layer}` has settings for {target}, but it is above `FallbackLayer`, where no target is chosen yet; put it below"
        );
        Err(ModelError::application(message).with_code("misplaced_layer"))
    }
}

impl fmt::Debug for FixedTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FixedTarget").field(&self.layer).finish()
    }
}
