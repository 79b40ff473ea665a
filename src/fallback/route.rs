use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::{HttpRequest, Kind, ModelError, ModelRequest, Target};

type Rewrite<P> = Arc<dyn Fn(&mut ModelRequest<P>) -> Result<(), ModelError> + Send + Sync>;

/// A target, and how to rewrite a request for it. Over HTTP, get one from
/// [`Provider::model`](crate::Provider::model).
pub struct Destination<P = HttpRequest> {
    pub(super) target: Target,
    pub(super) rewrites: Vec<Rewrite<P>>,
    pub(super) weight: f64,
}

impl<P> Destination<P> {
    /// A destination that changes only the request's target.
    pub fn new(target: Target) -> Self {
        Self { target, rewrites: Vec::new(), weight: 1.0 }
    }

    /// Adds a hook, which runs after earlier ones on a fresh copy of the caller's request.
    /// An error from it stands for this target's answer, and nothing is sent.
    #[must_use]
    pub fn rewrite(
        mut self,
        hook: impl Fn(&mut ModelRequest<P>) -> Result<(), ModelError> + Send + Sync + 'static,
    ) -> Self {
        self.rewrites.push(Arc::new(hook));
        self
    }

    /// Sets its share of a pool's traffic. With 0 it is used only when no other member has room. Default: 1.
    #[must_use]
    pub fn weight(self, weight: u32) -> Self {
        Self { weight: weight.into(), ..self }
    }

    /// Who it calls.
    pub fn target(&self) -> &Target {
        &self.target
    }
}

impl<P> From<Target> for Destination<P> {
    fn from(target: Target) -> Self {
        Self::new(target)
    }
}

impl<P> Clone for Destination<P> {
    fn clone(&self) -> Self {
        Self { target: self.target.clone(), rewrites: self.rewrites.clone(), weight: self.weight }
    }
}

impl<P> fmt::Debug for Destination<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)
    }
}

/// Targets in the order in which they are tried. One that is listed twice is tried once.
///
/// ```
/// use llm_tower::{Kind, Route, Target};
///
/// let [small, backup, large] = ["small", "backup", "large"].map(|model| Target::new("acme", model));
/// let route: Route = Route::new([small.clone(), backup.clone()]).on(Kind::ContextLength, [large]);
/// assert_eq!(route.next_after(&small), Some(&backup));
/// ```
pub struct Route<P = HttpRequest> {
    pub(super) destinations: Vec<Destination<P>>,
    /// Ranges of `destinations`. A step of more than one is a pool.
    pub(super) steps: Vec<Range<usize>>,
    pub(super) detours: Vec<(Kind, Range<usize>)>,
}

impl<P> Route<P> {
    /// A route that tries these in order.
    pub fn new(destinations: impl IntoIterator<Item = impl Into<Destination<P>>>) -> Self {
        destinations.into_iter().fold(Self::default(), Self::then)
    }

    /// Adds a step.
    #[must_use]
    pub fn then(self, destination: impl Into<Destination<P>>) -> Self {
        self.pool([destination])
    }

    /// Adds a step of several keys or deployments. One is chosen by [weight](Destination::weight), or by
    /// the request's [affinity](ModelRequest::with_affinity), among those that can take the call at once.
    #[must_use]
    pub fn pool(mut self, members: impl IntoIterator<Item = impl Into<Destination<P>>>) -> Self {
        let step = self.add(members);
        self.steps.extend((!step.is_empty()).then_some(step));
        self
    }

    /// After a failure of this kind, tries these next: a larger model after `context_length`, say, or a
    /// cheaper one after `budget_exceeded`.
    #[must_use]
    pub fn on(mut self, kind: Kind, destinations: impl IntoIterator<Item = impl Into<Destination<P>>>) -> Self {
        let detour = self.add(destinations);
        self.detours.push((kind, detour));
        self
    }

    /// The target listed after this one.
    pub fn next_after(&self, target: &Target) -> Option<&Target> {
        let listed = || self.steps.iter().flat_map(Range::clone).map(|index| &self.destinations[index].target);
        let position = listed().position(|known| known == target)?;
        listed().skip(position + 1).find(|next| !listed().take(position + 1).any(|earlier| earlier == *next))
    }

    fn add(&mut self, destinations: impl IntoIterator<Item = impl Into<Destination<P>>>) -> Range<usize> {
        let start = self.destinations.len();
        self.destinations.extend(destinations.into_iter().map(Into::into));
        start..self.destinations.len()
    }
}

impl<P> Default for Route<P> {
    fn default() -> Self {
        Self { destinations: Vec::new(), steps: Vec::new(), detours: Vec::new() }
    }
}

impl<P> Clone for Route<P> {
    fn clone(&self) -> Self {
        Self { destinations: self.destinations.clone(), steps: self.steps.clone(), detours: self.detours.clone() }
    }
}

impl<P> fmt::Debug for Route<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Route").field(&self.destinations).finish()
    }
}

/// Routes by name. A request's model chooses one.
///
/// A single [`Route`] converts into `Routes` that send every request along it.
pub struct Routes<P = HttpRequest> {
    pub(super) routes: Vec<Route<P>>,
    names: foldhash::HashMap<String, usize>,
    otherwise: Option<usize>,
}

impl<P> Routes<P> {
    /// Sends requests for the model `name` along `route`.
    #[must_use]
    pub fn route(mut self, name: impl Into<String>, route: Route<P>) -> Self {
        self.names.insert(name.into(), self.routes.len());
        self.routes.push(route);
        self
    }

    /// `Ok(None)` means that the request already names a real target, and goes there.
    pub(super) fn find(&self, target: &Target) -> Result<Option<usize>, ModelError> {
        let message = match self.names.get(target.model()).copied().or(self.otherwise) {
            Some(index) if self.routes[index].steps.is_empty() => format!("the route `{target}` has no targets"),
            None if target.provider().is_empty() => {
                let mut names: Vec<&str> = self.names.keys().map(String::as_str).collect();
                names.sort_unstable();
                format!("no route is named `{target}`; the routes are: {}", names.join(", "))
            }
            found => return Ok(found),
        };
        Err(ModelError::refused(crate::model::error::Refusal::UnknownRoute, Kind::ModelUnavailable, message))
    }
}

impl<P> Default for Routes<P> {
    fn default() -> Self {
        Self { routes: Vec::new(), names: foldhash::HashMap::default(), otherwise: None }
    }
}

impl<P> Clone for Routes<P> {
    fn clone(&self) -> Self {
        Self { routes: self.routes.clone(), names: self.names.clone(), otherwise: self.otherwise }
    }
}

impl<P> From<Route<P>> for Routes<P> {
    fn from(route: Route<P>) -> Self {
        Self { routes: vec![route], otherwise: Some(0), ..Self::default() }
    }
}

impl<P> fmt::Debug for Routes<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Routes").field(&self.routes).finish()
    }
}
