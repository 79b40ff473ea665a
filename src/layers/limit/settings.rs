//! The settings of one [`RateLimitLayer`](super::RateLimitLayer).

use std::collections::BTreeMap;
use std::sync::Arc;

use super::limits::Limits;
use crate::fleet::client::Fleet;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::{ByTarget, Target};
use crate::types::usage::Estimate;

pub(super) type Tokenizer = Arc<dyn Fn(&Target, &HttpRequest) -> Option<Estimate> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Settings {
    pub own: ByTarget<Limits>,
    pub shared: ByTarget<SharedLimits>,
    /// For targets with neither, each on its own.
    pub otherwise: Limits,
    /// Where the application has overruled a kind's default.
    pub pauses: BTreeMap<Kind, bool>,
    pub tokenizer: Option<Tokenizer>,
    pub fleet: Option<Fleet>,
}

#[derive(Clone, Debug)]
pub(super) struct SharedLimits {
    pub name: String,
    pub limits: Limits,
}

impl Settings {
    pub(super) fn names_targets(&self) -> bool {
        !self.own.is_empty() || !self.shared.is_empty()
    }

    pub(super) fn names(&self, target: &Target) -> bool {
        self.own.get(target).is_some() || self.shared.get(target).is_some()
    }
}
