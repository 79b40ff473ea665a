//! Reads `[budgets]` and `[spending]`, and sees that each budget can price its targets.

use std::path::Path;

use super::file::{self, Name, Payer};
use super::targets::{Targets, price_section};
use super::word::Word;
use crate::layers::budget::layer::BudgetLayer;
use crate::layers::budget::rule::Budget;
use crate::types::config_error::ConfigError;
use crate::types::target::Target;

/// `None` if the file counts no spend.
pub(super) fn read(
    targets: &Targets<'_>,
    origin: Option<&Path>,
) -> Result<Option<BudgetLayer>, ConfigError> {
    let file = targets.file;
    let budgets = file
        .budgets
        .iter()
        .map(|(name, entry)| budget(targets, name, entry));
    let mut layer = BudgetLayer::new(budgets.collect::<Result<Vec<_>, _>>()?);
    if let Some(tokens) = file.spending.max_output_tokens {
        layer = layer.max_output(tokens.0);
    }
    if let Some(tokens) = file.spending.max_input_tokens {
        layer = layer.max_input(tokens.0);
    }
    if let Some(path) = &file.spending.catalogue {
        let loaded = with_catalogue(layer, &super::state::beside(origin, path.get_ref()));
        layer = loaded.map_err(|cause| {
            targets
                .source
                .error(path.span(), "spending.catalogue", cause)
        })?;
    }
    for (target, price) in targets.prices()? {
        layer = layer.price(target, price);
    }
    for target in &targets.routed {
        check_price(targets, &layer, target)?;
    }
    let counts_spend =
        !file.budgets.is_empty() || !file.prices.is_empty() || file.spending.catalogue.is_some();
    Ok(counts_spend.then_some(layer))
}

#[cfg(feature = "prices")]
fn with_catalogue(layer: BudgetLayer, path: &Path) -> Result<BudgetLayer, ConfigError> {
    let catalogue = crate::layers::budget::prices::catalogue::Catalogue::from_file(path)?;
    Ok(layer.price_list(catalogue))
}

#[cfg(not(feature = "prices"))]
fn with_catalogue(_: BudgetLayer, _: &Path) -> Result<BudgetLayer, ConfigError> {
    Err(ConfigError::new(
        "this program was built without the feature `prices`",
    ))
}

fn check_price(
    targets: &Targets<'_>,
    layer: &BudgetLayer,
    target: &Target,
) -> Result<(), ConfigError> {
    let provider = &targets.providers[target.provider()];
    let preset = provider.hosted_preset();
    let Some(unpriced) = layer.unpriced(target, preset) else {
        return Ok(());
    };
    let other_way = if unpriced.is_for_currency {
        ". The catalogue has it in US dollars, which count only if the budget has currency = \"USD\" and your own prices are in dollars too"
    } else if preset.is_none() {
        ""
    } else if cfg!(feature = "prices") {
        ". The catalogue does not have that model"
    } else {
        ", or turn on the feature `prices` for the catalogue's"
    };
    let budget = unpriced.budget;
    let name = targets
        .file
        .budgets
        .keys()
        .find(|name| name.get_ref() == budget);
    let cause = format!(
        "it counts money, so add {}{other_way}",
        price_section(target)
    );
    Err(targets.source.error(
        name.map_or(0..0, Name::span),
        format!("budgets.{budget}"),
        cause,
    ))
}

fn budget(targets: &Targets<'_>, name: &Name, entry: &file::Budget) -> Result<Budget, ConfigError> {
    let key = format!("budgets.{name}");
    let mut budget = match (entry.tokens, entry.money) {
        (Some(tokens), None) => Budget::tokens(name.get_ref(), tokens.0 as u64),
        (None, Some(money)) => Budget::money(name.get_ref(), money.0),
        _ => {
            return Err(targets
                .source
                .error(name.span(), key, "set one of `tokens` and `money`"));
        }
    };
    if let Some(currency) = &entry.currency {
        budget = budget.currency(currency);
    }
    budget = match entry.per {
        Some(Word(Payer::Tenant)) => budget.per_tenant(),
        Some(Word(Payer::Run)) => budget.per_run(),
        None => budget,
    };
    if let Some(period) = entry.every {
        budget = budget.every(period.0);
    }
    if entry.allow_without_store {
        budget = budget.allow_without_store();
    }
    for name in &entry.targets {
        budget = budget.for_target(targets.target(name, &key)?);
    }
    Ok(budget)
}
