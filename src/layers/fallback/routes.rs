use std::collections::BTreeMap;
use std::fmt;

use super::route::Route;
use crate::provider::destination::Destination;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::{ANY_MODEL, Target};

/// Routes by name. A request's model chooses one.
///
/// A single [`Route`] converts into `Routes` that send every request along it.
pub struct Routes<P = HttpRequest> {
    pub(super) all: Vec<Route<P>>,
    by_name: foldhash::HashMap<String, usize>,
    /// The route for every other name.
    otherwise: Option<usize>,
}

impl<P> Routes<P> {
    /// Sends requests for the model `name` along `route`. The route `*` takes every model that has none of its own.
    #[must_use]
    pub fn route(mut self, name: impl Into<String>, route: Route<P>) -> Self {
        match name.into() {
            name if name == ANY_MODEL => self.otherwise = Some(self.all.len()),
            name => _ = self.by_name.insert(name, self.all.len()),
        }
        self.all.push(route);
        self
    }

    /// The index of a request's route. `Ok(None)` means that it names a real target, and goes there.
    pub(super) fn find(&self, target: &Target) -> Result<Option<usize>, ModelError> {
        let unknown =
            |message: String| ModelError::refusal(Kind::ModelUnavailable, "unknown_route", message);
        match self.by_name.get(target.model()).copied().or(self.otherwise) {
            Some(index) if self.all[index].steps.is_empty() => {
                Err(unknown(format!("the route `{target}` has no targets")))
            }
            None if target.is_route() => {
                let mut names: Vec<&str> = self.by_name.keys().map(String::as_str).collect();
                names.sort_unstable();
                Err(unknown(format!(
                    "no route is named `{target}`; the routes are: {}",
                    names.join(", ")
                )))
            }
            found => Ok(found),
        }
    }

    /// Each route's name and targets, sorted by name. The route that takes every request is named `*`.
    pub(super) fn listing(&self) -> BTreeMap<String, Vec<Target>> {
        let named = self.by_name.iter().map(|(name, &index)| (&**name, index));
        let all = named.chain(self.otherwise.map(|index| (ANY_MODEL, index)));
        let targets = |index: usize| {
            self.all[index]
                .destinations
                .iter()
                .map(|it| it.target().clone())
                .collect()
        };
        all.map(|(name, index)| (name.to_owned(), targets(index)))
            .collect()
    }

    pub(super) fn destinations(&self) -> impl Iterator<Item = &Destination<P>> {
        self.all.iter().flat_map(|route| &route.destinations)
    }

    /// Whether the targets belong to more than one account, so that it matters who made stored state.
    pub(super) fn spans_accounts(&self) -> bool {
        let mut destinations = self.destinations();
        let Some(first) = destinations.next() else {
            return false;
        };
        destinations.any(|other| {
            first.has_hooks || other.has_hooks || !other.target().has_account_of(first.target())
        })
    }

    /// The provider that a key in the HTTP client's default headers must be for: the only one that leads
    /// a route without a key of its own. If every target has a key, it is the only one that leads at all.
    pub(super) fn clients_provider(&self) -> Option<&str> {
        let is_keyless = |destination: &Destination<P>| destination.target().credential().is_none();
        let all_have_keys = !self.destinations().any(is_keyless);
        let leaders = self.all.iter().filter_map(|route| route.listed().next());
        let mut candidates = leaders
            .filter(|leader| all_have_keys || is_keyless(leader))
            .map(|leader| leader.target().provider());
        let first = candidates.next()?;
        candidates.all(|other| other == first).then_some(first)
    }
}

impl<P> Default for Routes<P> {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            by_name: foldhash::HashMap::default(),
            otherwise: None,
        }
    }
}

impl<P> Clone for Routes<P> {
    fn clone(&self) -> Self {
        Self {
            all: self.all.clone(),
            by_name: self.by_name.clone(),
            otherwise: self.otherwise,
        }
    }
}

impl<P> From<Route<P>> for Routes<P> {
    fn from(route: Route<P>) -> Self {
        Self {
            all: vec![route],
            otherwise: Some(0),
            ..Self::default()
        }
    }
}

impl<P> fmt::Debug for Routes<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Routes").field(&self.all).finish()
    }
}
