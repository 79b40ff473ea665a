use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Extensions;
use tokio::time::Instant;

use super::alternatives::Alternatives;
use super::attempt::AttemptHandle;
use super::bounded::Bounds;
use super::event::Observer;
use super::scope::Scope;
use super::sending::Sending;
use super::settings::{CallSettings, Priority};
use super::state::{Call, WeakCall};
use super::terms::Terms;
use super::view::PayloadView;
use crate::types::credential;
use crate::types::credential::NO_CREDENTIALS;
use crate::types::error::ModelError;
use crate::types::payload::{HttpRequest, correct_content_length};
use crate::types::target::Target;
use crate::types::usage::Estimate;
use crate::util::time::later;

/// One call to a model: a thin envelope around any payload.
///
/// There is no chat schema. The payload is an [`HttpRequest`] by default, and can be an SDK's own
/// request type.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::{ModelRequest, Priority};
///
/// let body = serde_json::json!({"model": "chat", "messages": [{"role": "user", "content": "Hi"}]});
/// let request = ModelRequest::json("/chat/completions", &body)?
///     .with_timeout(Duration::from_secs(30))
///     .with_priority(Priority::High);
/// assert_eq!(request.target().model(), "chat");
/// # Ok::<(), llm_tower::ModelError>(())
/// ```
///
/// The setters also work in a layer at any depth. There they add to the call that is under way: the
/// earlier deadline and the lower cap hold, and any of its scopes can end it. A tenant, a priority or an
/// estimate counts only for the layers below the one that sets it.
///
/// Inside a layer, a clone is another attempt of the same call. To have two in flight at once, send
/// two clones and not the original.
#[derive(Clone)]
pub struct ModelRequest<P = HttpRequest> {
    pub(super) payload: P,
    view: Option<Arc<dyn PayloadView<P>>>,
    pub(super) envelope: Envelope,
}

/// What the caller sets.
impl<P> ModelRequest<P> {
    /// A request for a target, or for a [route](Target::route). It is in the [`Scope`] that is running.
    pub fn new(target: Target, payload: P) -> Self {
        let in_scope = |scope| {
            Arc::new(CallSettings {
                scope_at_creation: Some(scope),
                ..CallSettings::default()
            })
        };
        let envelope = Envelope {
            target,
            estimate: None,
            extensions: Extensions::new(),
            settings: Scope::current().map(in_scope),
            link: Link::New,
            alternatives: None,
            is_bounded: false,
            credentials: None,
            is_edited: true,
        };
        Self {
            payload,
            view: None,
            envelope,
        }
    }

    /// Sets the time by which the whole answer, or a stream's first token, must have come.
    #[must_use]
    pub fn with_deadline(mut self, deadline: Instant) -> Self {
        self.settings_mut().deadline = Some(deadline);
        self.adding_to_call(|call| call.tighten_bounds(Some(deadline), None))
    }

