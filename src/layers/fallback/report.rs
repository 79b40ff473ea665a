//! Which of a call's failures its caller gets, if no target answers.

use std::error::Error as _;

use super::eligibility::Skipped;
use crate::call::state::Call;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;

/// How useful a failure is to the caller, least first. Among equals the earliest is reported, since the first
/// target is the one that the caller wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    /// The target could not take the request, and so has not failed.
    Skipped,
    /// Nor has one that was only busy.
    Busy,
    Failed,
    /// The caller can mend it, as an agent does by compacting.
    TooLarge,
    /// It is what stopped the call, as a filter does.
    Final,
}

impl Weight {
    fn of(error: &ModelError, moves_on: bool) -> Self {
        let is_own_refusal = error.is_refusal() && error.source().is_none();
        match error.kind() {
            _ if !moves_on => Self::Final,
            Kind::InvalidRequest if is_own_refusal => Self::Skipped,
            Kind::RateLimited if is_own_refusal => Self::Busy,
            Kind::ContextLength | Kind::RequestTooLarge if !error.is_refusal() => Self::TooLarge,
            _ => Self::Failed,
        }
    }
}

pub(super) struct Report {
    failure: Option<(Weight, ModelError)>,
    /// Listed among the attempts if the call runs out of other targets.
    skipped: Vec<Skipped>,
}

impl Report {
    pub(super) fn new(skipped: Vec<Skipped>) -> Self {
        Self {
            failure: None,
            skipped,
        }
    }

    pub(super) fn add(&mut self, error: ModelError, moves_on: bool) {
        let weight = Weight::of(&error, moves_on);
        let is_more_telling = self.failure.as_ref().is_none_or(|(known, earlier)| {
            // The call went on by a detour after that failure, so it no longer ranks as the one that stopped
            // the call.
            let known = (*known).min(Weight::TooLarge);
            let is_newer_of_same_target = earlier.target() == error.target() && !error.is_refusal();
            weight > known || is_newer_of_same_target
        });
        if is_more_telling {
            self.failure = Some((weight, error));
        }
    }

    pub(super) fn finish(&mut self, call: &Call) -> ModelError {
        let (weight, mut error) = self.failure.take().unwrap_or_else(none_left);
        if weight != Weight::Final {
            for Skipped { target, reason } in self.skipped.drain(..) {
                call.record_failure(ModelError::unsupported(reason), &target);
            }
        }
        error.set_attempts(call.attempts());
        if !error.is_refusal()
            && matches!(
                error.resume(),
                Resume::InQueue(_) | Resume::AfterBackoff(_) | Resume::AfterProbe(_)
            )
        {
            // The wait applies to one target. A Retry above would try the whole route again, and should not
            // wait for that one.
            error.set_resume(None);
        }
        error
    }
}

fn none_left() -> (Weight, ModelError) {
    let message = "no target of the route can take the request";
    let error = ModelError::refusal(Kind::Unknown, "unsupported_request", message);
    (Weight::Skipped, error.without_attempt())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::target::Target;

    fn failure(model: &str, kind: Kind) -> ModelError {
        ModelError::new(kind, "").with_target(Target::new("acme", model))
    }

    #[test]
    fn the_first_real_failure_is_reported_unless_a_later_one_tells_more() {
        let timeout = || failure("a", Kind::Timeout);
        let busy = ModelError::refusal(Kind::RateLimited, "busy", "");
        let cases = [
            (timeout(), failure("b", Kind::Network), Kind::Timeout),
            (timeout(), failure("a", Kind::Network), Kind::Network),
            (
                timeout(),
                failure("b", Kind::ContextLength),
                Kind::ContextLength,
            ),
            (
                timeout(),
                failure("b", Kind::ContentFiltered),
                Kind::ContentFiltered,
            ),
            (ModelError::unsupported("audio"), timeout(), Kind::Timeout),
            (busy, timeout(), Kind::Timeout),
        ];
        for (earlier, later, expected) in cases {
            let mut report = Report::new(Vec::new());
            for error in [earlier, later] {
                let moves_on = error.kind().defaults().moves_on;
                report.add(error, moves_on);
            }
            assert_eq!(report.failure.unwrap().1.kind(), expected);
        }
    }
}
