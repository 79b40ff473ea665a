//! The seam for a list of prices.

use std::sync::Arc;

use crate::types::hook::contain;
use crate::types::target::Target;
use crate::types::usage::Usage;

/// Prices in US dollars, for the targets that have no [`Price`](crate::budget::Price) of their own.
///
/// With the feature `prices`, the default is the `Catalogue`. Give another to
/// [`BudgetLayer::price_list`](crate::BudgetLayer::price_list). It is asked several times for each call, also about
/// usage that is only possible, so keep it quick.
///
/// ```
/// use llm_tower::budget::Budget;
/// use llm_tower::{BudgetLayer, Usage};
///
/// let flat = |provider: &str, _model: &str, usage: &Usage| (provider == "acme").then(|| usage.total() as f64 * 2e-6);
/// let layer = BudgetLayer::new([Budget::money("total", 100.0)]).price_list(flat);
/// ```
pub trait PriceList: Send + Sync + 'static {
    /// What this usage costs, or `None` if the list lacks the model. `provider` is the name of the provider's
    /// [preset](crate::Provider::preset), or its own name if it has none.
    fn dollars(&self, provider: &str, model: &str, usage: &Usage) -> Option<f64>;
}

impl<F: Fn(&str, &str, &Usage) -> Option<f64> + Send + Sync + 'static> PriceList for F {
    fn dollars(&self, provider: &str, model: &str, usage: &Usage) -> Option<f64> {
        self(provider, model, usage)
    }
}

/// One target's place in a list.
#[derive(Clone)]
pub(crate) struct Listing {
    pub list: Option<Arc<dyn PriceList>>,
    pub preset: Option<&'static str>,
    pub target: Target,
}

impl Listing {
    pub(crate) fn dollars(&self, usage: Usage) -> Option<f64> {
        let list = self.list.as_ref()?;
        let provider = self.preset.unwrap_or(self.target.provider());
        let dollars = contain("price list", || {
            list.dollars(provider, self.target.model(), &usage)
        });
        dollars
            .ok()?
            .filter(|dollars| (0.0..f64::INFINITY).contains(dollars))
    }

    /// What `more` adds to the cost of `base`.
    pub(super) fn added(&self, base: Usage, more: Usage) -> Option<f64> {
        Some(self.dollars(base.plus(more))? - self.dollars(base)?)
    }
}
