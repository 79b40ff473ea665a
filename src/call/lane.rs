//! The race between two attempts of one call.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use crate::types::error::ModelError;
use crate::types::target::Target;

/// One side of a race. It travels in its request's extensions.
///
/// The Fallback below uses it to keep the sides on different targets, and to say which failures end
/// the race.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    course: Arc<Mutex<Course>>,
    side: Side,
}

/// The sides are numbered from 0, in the order in which they started.
type Side = u32;

/// What all sides share.
#[derive(Debug, Default)]
struct Course {
    last_side: Side,
    claims: Vec<(Target, Side)>,
    /// Whether each side's last failure is of a kind that may go to another target.
    moves_on: BTreeMap<Side, bool>,
}

impl Course {
    fn target_of(&self, side: Side) -> Option<&Target> {
        let (target, _) = self.claims.iter().rfind(|(_, holder)| *holder == side)?;
        Some(target)
    }
}

impl Lane {
    /// A new side of this lane's race. The default lane is the first side of a new race.
    #[must_use]
    pub fn backup(&self) -> Self {
        let mut course = self.course.lock();
        course.last_side += 1;
        Self {
            course: self.course.clone(),
            side: course.last_side,
        }
    }

    /// Whether another side started before this one.
    pub fn is_backup(&self) -> bool {
        self.side > 0
    }

    /// Takes a target for this side. Returns false if another side has it.
    pub fn claim(&self, target: &Target) -> bool {
        let mut course = self.course.lock();
        let is_taken = course
            .claims
            .iter()
            .any(|(claimed, side)| claimed == target && *side != self.side);
        if !is_taken {
            course.claims.push((target.clone(), self.side));
        }
        !is_taken
    }

    /// Whether this is the target that another side claimed last, and so is calling now.
    pub fn is_rivals_target(&self, target: &Target) -> bool {
        let course = self.course.lock();
        let mut rivals = (0..=course.last_side).filter(|side| *side != self.side);
        rivals.any(|side| course.target_of(side) == Some(target))
    }

    /// Frees a target that this side did not get to call.
    pub fn release(&self, target: &Target) {
        self.course
            .lock()
            .claims
            .retain(|(claimed, side)| claimed != target || *side != self.side);
    }

    /// The target that this side claimed last.
    pub fn target(&self) -> Option<Target> {
        self.course.lock().target_of(self.side).cloned()
    }

    /// Says whether this side's failure would let the call go to another target.
    pub fn set_moves_on(&self, moves_on: bool) {
        self.course.lock().moves_on.insert(self.side, moves_on);
    }

    /// A race is no way around a filter or a cancellation.
    fn is_final(&self, error: &ModelError) -> bool {
        let said = self.course.lock().moves_on.get(&self.side).copied();
        let moves_on = said.unwrap_or(error.kind().defaults().moves_on);
        !error.is_refusal() && (error.ends_call() || !moves_on)
    }
}

/// Gives the first answer of two attempts, and drops the other attempt. `lane` is that of `first`.
///
/// A failure never beats a slower success, unless `first` fails in a way that must not go to another
/// target. If both fail, the error is that of `first`.
pub async fn race<T>(
    lane: &Lane,
    first: impl Future<Output = Result<T, ModelError>>,
    backup: impl Future<Output = Result<T, ModelError>>,
) -> Result<T, ModelError> {
    let mut first = pin!(first);
    let mut backup = pin!(backup);
    let mut race = Race::new(lane.clone());
    let (Winner::First(answer) | Winner::Backup(answer)) =
        poll_fn(|cx| race.poll(first.as_mut(), backup.as_mut(), cx)).await?;
    Ok(answer)
}

pub(crate) enum Winner<T> {
    First(T),
    Backup(T),
}

/// The state of a [`race`].
pub(crate) struct Race {
    lane: Lane,
    first_failure: Option<ModelError>,
    backup_failure: Option<ModelError>,
}

impl Race {
    pub(crate) fn new(lane: Lane) -> Self {
        Self {
            lane,
            first_failure: None,
            backup_failure: None,
        }
    }

    /// Whether it has cost nothing: the first side has failed, or the backup was never let go.
    pub(crate) fn is_void(&self) -> bool {
        self.first_failure.is_some()
            || self
                .backup_failure
                .as_ref()
                .is_some_and(ModelError::is_refusal)
    }

    pub(crate) fn poll<T>(
        &mut self,
        first: Pin<&mut impl Future<Output = Result<T, ModelError>>>,
        backup: Pin<&mut impl Future<Output = Result<T, ModelError>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Winner<T>, ModelError>> {
        if self.first_failure.is_none() {
            match first.poll(cx) {
                Poll::Ready(Ok(answer)) => return Poll::Ready(Ok(Winner::First(answer))),
                Poll::Ready(Err(error)) if self.lane.is_final(&error) => {
                    return Poll::Ready(Err(error));
                }
                Poll::Ready(Err(error)) => self.first_failure = Some(error),
                Poll::Pending => {}
            }
        }
        if self.backup_failure.is_none() {
            match backup.poll(cx) {
                Poll::Ready(Ok(answer)) => return Poll::Ready(Ok(Winner::Backup(answer))),
                Poll::Ready(Err(error)) => self.backup_failure = Some(error),
                Poll::Pending => return Poll::Pending,
            }
        }
        match &self.first_failure {
            Some(error) => Poll::Ready(Err(error.clone())),
            None => Poll::Pending,
        }
    }
}
