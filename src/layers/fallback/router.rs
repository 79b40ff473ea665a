//! What all calls through one [`FallbackLayer`](super::FallbackLayer) share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::eligibility::Skipped;
use super::plan::Visit;
use super::responsiveness::{AnswerMode, Record, Responsiveness};
use super::route::Route;
use super::routes::Routes;
use super::tenant_keys::KeyCheck;
use super::{eligibility, tenant_keys};
use crate::call::extensions::FixedTarget;
use crate::call::request::ModelRequest;
use crate::call::view::Repeat;
use crate::provider::destination::{Destination, RouteAccounts};
use crate::types::error::ModelError;
use crate::types::hook::contain;
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::util::state_map::StateMap;

pub(crate) struct Router<P> {
    pub(super) routes: Routes<P>,
    /// Where the application has overruled a kind's default.
    pub(super) moves_on: BTreeMap<Kind, bool>,
    /// For each route, those of its destinations. Routes that list one target share its record.
    records: Vec<Vec<Record>>,
    /// Those of the targets that requests name themselves.
    pub(super) unrouted: Arc<StateMap<Target, Mutex<Responsiveness>>>,
    /// For each model that has taken a route with a target such as `acme/*`, that route with the model filled in.
    pub(super) by_model: StateMap<String, Self>,
    accounts: RouteAccounts,
    tenant_keys: Arc<KeyCheck>,
}

impl<P> Router<P> {
    /// It takes over what `older` knows of the targets that both have.
    pub(super) fn new(
        routes: Routes<P>,
        moves_on: BTreeMap<Kind, bool>,
        older: Option<&Self>,
    ) -> Self {
        let known = older.into_iter().flat_map(Self::records_by_target);
        Self {
            records: records(
                &routes,
                known
                    .map(|(target, record)| (target, record.clone()))
                    .collect(),
            ),
            unrouted: older
                .map(|older| older.unrouted.clone())
                .unwrap_or_default(),
            accounts: RouteAccounts {
                clients_provider: routes.clients_provider().map(str::to_owned),
                owners: older
                    .map(|older| older.accounts.owners.clone())
                    .unwrap_or_default(),
                are_several: routes.spans_accounts(),
            },
            by_model: StateMap::default(),
            tenant_keys: Arc::new(KeyCheck::new(
                routes.destinations().map(Destination::target),
            )),
            routes,
            moves_on,
        }
    }

    /// The router that serves requests for this target. It is this one, unless their route has a target for any model.
    pub(crate) fn serving(self: &Arc<Self>, target: &Target) -> Arc<Self> {
        let has_wildcard =
            |route: &&Route<P>| route.destinations.iter().any(Destination::takes_any_model);
        let Some(route) = self.route_for(target).filter(has_wildcard) else {
            return self.clone();
        };
        let model = target.model().to_owned();
        self.by_model.get_or(&model, || {
            Arc::new(Self {
                accounts: self.accounts.clone(),
                tenant_keys: self.tenant_keys.clone(),
                ..Self::new(
                    route.for_model(&model).into(),
                    self.moves_on.clone(),
                    Some(self),
                )
            })
        })
    }

    /// A target comes once for each time that it is listed.
    pub(super) fn records_by_target(&self) -> impl Iterator<Item = (&Target, &Record)> {
        let targets = self.routes.destinations().map(Destination::target);
        targets.zip(self.records.iter().flatten())
    }

    pub(crate) fn moves_on(&self, kind: Kind) -> bool {
        self.moves_on
            .get(&kind)
            .copied()
            .unwrap_or(kind.defaults().moves_on)
    }

    pub(super) fn route(&self, index: usize) -> &Route<P> {
        &self.routes.all[index]
    }

    /// The route that a request for this target takes.
    pub(crate) fn route_for(&self, target: &Target) -> Option<&Route<P>> {
        let index = self.routes.find(target).ok()??;
        Some(self.route(index))
    }

    pub(super) fn record(&self, route: usize, index: usize) -> &Record {
        &self.records[route][index]
    }

    /// The destination that would come next if this visit timed out.
    pub(super) fn backup_for(&self, route: usize, visit: &Visit) -> Option<usize> {
        let route = self.route(route);
        let is_another = |&index: &usize| route.target(index) != route.target(visit.index);
        let detour = route.detour(Kind::Timeout).find(is_another);
        detour.or(visit.next.filter(|_| self.moves_on(Kind::Timeout)))
    }
}

fn records<'a, P>(
    routes: &'a Routes<P>,
    mut by_target: HashMap<&'a Target, Record>,
) -> Vec<Vec<Record>> {
    let mut records = Vec::new();
    for route in &routes.all {
        let targets = route.destinations.iter().map(Destination::target);
        records.push(
            targets
                .map(|target| by_target.entry(target).or_default().clone())
                .collect(),
        );
    }
    records
}

