//! Books a background response when a later call reads its usage.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::entry::Entry;
use super::forecast::Forecast;
use super::prices::tariff::Pricing;
use crate::call::ending::Bill;
use crate::types::target::Target;
use crate::types::usage::Usage;
use crate::util::live_map::LiveMap;

/// OpenAI keeps a response for 30 days.
const LIFE: Duration = Duration::from_secs(30 * 86_400);

/// A response that has been charged all of its hold.
pub(super) struct Unbooked {
    pub entries: Vec<Entry>,
    pub forecast: Forecast,
    pub pricing: Pricing,
    pub target: Target,
    pub spent_at: Instant,
    /// The call that first saw its usage.
    pub booked_by: OnceLock<u64>,
}

impl Unbooked {
    /// What the call of this id is charged for having read it. Of several that read it at once, only one is.
    pub(super) fn bill(&self, usage: Option<Usage>, call_id: u64) -> Option<Bill> {
        let usage = self.forecast.as_asked(usage?);
        let is_first = *self.booked_by.get_or_init(|| call_id) == call_id;
        is_first.then(|| Bill {
            usage,
            cost: self.pricing.cost(usage),
        })
    }
}

/// The responses that this process has started, by their ids.
#[derive(Clone, Default)]
pub(super) struct Background(Arc<Mutex<LiveMap<String, Arc<Unbooked>>>>);

impl Background {
    /// If there is no room, its hold stays spent.
    pub(super) fn insert(&self, id: &str, response: Unbooked) {
        let now = Instant::now();
        let mut responses = self.0.lock();
        if responses.has_room_for(id, now, |response| now < response.spent_at + LIFE) {
            responses.insert(id.to_owned(), Arc::new(response));
        }
    }

    pub(super) fn get(&self, id: &str) -> Option<Arc<Unbooked>> {
        self.0.lock().get(id).cloned()
    }

    /// Says whether it was there.
    pub(super) fn remove(&self, id: &str) -> bool {
        self.0.lock().remove(id).is_some()
    }
}
