//! What all calls through one [`ClassifyLayer`](super::ClassifyLayer) share.

use std::sync::Arc;

use parking_lot::Mutex;

use super::finish_history::FinishHistory;
use super::stale::StaleConnections;
use super::timeouts::{Delivery, Timeouts};
use super::usage_requests::Support;
use super::verdict::Classifier;
use crate::dialect::answer::reader::FormatReader;
use crate::types::error::ModelError;
use crate::types::hook::contain;
use crate::types::target::Target;
use crate::util::state_map::StateMap;

#[derive(Clone, Default)]
pub(super) struct Settings {
    pub classifiers: Vec<Arc<dyn Classifier>>,
    pub formats: Vec<Arc<dyn FormatReader>>,
    pub timeouts: Timeouts,
    pub delivery: Delivery,
    pub stale_connections: Arc<StaleConnections>,
    pub finish_histories: Arc<StateMap<Target, Mutex<FinishHistory>>>,
    pub usage_support: Arc<StateMap<Target, Mutex<Support>>>,
}

impl Settings {
    /// The application's reader for a request, if it has one.
    pub(super) fn format_for(
        &self,
        target: &Target,
        path: &str,
    ) -> Result<Option<Arc<dyn FormatReader>>, ModelError> {
        contain("format reader", || {
            self.formats
                .iter()
                .find(|format| format.reads(target, path))
                .cloned()
        })
    }
}