    /// Sets the deadline, counted from now. It covers the whole call, so Fallback turns to the next target while
    /// that still has time to answer.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        self.with_deadline(later(Instant::now(), timeout))
    }

    /// Caps the requests that all layers together may send for this call. At least one is sent.
    #[must_use]
    pub fn with_max_attempts(mut self, attempts: u32) -> Self {
        let cap = Some(attempts.max(1));
        self.settings_mut().max_attempts = cap;
        self.adding_to_call(|call| call.tighten_bounds(None, cap))
    }

    /// Sets the rank in a limiter's queue.
    #[must_use]
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.settings_mut().priority = priority;
        self
    }

    /// Gives a token count, in place of the built-in estimate.
    #[must_use]
    pub fn with_estimate(mut self, estimate: Estimate) -> Self {
        self.envelope.estimate = Some(estimate);
        self
    }

    /// Tells the layers about the payload. An HTTP request needs none.
    #[must_use]
    pub fn with_view(mut self, view: Arc<dyn PayloadView<P>>) -> Self {
        self.view = Some(view);
        self
    }

    /// Puts the call in a scope, which can end it and which sets its deadline and run budget.
    #[must_use]
    pub fn with_scope(mut self, scope: &Scope) -> Self {
        self.settings_mut().scope = Some(scope.clone());
        self.adding_to_call(|call| call.add_scope(scope))
    }

    /// Names who pays, for budgets per tenant.
    #[must_use]
    pub fn with_tenant(mut self, tenant: impl Into<String>) -> Self {
        let tenant: Arc<str> = tenant.into().into();
        self.settings_mut().tenant = Some(tenant.clone());
        self.adding_to_call(|call| call.set_tenant(tenant))
    }

    /// Calls with the same key prefer the same member of a pool, which keeps its prompt cache warm.
    #[must_use]
    pub fn with_affinity(mut self, key: impl Into<String>) -> Self {
        self.settings_mut().affinity = Some(key.into());
        self
    }

    /// Says whether the request *acts*, so that sending it twice could do something twice. One that acts is never
    /// sent again once it may have arrived, and its error then [says so](ModelError::may_have_run).
    ///
    /// By default an HTTP request acts if it has the provider call MCP tools or run code in a kept container, sets
    /// `background` or `conversation`, or creates something, such as a batch or a file. Other payloads do not.
    ///
    /// ```
    /// use llm_tower::{ModelRequest, Target};
    ///
    /// let request = ModelRequest::new(Target::route("agent"), "Send the invoice.").acting(true);
    /// ```
    #[must_use]
    pub fn acting(mut self, acts: bool) -> Self {
        self.settings_mut().acts = Some(acts);
        self.adding_to_call(|call| call.set_acts(acts))
    }

    /// Adds an observer for this call alone.
    #[must_use]
    pub fn with_observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.settings_mut().observers.push(observer.clone());
        self.adding_to_call(|call| call.add_observer(&observer))
    }

    fn settings_mut(&mut self) -> &mut CallSettings {
        Arc::make_mut(self.envelope.settings.get_or_insert_default())
    }

    fn adding_to_call(self, add: impl FnOnce(&Call)) -> Self {
        if let Some(call) = self.call_under_way() {
            add(&call);
        }
        self
    }

    fn call_under_way(&self) -> Option<Call> {
        match &self.envelope.link {
            Link::New => None,
            Link::Begun(call) => Some(call.clone()),
            Link::Own(attempt) | Link::ClonedFrom(attempt) => Some(attempt.call().clone()),
            Link::Sent(call) => call.upgrade(),
        }
    }
}

/// What anyone can read and change.
impl<P> ModelRequest<P> {
    /// Who is called. Below Fallback, this attempt's target.
    pub fn target(&self) -> &Target {
        &self.envelope.target
    }

    /// Changes who is called. A target with no credential takes that of an HTTP payload.
    pub fn set_target(&mut self, target: Target) {
        self.envelope.target = target;
        self.envelope.credentials = None;
        self.envelope.is_edited = true;
    }

    /// The payload.
    pub fn payload(&self) -> &P {
        &self.payload
    }

    /// The payload, for rewriting. The layers below correct its `content-length`, and if you change its
    /// key they keep their state under the new one.
    pub fn payload_mut(&mut self) -> &mut P {
        self.envelope.is_edited = true;
        &mut self.payload
    }

    /// Unwraps the payload.
    pub fn into_payload(self) -> P {
        self.payload
    }

    /// Changes the payload, even to another type. It stays the same attempt of the same call, and loses any
    /// [view](Self::with_view) that it was given.
    pub fn map_payload<Q>(mut self, change: impl FnOnce(P) -> Q) -> ModelRequest<Q> {
        self.envelope.is_edited = true;
        ModelRequest {
            payload: change(self.payload),
            view: None,
            envelope: self.envelope,
        }
    }

    /// Values of your own that travel with the request.
    pub fn extensions(&self) -> &Extensions {
        &self.envelope.extensions
    }