impl<P: 'static> Router<P> {
    /// The index of a request's route. `Ok(None)` means that it names a real target, and goes there.
    pub(super) fn find_route(
        &self,
        request: &ModelRequest<P>,
    ) -> Result<Option<usize>, ModelError> {
        let found = self.routes.find(request.target())?;
        if found.is_none() {
            tenant_keys::check_unrouted(request)?;
        }
        if let Some((index, fixed)) = found.zip(request.extensions().get::<FixedTarget>()) {
            let targets = self
                .route(index)
                .destinations
                .iter()
                .map(Destination::target);
            targets
                .filter(|target| *target != request.target().listed())
                .try_for_each(|target| fixed.check(target))?;
        }
        Ok(found)
    }

    /// The targets of a route that would not give this request an answer that means the same.
    pub(super) fn ineligible(&self, route: usize, request: &ModelRequest<P>) -> Vec<Skipped> {
        eligibility::skipped(self.route(route), request, &self.accounts.owners)
    }

    /// Addresses a copy of the caller's request that was made for the destination at this index.
    pub(super) fn address(
        &self,
        route: usize,
        index: usize,
        request: &mut ModelRequest<P>,
    ) -> Result<(), ModelError> {
        let destination = &self.route(route).destinations[index];
        destination.apply(request, &self.accounts)?;
        let optional_tools = &self.route(route).optional_tools;
        if let Some(http) = request.http_mut().filter(|_| !optional_tools.is_empty()) {
            http.extensions_mut().insert(optional_tools.clone());
        }
        self.tenant_keys.check_routed(request, destination)
    }
}

impl<P: Clone + 'static> Router<P> {
    /// A copy of a request for one of a route's targets, for a caller that makes the attempts itself.
    pub(crate) fn copy_for(
        &self,
        route: &Target,
        target: &Target,
        request: &ModelRequest<P>,
    ) -> Result<ModelRequest<P>, ModelError> {
        let found = self.routes.find(route)?.and_then(|route| {
            let mut destinations = self.route(route).destinations.iter();
            Some((
                route,
                destinations.position(|it| it.target() == target.listed())?,
            ))
        });
        let Some((route, index)) = found else {
            // It may have been stored before the routes were changed.
            let error = ModelError::unsupported("the request, since the route does not have it");
            return Err(error.with_target(target.clone()));
        };
        let mut skipped = self.ineligible(route, request).into_iter();
        if let Some(skipped) = skipped.find(|it| it.target == *target.listed()) {
            return Err(ModelError::unsupported(skipped.reason).with_target(skipped.target));
        }
        let mut copy = request.clone_for(target.listed());
        self.address(route, index, &mut copy)
            .map_err(|error| error.with_target(target.clone()))?;
        Ok(copy)
    }

    /// How the request may be repeated at one destination, whose hooks may add tools. They run on a copy.
    pub(super) fn repeat(&self, route: usize, index: usize, request: &ModelRequest<P>) -> Repeat {
        let destination = &self.route(route).destinations[index];
        let mut copy = request.clone_for(destination.target());
        if destination.has_hooks {
            // A hook that fails here fails the real attempt too, and then nothing is sent.
            _ = destination.apply(&mut copy, &self.accounts);
        }
        copy.repeat()
    }

    /// The probe for one destination on behalf of this request, if the route has one.
    pub(super) fn probe(
        &self,
        route: usize,
        index: usize,
        request: &ModelRequest<P>,
    ) -> Option<ModelRequest<P>> {
        let settings = self.route(route);
        if !settings.probes {
            return None;
        }
        let destination = &settings.destinations[index];
        let mut probe = request.clone_for(destination.target());
        let applications = contain("probe", || match &settings.own_probe {
            Some(smallest) => Some(smallest(request.payload())),
            None => request.view().probe(request.payload()),
        });
        if let Some(payload) = applications.ok()? {
            *probe.payload_mut() = payload;
            self.address(route, index, &mut probe).ok()?;
            return Some(probe.into_probe()).filter(|probe| !probe.acts());
        }
        // Hooks run before the body is replaced by the probe's. They can then choose the key from the
        // caller's request, and nothing that they add to the body is sent.
        self.address(route, index, &mut probe).ok()?;
        destination
            .make_probe(&mut probe)
            .then(|| probe.into_probe())
    }
}

pub(super) fn mode_of<P: 'static>(request: &ModelRequest<P>) -> AnswerMode {
    if request.is_stream() {
        AnswerMode::Stream
    } else {
        AnswerMode::Whole
    }
}
