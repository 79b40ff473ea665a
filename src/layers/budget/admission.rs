//! Gets an attempt its hold: at once, or after other holds have settled or a fleet's store has come back.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::hold::{Hold, Obstacle};
use super::shared::{Shared, unavailable};
use super::waiting::{LineKey, MAX_WAITING, Place};
use crate::call::request::ModelRequest;
use crate::call::state::Call;
use crate::call::view::Billing;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::util::live_map::MAX_LIVE_ENTRIES;

/// How long a call waits for a fleet's store that is away.
const STORE_PATIENCE: Duration = Duration::from_secs(5);
/// When a caller that was refused for that should ask again.
const STORE_RECHECK: Duration = Duration::from_secs(1);
/// A waiting call looks again after this share of its wait so far, within these bounds.
const RECHECK_DIVISOR: u32 = 16;
const SHORTEST_RECHECK: Duration = Duration::from_millis(10);
const LONGEST_RECHECK: Duration = Duration::from_millis(100);

pub(super) async fn admit<P: 'static>(
    shared: Arc<Shared>,
    request: &mut ModelRequest<P>,
    billing: Billing,
) -> Result<Hold, ModelError> {
    if let Some(budget) = request.terms().and_then(|terms| shared.lacks_budget(terms)) {
        return Err(unavailable(format!(
            "the tenant has a cap for `{budget}`, which is no budget per tenant"
        )));
    }
    let mut applicant = Applicant {
        hold: Hold::new(shared.clone(), request, billing)?,
        call: request.call().clone(),
        is_new_call: request.call().attempts_sent() == 0,
        shared,
        place: None,
        waiting_since: Instant::now(),
        store_away_since: None,
    };
    let mut default_deadline_waits = None;
    while let Err(obstacle) = applicant.try_take().await {
        default_deadline_waits.get_or_insert_with(|| request.call().hold_default_deadline());
        request.attempt().park();
        applicant.wait_out(obstacle).await?;
    }
    if default_deadline_waits.is_some() {
        request.attempt().clone().unpark().await;
    }
    applicant.hold.start(request);
    Ok(applicant.hold)
}

struct Applicant {
    shared: Arc<Shared>,
    hold: Hold,
    call: Call,
    is_new_call: bool,
    /// Set once it is first in an account's line.
    place: Option<Place>,
    waiting_since: Instant,
    store_away_since: Option<Instant>,
}

impl Applicant {
    async fn try_take(&mut self) -> Result<(), Obstacle> {
        let first_behind = self
            .hold
            .accounts()
            .position(|account| self.is_behind_others(account));
        match first_behind {
            Some(entry) => Err(Obstacle::Full(entry)),
            None => self.hold.try_take().await,
        }
    }

    /// A small call does not overtake, or a large one might never fit.
    fn is_behind_others(&self, account: &str) -> bool {
        let has_line = |is_for_new_calls| self.shared.waiting.has_line(account, is_for_new_calls);
        let is_behind_equals = self.place.is_none() && has_line(self.is_new_call);
        let is_behind_older = self.is_new_call && has_line(false);
        !self.call.is_probe() && (is_behind_equals || is_behind_older)
    }

    /// Returns when it is worth trying again, and fails if it never will be.
    async fn wait_out(&mut self, obstacle: Obstacle) -> Result<(), ModelError> {
        match obstacle {
            Obstacle::Full(entry) => self.wait_for_room(entry).await,
            Obstacle::StoreAway(entry) => self.wait_for_store(entry).await,
            Obstacle::TooManyAccounts => Err(unavailable(format!(
                "the budgets already have {MAX_LIVE_ENTRIES} accounts"
            ))),
        }
    }

    async fn wait_for_room(&mut self, entry: usize) -> Result<(), ModelError> {
        let is_second = self.call.has_request_in_flight();
        if self.hold.fits_once_settled(entry, is_second).await == Some(false) {
            return Err(self.hold.shortfall(entry));
        }
        self.store_away_since = None;
        if self.call.is_probe() {
            // The holds in its way may be those of the very calls that wait for its answer.
            self.hold.lift_cap(entry);
            return Ok(());
        }
        let line = LineKey {
            account: self.hold.account(entry).to_owned(),
            is_for_new_calls: self.is_new_call,
        };
        if self.place.as_ref().is_some_and(|place| place.line == line) {
            self.pause().await;
            return Ok(());
        }
        // The place in line is given up first. Two calls that each kept one place and waited for another
        // would deadlock.
        self.place = None;
        let line_is_full = || unavailable(format!("{MAX_WAITING} calls already wait for a budget"));
        let place = self.shared.waiting.reach_front(line).await;
        self.place = Some(place.ok_or_else(line_is_full)?);
        self.waiting_since = Instant::now();
        Ok(())
    }

    async fn wait_for_store(&mut self, entry: usize) -> Result<(), ModelError> {
        // The place in line is given up, so that the calls behind wait for the store together and not 5 s
        // each in turn.
        self.place = None;
        let since = *self.store_away_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= STORE_PATIENCE {
            let budget = &self.hold.budget(entry).name;
            let message =
                format!("the budget `{budget}` cannot be checked while the fleet's store is away");
            return Err(unavailable(message).with_resume(Resume::After(STORE_RECHECK)));
        }
        self.pause().await;
        Ok(())
    }

    async fn pause(&self) {
        let gap = self.waiting_since.elapsed() / RECHECK_DIVISOR;
        sleep(gap.clamp(SHORTEST_RECHECK, LONGEST_RECHECK)).await;
    }
}
