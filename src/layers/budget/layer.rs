use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::time::Instant;
use tower::{BoxError, Layer, Service};

use super::accounts::Accounts;
use super::admission::admit;
use super::free::FreeRequest;
use super::ledger::Periods;
use super::prices::list::PriceList;
use super::prices::receipt::default_list;
use super::rule::Budget;
use super::shared::Shared;
use crate::call::bounded::BoxedCall;
use crate::call::extensions::NeedsUsage;
use crate::call::forward::Guarded;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::inner_accessors;
use crate::fleet::client::Fleet;
use crate::types::error::ModelError;
use crate::types::price::Price;
use crate::types::target::Target;

/// Caps the tokens or the money that calls may spend. A call that could take a [`Budget`] past its cap is refused with
/// the kind `budget_exceeded`.
///
/// Before an attempt is sent, the most that it may cost is set aside. When it ends, that is replaced with what it did
/// cost. So calls that run together cannot pass a cap between them. A call that would fit once others have ended waits
/// for them. A budget of money needs a [`price`](Self::price) for each target, unless the
/// [price list](Self::price_list) has it.
///
/// Put it below Retry, so that it counts every attempt. Put it below the limiter too, so that queued calls tie up
/// nothing. Clones, and all services made from them, share the accounts.
///
/// ```
/// use llm_tower::budget::{Budget, Price};
/// use llm_tower::{BudgetLayer, Target};
///
/// let layer = BudgetLayer::new([Budget::money("total", 100.0)])
///     .price(Target::new("acme", "large"), Price::per_million(3.0, 15.0));
/// ```
#[derive(Clone)]
pub struct BudgetLayer(Arc<Shared>);

impl BudgetLayer {
    /// A call must fit every budget that covers it.
    pub fn new(budgets: impl IntoIterator<Item = Budget>) -> Self {
        Self(Arc::new(Shared {
            budgets: budgets.into_iter().collect(),
            price_list: default_list(),
            ..Shared::default()
        }))
    }

    /// Sets a target's price. The model `*` stands for all of a provider's models.
    #[must_use]
    pub fn price(mut self, target: Target, price: Price) -> Self {
        let shared = Arc::make_mut(&mut self.0);
        shared.has_own_currency |= !price.is_free();
        shared.prices.insert(target, price);
        self
    }

    /// Sets the list that prices the other targets, and what a price leaves out. With the feature `prices`, the
    /// default is the catalogue.
    #[must_use]
    pub fn price_list(mut self, list: impl PriceList) -> Self {
        Arc::make_mut(&mut self.0).price_list = Some(Arc::new(list));
        self
    }

    /// Sets the output tokens to hold for each answer of a request that has no output cap. Default: 128,000, or the
    /// model's own ceiling once a mend has learned it.
    #[must_use]
    pub fn max_output(mut self, tokens: u32) -> Self {
        Arc::make_mut(&mut self.0).max_output = Some(tokens);
        self
    }

    /// Sets the input tokens to hold for a request whose size is unknown, such as one with a PDF. Make it
    /// your largest context window. Default: 1,000,000.
    #[must_use]
    pub fn max_input(mut self, tokens: u32) -> Self {
        Arc::make_mut(&mut self.0).max_input = Some(tokens);
        self
    }

    /// Keeps the accounts in a fleet's store, all but those of runs.
    #[must_use]
    pub fn fleet(mut self, fleet: &Fleet) -> Self {
        Arc::make_mut(&mut self.0).fleet = Some(fleet.clone());
        self
    }

    /// Takes over another layer's accounts. A budget goes on from its total if its name, its unit and who it is
    /// kept for are the same, whatever its new cap and period.
    #[must_use]
    pub fn inherit(self, older: &Self) -> Self {
        let own = Arc::unwrap_or_clone(self.0);
        let periods = own
            .budgets
            .iter()
            .map(|budget| (budget.account_stem(), budget.period));
        let periods = Periods(periods.collect());
        older.0.ledger.lock().set_periods(periods, Instant::now());
        Self(Arc::new(Shared {
            budgets: own.budgets,
            prices: own.prices,
            has_own_currency: own.has_own_currency,
            price_list: own.price_list,
            max_input: own.max_input,
            max_output: own.max_output,
            fleet: own.fleet,
            ..Shared::clone(&older.0)
        }))
    }

    /// A view of the accounts.
    pub fn handle(&self) -> Accounts {
        Accounts(self.0.clone())
    }
}

/// A budget of money that cannot price a target.
#[cfg(feature = "config")]
pub(crate) struct Unpriced<'a> {
    pub budget: &'a str,
    /// The price list has the target, but the budget is not known to be in dollars.
    pub is_for_currency: bool,
}

#[cfg(feature = "config")]
impl BudgetLayer {
    /// The first budget that cannot price a target, whose provider has this preset.
    pub(crate) fn unpriced(
        &self,
        target: &Target,
        preset: Option<&'static str>,
    ) -> Option<Unpriced<'_>> {
        let shared = &self.0;
        let mut listing = shared.listing(target, preset);
        // A provider that has only a preset's name may be another vendor's server.
        listing.list.take_if(|_| preset.is_none());
        // Which models a wildcard stands for is seen only when they are called.
        let may_be_listed =
            listing.list.is_some() && target.model() == crate::types::target::ANY_MODEL;
        let is_priced = |budget: &Budget| {
            let amount = shared
                .tariff(budget, listing.clone())
                .amount(crate::types::usage::Usage::new(1, 1));
            amount.is_some() || may_be_listed && shared.is_in_dollars(Some(budget))
        };
        let mut covering = shared.budgets.iter().filter(|budget| budget.covers(target));
        let budget = covering.find(|budget| !is_priced(budget))?;
        Some(Unpriced {
            budget: &budget.name,
            is_for_currency: may_be_listed || shared.is_barred_by_currency(budget, &listing),
        })
    }
}

impl fmt::Debug for BudgetLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BudgetLayer")
            .field("budgets", &self.0.budgets)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for BudgetLayer {
    type Service = Budgeted<S>;

    fn layer(&self, inner: S) -> Budgeted<S> {
        Budgeted {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`BudgetLayer`] makes.
#[derive(Clone, Debug)]
pub struct Budgeted<S> {
    inner: S,
    layer: BudgetLayer,
}

inner_accessors!(Budgeted<S>);

impl<S, P: Send + 'static> Service<ModelRequest<P>> for Budgeted<S>
where
    S: Service<ModelRequest<P>, Response: Classified + Send, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = BoxedCall<S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        let mut inner = self.inner.clone();
        let shared = self.layer.0.clone();
        bounds.enforce(Box::pin(async move {
            let billing = request.view().billing(request.payload());
            if billing.is_free {
                let free = FreeRequest::new(shared, &mut request);
                return Guarded::new(&mut inner, request, free).await;
            }
            if shared.counts(request.target()) {
                request.extensions_mut().insert(NeedsUsage);
            }
            let hold = admit(shared, &mut request, billing).await;
            let hold = hold.map_err(|error| request.attempt().fail(error))?;
            Guarded::new(&mut inner, request, hold).await
        }))
    }
}
