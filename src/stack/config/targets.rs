//! The sections that name targets: routes, pools, limits and prices.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;

use super::file::{File, Name, Order};
use super::source::Source;
use super::word::Word;
use super::{file, limits};
use crate::layers::fallback::order::{Cheapest, Weighted};
use crate::layers::fallback::route::Route;
use crate::layers::fallback::routes::Routes;
use crate::layers::limit::layer::RateLimitLayer;
use crate::provider::Provider;
use crate::provider::destination::Destination;
use crate::types::config_error::ConfigError;
use crate::types::price::Price;
use crate::types::target::{ANY_MODEL, Target};

pub(super) struct Targets<'a> {
    pub file: &'a File,
    pub source: Source<'a>,
    pub providers: BTreeMap<&'a str, Provider>,
    /// The targets that routes and pools name, in the file's order.
    pub routed: IndexSet<Target>,
}

impl<'a> Targets<'a> {
    pub(super) fn read(file: &'a File, source: Source<'a>) -> Result<Self, ConfigError> {
        let providers = file.providers.iter().map(|(name, entry)| {
            Ok((
                &**name.get_ref(),
                super::providers::read(name, entry, source)?,
            ))
        });
        let providers = providers.collect::<Result<_, ConfigError>>()?;
        let targets = Self {
            file,
            source,
            providers,
            routed: IndexSet::new(),
        };
        Ok(Self {
            routed: targets.find_routed().collect(),
            ..targets
        })
    }

