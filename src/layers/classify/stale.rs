//! Tells a connection that died in the pool from a target that breaks connections.
//!
//! The two look alike: the connection breaks at once, with no response. But a pool runs out of dead
//! connections. So such breaks are excused until a target has had more of them in a row than a pool is
//! likely to hold.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::types::error::ModelError;
use crate::types::facts::Stage;
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::util::state_map::StateMap;

/// A dead connection breaks within one round trip.
const ROUND_TRIP: Duration = Duration::from_millis(500);
const MAX_IN_A_ROW: u32 = 32;

/// For each target, the quick breaks since its last response.
#[derive(Default)]
pub(super) struct StaleConnections(StateMap<Target, AtomicU32>);

impl StaleConnections {
    pub(super) fn responded(&self, target: &Target) {
        if let Some(in_a_row) = self.0.get(target.listed()) {
            in_a_row.store(0, Relaxed);
        }
    }

    /// Marks a failure that came `after` this long in the place of a response, if it is excused.
    pub(super) fn judge(&self, error: ModelError, after: Duration, target: &Target) -> ModelError {
        let is_break = error.kind() == Kind::Network && error.stage() == Stage::Started;
        if !is_break || after > ROUND_TRIP {
            return error;
        }
        let in_a_row = self.0.get_or(target.listed(), Arc::default);
        let count_if_excused = |count| (count < MAX_IN_A_ROW).then_some(count + 1);
        match in_a_row.fetch_update(Relaxed, Relaxed, count_if_excused) {
            Ok(_) => error.with_stage(Stage::StaleConnection),
            Err(_) => error,
        }
    }
}
