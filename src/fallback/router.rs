//! What all calls through one [`FallbackLayer`](super::FallbackLayer) share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::eligibility;
use super::eligibility::Skipped;
use super::plan::Visit;
use super::responsiveness::{Record, Responsiveness, Shape};
use super::route::Route;
use super::routes::Routes;
use super::tenant_keys::{self, KeyCheck};
use crate::call::alternatives::FixedTarget;
use crate::call::hook::contain;
use crate::call::request::ModelRequest;
use crate::dialect::repeatable::{Repeat, acts};
use crate::dialect::request::asks_for_stream;
use crate::dialect::stored::Makers;
use crate::provider::destination::Destination;
use crate::types::credential::ForeignToClient;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::state_map::StateMap;
use crate::types::target::Target;

pub(crate) struct Router<P> {
    pub(super) routes: Routes<P>,
    /// Where the application has overruled a kind's default.
    pub(super) moves_on: BTreeMap<Kind, bool>,
    /// For each route, those of its destinations. Routes that list one target share its record.
    records: Vec<Vec<Record>>,
    /// Those of the targets that requests name themselves.
    pub(super) unrouted: Arc<StateMap<Target, Mutex<Responsiveness>>>,
    /// Who made stored state. It is only written to if the routes span accounts.
    makers: Arc<Makers>,
    spans_accounts: bool,
    clients_provider: Option<String>,
    tenant_keys: KeyCheck,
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
            makers: older.map(|older| older.makers.clone()).unwrap_or_default(),
            spans_accounts: routes.spans_accounts(),
            clients_provider: routes.clients_provider().map(str::to_owned),
            tenant_keys: KeyCheck::new(routes.destinations().map(Destination::target)),
            routes,
            moves_on,
        }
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
    #[inline]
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
    #[inline]
    pub(super) fn ineligible(&self, route: usize, request: &mut ModelRequest<P>) -> Vec<Skipped> {
        match request.http_mut() {
            Some(http) => eligibility::skipped(self.route(route), http, &self.makers),
            None => Vec::new(),
        }
    }

    /// Addresses a copy of the caller's request that was made for the destination at this index.
    #[inline]
    pub(super) fn address(
        &self,
        route: usize,
        index: usize,
        request: &mut ModelRequest<P>,
    ) -> Result<(), ModelError> {
        let destination = &self.route(route).destinations[index];
        let callers_host = request
            .http()
            .and_then(|http| http.uri().authority().cloned());
        destination.apply(request)?;
        self.tenant_keys.check_routed(request, destination)?;

        let Some(http) = request.http_mut() else {
            return Ok(());
        };
        let is_clients_own = match callers_host {
            Some(host) => http.uri().authority() == Some(&host),
            None => self.clients_provider.as_deref() == Some(destination.target().provider()),
        };
        self.mark(http, is_clients_own);
        Ok(())
    }

    /// Tells the layers below whether the HTTP client's own keys may go with it, and where to note stored state.
    fn mark(&self, http: &mut HttpRequest, is_clients_own: bool) {
        if !is_clients_own {
            http.extensions_mut().insert(ForeignToClient);
        }
        if self.spans_accounts {
            http.extensions_mut().insert(self.makers.clone());
        }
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
        let index = self.routes.find(route)?;
        let found = index.and_then(|index| {
            let mut destinations = self.route(index).destinations.iter();
            Some((
                index,
                destinations.find(|it| it.target() == target.listed())?,
            ))
        });
        let mut copy = request.clone_for(target.listed());
        let Some((index, destination)) = found else {
            // It may have been stored before the routes were changed.
            return Err(
                ModelError::unsupported("the request, since the route does not have it")
                    .with_target(target.clone()),
            );
        };
        if let Some(skipped) = self
            .ineligible(index, &mut copy)
            .into_iter()
            .find(|it| it.target == *destination.target())
        {
            return Err(ModelError::unsupported(skipped.reason).with_target(skipped.target));
        }
        destination
            .apply(&mut copy)
            .and_then(|()| self.tenant_keys.check_routed(&mut copy, destination))
            .map_err(|error| error.with_target(target.clone()))?;
        if let Some(http) = copy.http_mut() {
            let is_clients_own = self.clients_provider.as_deref() == Some(target.provider());
            self.mark(http, is_clients_own);
        }
        Ok(copy)
    }

    /// How the request may be repeated at one destination, whose hooks may add tools. They run on a copy.
    pub(super) fn repeat(&self, route: usize, index: usize, request: &ModelRequest<P>) -> Repeat {
        let destination = &self.route(route).destinations[index];
        let mut copy = request.clone_for(destination.target());
        if destination.has_hooks {
            // A hook that fails here fails the real attempt too, and then nothing is sent.
            _ = destination.apply(&mut copy);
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
        if let Some(smallest) = &settings.own_probe {
            *probe.payload_mut() = contain("probe", || smallest(request.payload())).ok()?;
            self.address(route, index, &mut probe).ok()?;
            let probe = probe.into_probe();
            return probe
                .http()
                .is_none_or(|http| !acts(&mut http.clone()))
                .then_some(probe);
        }
        // Hooks choose the key from the caller's own request, and whatever they add to its body goes with that.
        probe.http()?;
        self.address(route, index, &mut probe).ok()?;
        let is_made = destination.probe.replace(probe.http_mut()?);
        is_made.then(|| probe.into_probe())
    }
}

pub(super) fn shape_of<P: 'static>(request: &mut ModelRequest<P>) -> Shape {
    match request.http_mut().is_some_and(asks_for_stream) {
        true => Shape::Stream,
        false => Shape::Whole,
    }
}