    /// The extensions, for changing.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.envelope.extensions
    }

    /// Who pays.
    pub fn tenant(&self) -> Option<&str> {
        self.envelope.settings.as_ref()?.tenant.as_deref()
    }

    /// What the tenant is allowed, below a [`TenantLayer`](crate::tenant::TenantLayer).
    pub fn terms(&self) -> Option<&Terms> {
        self.extensions().get::<Arc<Terms>>().map(Arc::as_ref)
    }

    /// The rank in a limiter's queue.
    pub fn priority(&self) -> Priority {
        self.envelope
            .settings
            .as_ref()
            .map(|settings| settings.priority)
            .unwrap_or_default()
    }

    /// Whether it is a [probe](crate::Route::probe), which Fallback sends and no caller waits for.
    pub fn is_probe(&self) -> bool {
        let settings = self.envelope.settings.as_ref();
        settings.is_some_and(|settings| settings.probe_of.is_some())
    }

    /// The key that keeps it on one member of a pool.
    pub fn affinity(&self) -> Option<&str> {
        self.envelope.settings.as_ref()?.affinity.as_deref()
    }

    /// The call's deadline. Before any layer has begun the call, only one that was set on the request.
    pub fn deadline(&self) -> Option<Instant> {
        match self.call_under_way() {
            Some(call) => Some(call.deadline()),
            None => self.envelope.settings.as_ref()?.deadline,
        }
    }

    /// The scope that the call is in.
    pub fn scope(&self) -> Option<Scope> {
        match self.call_under_way() {
            Some(call) => call.scope(),
            None => CallSettings::starting_scope(self.envelope.settings.as_deref()),
        }
    }

    /// The token count that [`with_estimate`](Self::with_estimate) gave, if any.
    pub fn given_estimate(&self) -> Option<Estimate> {
        self.envelope.estimate
    }

    pub(crate) fn given_view(&self) -> Option<&dyn PayloadView<P>> {
        self.view.as_deref()
    }

    pub(crate) fn is_marked_as_acting(&self) -> Option<bool> {
        match self.call_under_way() {
            Some(call) => call.is_marked_as_acting(),
            None => self.envelope.settings.as_ref()?.acts,
        }
    }

    /// Changes that count. `None` goes back to the built-in estimate.
    pub fn set_estimate(&mut self, estimate: Option<Estimate>) {
        self.envelope.estimate = estimate;
    }

    /// Where else the call could go. `None` unless a Fallback above has chosen the target.
    pub fn alternatives(&self) -> Option<Alternatives> {
        self.envelope.alternatives
    }

    /// Tells the layers below where else the call could go.
    pub fn set_alternatives(&mut self, alternatives: Alternatives) {
        self.envelope.alternatives = Some(alternatives);
    }
}

/// What layers use to take part in the call.
impl<P: 'static> ModelRequest<P> {
    /// Takes the request in hand. A layer calls this first, and wraps its future with the result.
    ///
    /// The outermost layer to do so enforces the call's deadline and scope. And until a layer passes
    /// the request on, those above know that it has not been sent.
    pub fn begin(&mut self) -> Bounds {
        self.absorb_edits();
        if let Link::Own(attempt) | Link::ClonedFrom(attempt) = &self.envelope.link {
            attempt.take_back();
        }
        let is_outermost = !std::mem::replace(&mut self.envelope.is_bounded, true);
        Bounds(is_outermost.then(|| self.call().clone()))
    }

    /// The state that all layers share for this call.
    pub fn call(&mut self) -> &Call {
        let Envelope {
            link,
            target,
            settings,
            ..
        } = &mut self.envelope;
        if matches!(link, Link::New | Link::Sent(_)) {
            *link = Link::Begun(Call::start(target, settings.as_deref()));
        }
        match link {
            Link::Begun(call) => call,
            Link::Own(attempt) | Link::ClonedFrom(attempt) => attempt.call(),
            Link::New | Link::Sent(_) => unreachable!("the call has just begun"),
        }
    }

    /// The state of this attempt. A request that is turned to another target is a new one.
    pub fn attempt(&mut self) -> &AttemptHandle {
        self.absorb_edits();
        if !matches!(self.envelope.link, Link::Own(_)) {
            self.envelope.link = Link::Own(self.take_attempt());
        }
        match &self.envelope.link {
            Link::Own(attempt) => attempt,
            _ => unreachable!("the request has just been given an attempt"),
        }
    }

    fn take_attempt(&mut self) -> AttemptHandle {
        let Envelope {
            link,
            target,
            settings,
            ..
        } = &mut self.envelope;
        match std::mem::replace(link, Link::New) {
            Link::Own(attempt) => attempt,
            Link::ClonedFrom(parent) => parent.into_child(target),
            Link::Begun(call) => AttemptHandle::first(call, target),
            Link::New | Link::Sent(_) => {
                AttemptHandle::first(Call::start(target, settings.as_deref()), target)
            }
        }
    }

    /// Says that the request is about to leave for the provider. It fails if the call has ended, or has
    /// no time or attempt left.
    pub fn send(&mut self) -> Result<Sending, ModelError> {
        self.absorb_edits();
        let attempt = self.take_attempt();
        self.envelope.link = Link::Sent(attempt.call().downgrade());
        self.envelope.is_bounded = false;
        self.envelope.alternatives = None;
        Sending::start(attempt)
    }

    /// The payload, if it is HTTP. It is for a layer whose work is with the protocol itself, as Classify's is.
    pub fn http(&self) -> Option<&HttpRequest> {
        (&self.payload as &dyn Any).downcast_ref()
    }

    /// The same, for changes that leave the body's length and the credentials as they are.
    pub(crate) fn http_mut(&mut self) -> Option<&mut HttpRequest> {
        (&mut self.payload as &mut dyn Any).downcast_mut()
    }

    /// Whether it is sent with this key. A payload that is not HTTP cannot be read, so its target must name the key.
    pub(crate) fn carries_key(&self, key: &str) -> bool {
        let is_in_payload = self
            .http()
            .is_some_and(|http| credential::carries(http, key));
        is_in_payload || *self.target() == self.target().with_credential(key)
    }

    /// A clone for one of a route's targets. The target keeps the credential that it names, unless a rewrite
    /// later changes the payload's key.
    pub(crate) fn clone_for(&self, target: &Target) -> Self
    where
        P: Clone,
    {
        let own = &self.envelope;
        let envelope = Envelope {
            target: target.clone(),
            extensions: own.extensions.clone(),
            settings: own.settings.clone(),
            link: own.link.clone(),
            credentials: target
                .credential()
                .map_or(Some(NO_CREDENTIALS), |_| own.credentials),
            is_edited: true,
            ..*own
        };
        Self {
            payload: self.payload.clone(),
            view: self.view.clone(),
            envelope,
        }
    }

    /// Makes this request a probe. Each clone of it then starts a call of its own, with the payers and
    /// observers of the present call.
    pub(crate) fn into_probe(mut self) -> Self {
        self.envelope.settings = Some(Arc::new(self.call().probe_settings()));
        self.envelope.link = Link::New;
        self.envelope.estimate = None;
        self.envelope.is_bounded = false;
        self.envelope.alternatives = Some(Alternatives::default());
        self
    }

    /// Has the next layer enforce the call's bounds, since the future that did so has ended.
    pub(crate) fn hand_bounds_down(&mut self) {
        self.envelope.is_bounded = false;
    }

    /// Says which credentials the target stands for, by their digest.
    pub(crate) fn expect_credentials(&mut self, digest: u64) {
        self.envelope.credentials = Some(digest);
    }

    /// Brings the length, the target and the attempt up to date with what a layer has changed.
    pub(crate) fn absorb_edits(&mut self) {
        if !std::mem::take(&mut self.envelope.is_edited) {
            return;
        }
        if let Some(http) = (&mut self.payload as &mut dyn Any).downcast_mut::<HttpRequest>() {
            correct_content_length(http);
            self.envelope.follow_credentials(http);
        }
        if let Link::Own(attempt) = &self.envelope.link
            && *attempt.target() != self.envelope.target
        {
            self.envelope.link = Link::ClonedFrom(attempt.clone());
        }
    }
}

