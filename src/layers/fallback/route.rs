use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::order::{PoolOrder, Quickest};
use crate::call::view::Repeat;
use crate::dialect::request::optional_tools::OptionalTools;
use crate::provider::destination::Destination;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);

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
    pub(super) steps: Vec<Step>,
    /// The ranges of `destinations` that come next after a failure of a kind.
    pub(super) detours: Vec<(Kind, Range<usize>)>,
    equivalents: Vec<Vec<Target>>,
    /// `None` unless the application has said whether to race.
    pub(super) races: Option<bool>,
    pub(super) patience: Duration,
    pub(super) probes: bool,
    pub(super) own_probe: Option<OwnProbe<P>>,
    pub(super) optional_tools: OptionalTools,
}

type OwnProbe<P> = Arc<dyn Fn(&P) -> P + Send + Sync>;

/// One destination, or a pool of several.
#[derive(Clone)]
pub(super) struct Step {
    /// A range of the route's destinations.
    pub members: Range<usize>,
    pub order: Arc<dyn PoolOrder>,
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
    /// the request's [affinity](crate::ModelRequest::with_affinity), among those that can take the call at once.
    /// One that is much slower or busier than the others gets few calls: see [`Quickest`].
    #[must_use]
    pub fn pool(self, members: impl IntoIterator<Item = impl Into<Destination<P>>>) -> Self {
        self.pool_with(members, Quickest)
    }

    /// Adds a pool whose members are tried in an order of your own.
    #[must_use]
    pub fn pool_with(
        mut self,
        members: impl IntoIterator<Item = impl Into<Destination<P>>>,
        order: impl PoolOrder,
    ) -> Self {
        let members = self.add(members);
        if !members.is_empty() {
            self.steps.push(Step {
                members,
                order: Arc::new(order),
            });
        }
        self
    }

    /// After a failure of this kind, tries these next: a larger model after `context_length`, say, or a
    /// cheaper one after `budget_exceeded`.
    #[must_use]
    pub fn on(
        mut self,
        kind: Kind,
        destinations: impl IntoIterator<Item = impl Into<Destination<P>>>,
    ) -> Self {
        let detour = self.add(destinations);
        self.detours.push((kind, detour));
        self
    }

    /// Declares that these targets see the same stored files and responses, and make the same
    /// embeddings: two keys of one project, say, or one model under two names.
    ///
    /// Without it, a request that refers to stored state goes only to the account that has it, and an
    /// embeddings request only to targets whose model has the name of the route's first. One that tells OpenRouter who
    /// may see its prompt goes nowhere else.
    ///
    /// ```
    /// use llm_tower::{Provider, Route};
    ///
    /// let direct = Provider::new("direct", "https://api.example.com/v1")?;
    /// let relay = Provider::new("relay", "https://relay.example.com/v1")?;
    /// let route = Route::new([direct.model("embed"), relay.model("vendor/embed")])
    ///     .equivalent([direct.target("embed"), relay.target("vendor/embed")]);
    /// # Ok::<(), llm_tower::ConfigError>(())
    /// ```
    #[must_use]
    pub fn equivalent(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.equivalents.push(targets.into_iter().collect());
        self
    }

    /// Sets whether a call may have two attempts in flight: a copy of one that is stuck, or a backup beside a silent
    /// target or near a deadline. Both may be billed. With `false`, a call leaves a silent target before it tries the next.
    ///
    /// By default that is done for typed payloads, and for HTTP requests to endpoints that only answer, such as chat
    /// and embeddings. `true` adds other paths. It is never done for a request that [acts](crate::ModelRequest::acting), or has
    /// tools that the provider runs.
    #[must_use]
    pub fn race(self, races: bool) -> Self {
        Self {
            races: Some(races),
            ..self
        }
    }

    /// Sets how long a call waits for a better target before it moves on: for a wait that the target states, for its
    /// queue, and between retries. A stated wait of over 2 minutes is never waited for. Default: 5 s.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sets whether a target that has gone quiet is sent a *probe*, to tell a hang from a slow answer. Default: `true`.
    ///
    /// A probe asks the same model for 16 tokens with the same key, and has nothing of the caller's prompt. It counts
    /// against limits and budgets. Without probes, a call with no deadline waits 10 minutes for a hung target.
    #[must_use]
    pub fn probe(self, probes: bool) -> Self {
        Self { probes, ..self }
    }

