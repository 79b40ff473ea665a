//! Decides what a failure means for the run: that the line can never be answered, that it is worth sending again, or
//! that only the user can mend it.
//!
//! In an outage, every line from some point on fails. A line that is at fault itself fails while later ones are
//! answered. So a line is given up only for failures that came while its route was answering.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use llm_tower::call::Stage;
use llm_tower::{Kind, ModelError};
use tokio::time::Instant;

/// A line is given up after this many calls that failed while its route was up.
const MOST_FAILURES: u32 = 4;
/// More failing lines than this, with no later one answered, are an outage.
const FEW_LINES: usize = 2;
/// The run stops once a route has been down for this long.
const LONGEST_OUTAGE: Duration = Duration::from_secs(15 * 60);

pub enum Verdict {
    Record,
    Retry,
    Stop,
}

/// How each route is faring.
#[derive(Default)]
pub struct Routes(HashMap<String, Route>);

#[derive(Default)]
struct Route {
    /// The lines that are being worked on, and for those that have failed, how often they did while it was up.
    open: usize,
    failures: HashMap<u64, u32>,
    /// The failing lines that come after every answered one.
    failing_beyond: BTreeSet<u64>,
    last_answered: Option<u64>,
    failing_since: Option<Instant>,
}

impl Routes {
    fn route(&mut self, name: &str) -> &mut Route {
        self.0.entry(name.to_owned()).or_default()
    }

    pub fn begin(&mut self, route: &str) {
        self.route(route).open += 1;
    }

    pub fn end(&mut self, route: &str, line: u64, is_answered: bool) {
        let route = self.route(route);
        route.open -= 1;
        route.failures.remove(&line);
        route.failing_beyond.remove(&line);
        if is_answered {
            route.last_answered = route.last_answered.max(Some(line));
            route.failing_beyond = route.failing_beyond.split_off(&line);
            route.failing_since = None;
        }
    }

    pub fn judge(&mut self, route: &str, line: u64, error: &ModelError) -> Verdict {
        match error.kind() {
            _ if error.may_have_run() => Verdict::Record,
            _ if error.code() == "unknown_route" => self.judge_unknown_route(route, line),
            Kind::BudgetExceeded if error.resume().wait().is_some() => {
                self.route(route).judge_passing(line, error)
            }
            Kind::QuotaExhausted | Kind::BudgetExceeded => Verdict::Stop,
            Kind::Authentication | Kind::ModelUnavailable => {
                self.route(route).judge_denial(line, error)
            }
            kind if kind.is_retryable() => self.route(route).judge_passing(line, error),
            _ => Verdict::Record,
        }
    }

    /// If no line names a route of the configuration, it is that which needs mending.
    fn judge_unknown_route(&mut self, route: &str, line: u64) -> Verdict {
        self.route(route).note_failure(line);
        let mut routes = self.0.values();
        if routes.clone().any(|route| route.last_answered.is_some()) {
            Verdict::Record
        } else if routes.any(|route| route.failures.len() < route.open) {
            Verdict::Retry
        } else {
            Verdict::Stop
        }
    }
}

impl Route {
    fn note_failure(&mut self, line: u64) {
        self.failures.entry(line).or_default();
        if self.last_answered < Some(line) {
            self.failing_beyond.insert(line);
        }
    }

    /// A wrong key or model fails every line, but a provider can also deny just one.
    fn judge_denial(&mut self, line: u64, error: &ModelError) -> Verdict {
        self.note_failure(line);
        let are_all_failing = self.failures.len() == self.open;
        let is_overtaken = self.last_answered > Some(line);
        if self.failing_beyond.len() > FEW_LINES || are_all_failing && !is_overtaken {
            Verdict::Stop
        } else if is_overtaken && !error.is_refusal() {
            Verdict::Record
        } else {
            Verdict::Retry
        }
    }

    fn judge_passing(&mut self, line: u64, error: &ModelError) -> Verdict {
        self.note_failure(line);
        let down_for = self
            .failing_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        if down_for + error.retry_after().unwrap_or_default() > LONGEST_OUTAGE {
            return Verdict::Stop;
        }
        let is_up = self.last_answered.is_some() && self.failing_beyond.len() <= FEW_LINES;
        // A refused connection or a throttle is never the line's fault.
        let may_be_at_fault = error.attempts().iter().any(|attempt| attempt.sent)
            && !matches!(error.kind(), Kind::RateLimited | Kind::Overloaded)
            && error.stage() != Stage::Undelivered;
        let failures = self.failures.entry(line).or_default();
        *failures += u32::from(is_up && may_be_at_fault);
        if *failures >= MOST_FAILURES {
            Verdict::Record
        } else {
            Verdict::Retry
        }
    }
}