    /// Splits `provider/model` at its first slash.
    fn resolve<'n>(&self, name: &'n Name, key: &str) -> Result<(&Provider, &'n str), ConfigError> {
        let error = |cause: String| self.source.error(name.span(), key, cause);
        let parts = name
            .get_ref()
            .split_once('/')
            .map(|(provider, model)| (provider.trim(), model.trim()));
        let (provider, model) = parts
            .filter(|(_, model)| !model.is_empty())
            .ok_or_else(|| error(format!("`{name}` is not of the form provider/model")))?;
        let known = || {
            self.providers
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .join(", ")
        };
        let found = self.providers.get(provider).ok_or_else(|| {
            error(format!(
                "no provider is named `{provider}`; the providers are: {}",
                known()
            ))
        })?;
        Ok((found, model))
    }

    fn destination(&self, name: &Name, key: &str) -> Result<Destination, ConfigError> {
        let (provider, model) = self.resolve(name, key)?;
        let mut destination = provider.model(model);
        let Some(parameters) = self.parameters_of(provider, model) else {
            return Ok(destination);
        };
        for field in &parameters.remove {
            destination = destination.remove(field.get_ref());
        }
        for (field, value) in &parameters.set {
            destination = destination.set(field.get_ref(), value.clone());
        }
        Ok(destination)
    }

    /// A target's own entry under `[targets]`, or else that of all its provider's models.
    fn parameters_of(&self, provider: &Provider, model: &str) -> Option<&file::Parameters> {
        let entry_for = |model| {
            let is_its = |name: &Name| {
                self.target(name, "")
                    .is_ok_and(|it| it == provider.target(model))
            };
            self.file.targets.iter().find(|(name, _)| is_its(name))
        };
        let (_, parameters) = entry_for(model).or_else(|| entry_for(ANY_MODEL))?;
        Some(parameters)
    }

    fn check_parameters(&self) -> Result<(), ConfigError> {
        for (name, entry) in &self.file.targets {
            let key = format!("targets.\"{name}\"");
            let target = self.target(name, &key)?;
            if target.model() != ANY_MODEL && !self.routed.contains(&target) {
                return Err(self.source.error(
                    name.span(),
                    key,
                    format!("no route lists `{name}` by its name"),
                ));
            }
            let mut fields = entry.set.keys().chain(&entry.remove);
            if let Some(field) =
                fields.find(|field| ["model", "stream"].contains(&&**field.get_ref()))
            {
                return Err(self.source.error(
                    field.span(),
                    key,
                    format!("`{field}` is for the route and the caller to choose"),
                ));
            }
        }
        Ok(())
    }

    /// A target that settings are made for. A misspelt model would silently have none, so it must be in a route.
    pub(super) fn target(&self, name: &Name, key: &str) -> Result<Target, ConfigError> {
        let (provider, model) = self.resolve(name, key)?;
        let target = provider.target(model);
        let is_routed =
            self.routed.contains(&target) || self.routed.contains(&provider.target(ANY_MODEL));
        if model != ANY_MODEL && !is_routed {
            return Err(self.source.error(
                name.span(),
                key,
                format!("no route has the target `{name}`"),
            ));
        }
        Ok(target)
    }

    fn find_routed(&self) -> impl Iterator<Item = Target> {
        let in_routes = self.file.routes.values().flat_map(|route| {
            route
                .targets
                .get_ref()
                .iter()
                .chain(route.on.values().flatten())
        });
        let names = in_routes.chain(self.file.pools.values().flat_map(BTreeMap::keys));
        names
            .filter_map(|name| self.resolve(name, "").ok())
            .map(|(provider, model)| provider.target(model))
    }

    pub(super) fn routes(&self) -> Result<Routes, ConfigError> {
        if self.file.routes.is_empty() {
            return Err(ConfigError::new(
                "there are no routes; add one such as [routes.chat] with targets = [\"provider/model\"]",
            ));
        }
        self.check_parameters()?;
        self.file
            .routes
            .iter()
            .try_fold(Routes::default(), |routes, (name, entry)| {
                let key = format!("routes.{name}.targets");
                if entry.targets.get_ref().is_empty() {
                    return Err(self.source.error(
                        entry.targets.span(),
                        key,
                        "a route needs at least one target",
                    ));
                }
                let mut route = Route::default();
                for step in entry.targets.get_ref() {
                    route = self.add_step(route, step, entry, &key)?;
                }
                route = route.optional_tools(&entry.optional_tools);
                route = entry.race.into_iter().fold(route, Route::race);
                route = entry.probe.into_iter().fold(route, Route::probe);
                if let Some(patience) = entry.patience {
                    route = route.patience(patience.0);
                }
                for (Word(kind), steps) in &entry.on {
                    let steps = steps
                        .iter()
                        .map(|step| self.step(step, &format!("routes.{name}.on.{kind}")));
                    route = route.on(*kind, steps.collect::<Result<Vec<_>, _>>()?.concat());
                }
                let equivalent = self.equivalent(entry, &format!("routes.{name}.equivalent"))?;
                Ok(routes.route(name.get_ref(), route.equivalent(equivalent)))
            })
    }

    fn add_step(
        &self,
        route: Route,
        step: &Name,
        entry: &file::Route,
        key: &str,
    ) -> Result<Route, ConfigError> {
        let members = self.step(step, key)?;
        match entry.order.as_ref().map(|Word(order)| order) {
            None | Some(Order::Quickest) => Ok(route.pool(members)),
            Some(Order::Weighted) => Ok(route.pool_with(members, Weighted)),
            Some(Order::Cheapest) => {
                let order = self
                    .prices()?
                    .into_iter()
                    .fold(Cheapest::default(), |order, (target, price)| {
                        order.price(target, price)
                    });
                let mut targets = members.iter().map(Destination::target);
                match targets.find(|target| members.len() > 1 && order.cost(target).is_none()) {
                    Some(target) => {
                        let cause =
                            format!("its order is `cheapest`, so add {}", price_section(target));
                        Err(self.source.error(step.span(), key, cause))
                    }
                    None => Ok(route.pool_with(members, order)),
                }
            }
        }
    }

    pub(super) fn prices(&self) -> Result<Vec<(Target, Price)>, ConfigError> {
        let read = |(name, entry): (&Name, &file::Price)| {
            let mut price = Price::per_million(entry.input.0, entry.output.0);
            if let Some(cached) = entry.cached_input {
                price = price.cached_input(cached.0);
            }
            if let Some(write) = entry.cache_write {
                price = price.cache_write(write.0);
            }
            if let Some(write) = entry.hour_cache_write {
                price = price.hour_cache_write(write.0);
            }
            if let Some(advisor) = &entry.advisor {
                price = price.advisor(advisor.input.0, advisor.output.0);
            }
            if let Some(audio) = &entry.audio {
                price = price.audio(audio.input.0, audio.output.0);
            }
            if let Some(images) = entry.image_output {
                price = price.image_output(images.0);
            }
            if let Some(search) = entry.search {
                price = price.search(search.0);
            }
            Ok((self.target(name, &format!("prices.\"{name}\""))?, price))
        };
        self.file.prices.iter().map(read).collect()
    }

    /// The targets that a route declares equivalent, which must all be its own.
    fn equivalent(&self, route: &file::Route, key: &str) -> Result<Vec<Target>, ConfigError> {
        let targets_of = |name: &Name| {
            Ok(self
                .step(name, key)?
                .iter()
                .map(|it| it.target().clone())
                .collect::<Vec<_>>())
        };
        let steps = route
            .targets
            .get_ref()
            .iter()
            .chain(route.on.values().flatten());
        let own = steps
            .map(targets_of)
            .collect::<Result<Vec<_>, ConfigError>>()?
            .concat();
        let mut equivalent = Vec::new();
        for name in &route.equivalent {
            let targets = targets_of(name)?;
            if !targets.iter().all(|target| own.contains(target)) {
                return Err(self.source.error(
                    name.span(),
                    key,
                    format!("`{name}` is not in this route"),
                ));
            }
            equivalent.extend(targets);
        }
        Ok(equivalent)
    }

    /// One target, or the members of the pool of that name.
    fn step(&self, name: &Name, key: &str) -> Result<Vec<Destination>, ConfigError> {
        let Some((pool, members)) = self.file.pools.get_key_value(name) else {
            return Ok(vec![self.destination(name, key)?]);
        };
        let key = format!("pools.{pool}");
        if members.is_empty() {
            return Err(self
                .source
                .error(pool.span(), key, "a pool needs at least one member"));
        }
        members
            .iter()
            .map(|(member, weight)| Ok(self.destination(member, &key)?.weight(*weight)))
            .collect()
    }

    /// A target has one queue, so a second entry for it would silently replace the first.
    fn check_overlaps(&self) -> Result<(), ConfigError> {
        let mut groups = HashMap::<Target, Vec<&Name>>::new();
        for (name, entry) in &self.file.limits {
            for member in entry.targets.iter().flatten() {
                let target = self.target(member, &format!("limits.\"{name}\""))?;
                groups.entry(target).or_default().push(name);
            }
        }
        for target in &self.routed {
            let any_model = self.providers[target.provider()].target(ANY_MODEL);
            let mut names = [target, &any_model]
                .into_iter()
                .filter_map(|it| groups.get(it))
                .flatten();
            if let Some(first) = names.next()
                && let Some(other) = names.find(|other| *other != first)
            {
                let provider = target.provider();
                let model = target.model();
                let cause = format!(
                    "`{provider}/{model}` is also under [limits.\"{first}\"], and can share only one"
                );
                return Err(self
                    .source
                    .error(other.span(), format!("limits.\"{other}\""), cause));
            }
        }
        Ok(())
    }

    pub(super) fn limiter(&self) -> Result<RateLimitLayer, ConfigError> {
        self.check_overlaps()?;
        let mut limiter = RateLimitLayer::default();
        for (name, entry) in &self.file.limits {
            let key = format!("limits.\"{name}\"");
            let limits =
                limits::read(entry).map_err(|cause| self.source.error(name.span(), &key, cause))?;
            limiter = match &entry.targets {
                None => limiter.limit(self.target(name, &key)?, limits),
                Some(names) => {
                    let targets: Result<Vec<_>, _> =
                        names.iter().map(|name| self.target(name, &key)).collect();
                    limiter.shared_limit(name.get_ref(), targets?, limits)
                }
            };
        }
        Ok(limiter)
    }
}

pub(super) fn price_section(target: &Target) -> String {
    format!("[prices.\"{}/{}\"]", target.provider(), target.model())
}