impl<P> fmt::Debug for ModelRequest<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelRequest")
            .field("target", self.target())
            .finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(super) struct Envelope {
    pub target: Target,
    pub estimate: Option<Estimate>,
    pub extensions: Extensions,
    pub settings: Option<Arc<CallSettings>>,
    pub link: Link,
    pub alternatives: Option<Alternatives>,
    /// A layer above enforces the call's bounds.
    pub is_bounded: bool,
    /// The digest of the credentials that the target stands for. `None` until a layer has looked.
    pub credentials: Option<u64>,
    /// The payload or the target may have changed since then.
    pub is_edited: bool,
}

impl Envelope {
    /// Makes the target name the credential that the payload carries, so that one key's failures never
    /// shut out another. A credential that the caller named stands until the payload's changes.
    pub(super) fn follow_credentials(&mut self, http: &HttpRequest) {
        let sent = credential::digest(http.headers(), http.uri().query());
        let expected = match self.credentials.replace(sent) {
            Some(expected) => expected,
            None if self.target.credential().is_some() => sent,
            None => NO_CREDENTIALS,
        };
        if sent != expected && !self.target.is_route() {
            self.target = self.target.under(credential::sent_by(http).as_deref());
        }
    }
}

/// How a request is tied to its call.
pub(super) enum Link {
    /// No layer has seen it.
    New,
    /// Its call has begun, and no layer has needed an attempt yet.
    Begun(Call),
    Own(AttemptHandle),
    /// It is a clone of this attempt's request, and gets an attempt of its own when it needs one.
    ClonedFrom(AttemptHandle),
    /// It has been sent. Setters still reach its call, but a stack further down begins a new one.
    Sent(WeakCall),
}

impl Clone for Link {
    fn clone(&self) -> Self {
        match self {
            Self::New => Self::New,
            Self::Begun(call) => Self::Begun(call.clone()),
            Self::Own(attempt) | Self::ClonedFrom(attempt) => Self::ClonedFrom(attempt.clone()),
            Self::Sent(call) => Self::Sent(call.clone()),
        }
    }
}