    /// Gives the [probe](Self::probe) for a payload that we cannot make one for, such as an SDK's own type. `smallest`
    /// gets the caller's payload, and returns one for the same model that is quick and cheap to answer.
    ///
    /// ```
    /// use llm_tower::{Route, Target};
    ///
    /// let route: Route<String> = Route::new([Target::new("acme", "large")]).probe_with(|_| "Say OK.".to_owned());
    /// ```
    #[must_use]
    pub fn probe_with(self, smallest: impl Fn(&P) -> P + Send + Sync + 'static) -> Self {
        Self {
            own_probe: Some(Arc::new(smallest)),
            ..self
        }
    }

    /// Names tools of the provider's own that a target may go without. A request that offers such a tool otherwise
    /// skips each target that lacks it. A name covers all types that begin with it, and `web_search` every vendor's search.
    ///
    /// ```
    /// use llm_tower::{Route, Target};
    ///
    /// let route: Route = Route::new([Target::new("acme", "large")]).optional_tools(["web_search"]);
    /// ```
    #[must_use]
    pub fn optional_tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            optional_tools: OptionalTools::new(names),
            ..self
        }
    }

    /// The route that it stands for when a request names this model.
    pub(super) fn for_model(&self, model: &str) -> Self {
        let mut route = self.clone();
        for (destination, listed) in route.destinations.iter_mut().zip(&self.destinations) {
            *destination = listed.for_model(model);
            for group in route
                .equivalents
                .iter_mut()
                .filter(|group| group.contains(listed.target()))
            {
                group.push(destination.target().clone());
            }
        }
        route
    }

    pub(super) fn may_copy(&self, repeat: Repeat) -> bool {
        match repeat {
            Repeat::Never | Repeat::InTurn => false,
            Repeat::Unknown => self.races == Some(true),
            Repeat::Copy | Repeat::Overlap => self.races != Some(false),
        }
    }

    /// Whether the request may be in flight at two targets.
    pub(super) fn may_overlap(&self, repeat: Repeat) -> bool {
        repeat != Repeat::Copy && self.may_copy(repeat)
    }

    /// The target listed after this one.
    pub fn next_after(&self, target: &Target) -> Option<&Target> {
        let listed: Vec<&Target> = self.listed().map(Destination::target).collect();
        let position = listed.iter().position(|known| *known == target)?;
        let (earlier, later) = listed.split_at(position + 1);
        later.iter().copied().find(|next| !earlier.contains(next))
    }

    pub(super) fn are_equivalent(&self, one: &Target, other: &Target) -> bool {
        self.equivalents
            .iter()
            .any(|group| group.contains(one) && group.contains(other))
    }

    /// The destinations of its steps, in the order listed.
    pub(super) fn listed(&self) -> impl Iterator<Item = &Destination<P>> {
        self.steps
            .iter()
            .flat_map(|step| &self.destinations[step.members.clone()])
    }

    /// The indices of the destinations that come next after a failure of this kind.
    pub(super) fn detour(&self, kind: Kind) -> impl DoubleEndedIterator<Item = usize> {
        let detours = self.detours.iter().filter(move |(on, _)| *on == kind);
        detours.flat_map(|(_, detour)| detour.clone())
    }

    /// The target of the destination at this index.
    pub(crate) fn target(&self, index: usize) -> &Target {
        self.destinations[index].target()
    }

    fn add(
        &mut self,
        destinations: impl IntoIterator<Item = impl Into<Destination<P>>>,
    ) -> Range<usize> {
        let start = self.destinations.len();
        self.destinations
            .extend(destinations.into_iter().map(Into::into));
        start..self.destinations.len()
    }
}

impl<P> Default for Route<P> {
    fn default() -> Self {
        Self {
            destinations: Vec::new(),
            steps: Vec::new(),
            detours: Vec::new(),
            equivalents: Vec::new(),
            races: None,
            patience: DEFAULT_PATIENCE,
            probes: true,
            own_probe: None,
            optional_tools: OptionalTools::default(),
        }
    }
}

impl<P> Clone for Route<P> {
    fn clone(&self) -> Self {
        Self {
            destinations: self.destinations.clone(),
            steps: self.steps.clone(),
            detours: self.detours.clone(),
            equivalents: self.equivalents.clone(),
            own_probe: self.own_probe.clone(),
            optional_tools: self.optional_tools.clone(),
            ..*self
        }
    }
}

impl<P> fmt::Debug for Route<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Route").field(&self.destinations).finish()
    }
}
