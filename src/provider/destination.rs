//! A target, and how a request is rewritten for it.

use std::fmt;
use std::sync::Arc;

use crate::call::extensions::WithholdClientKeys;
use crate::call::owners::Owners;
use crate::call::request::ModelRequest;
use crate::dialect::fixes::parameters::{self, Parameters};
use crate::dialect::formats::api::Api;
use crate::dialect::formats::endpoint;
use crate::dialect::request::probe::Probe;
use crate::dialect::request::scan::Scan;
use crate::types::error::ModelError;
use crate::types::hook::contain;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

type Rewrite<P> = Arc<dyn Fn(&mut ModelRequest<P>) -> Result<(), ModelError> + Send + Sync>;

type OfModel<P> = Arc<dyn Fn(&str) -> Destination<P> + Send + Sync>;

/// A target, and how to rewrite a request for it. Over HTTP, get one from
/// [`Provider::model`](crate::Provider::model).
pub struct Destination<P = HttpRequest> {
    target: Target,
    rewrites: Vec<Rewrite<P>>,
    /// Whether any of the rewrites is the application's own.
    pub(crate) has_hooks: bool,
    /// The format that it speaks, if it is a provider's model.
    pub(crate) api: Option<Api>,
    pub(crate) weight: u32,
    /// Whether it keeps to a request's rules on who may see the prompt, as OpenRouter does.
    pub(crate) heeds_routing: bool,
    /// Set if it stands for any model of its provider. It gives the destination of one.
    pub(super) of_model: Option<OfModel<P>>,
    probe: Probe,
}

impl<P> Destination<P> {
    /// A destination that changes only the request's target.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            rewrites: Vec::new(),
            has_hooks: false,
            api: None,
            weight: 1,
            heeds_routing: false,
            of_model: None,
            probe: Probe::default(),
        }
    }

    /// A destination whose one rewrite sends the request where its target says.
    pub(super) fn addressed(
        target: Target,
        api: Api,
        probe: Probe,
        address: impl Fn(&mut ModelRequest<P>) -> Result<(), ModelError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            rewrites: vec![Arc::new(address)],
            api: Some(api),
            probe,
            ..Self::new(target)
        }
    }

    /// Adds a hook, which runs after earlier ones on a fresh copy of the caller's request.
    /// An error from it stands for this target's answer, and nothing is sent. It can also run on copies that
    /// are not sent: to see whether it adds tools that the provider runs, and to address a probe.
    ///
    /// It sees the body in the caller's format. For a field in the target's own, use [`set`](Self::set).
    ///
    /// If it sets a key, such as a tenant's, each key gets its own circuit and limits.
    #[must_use]
    pub fn rewrite(
        mut self,
        hook: impl Fn(&mut ModelRequest<P>) -> Result<(), ModelError> + Send + Sync + 'static,
    ) -> Self {
        self.rewrites.push(Arc::new(hook));
        self.has_hooks = true;
        self
    }

    /// Sets its share of a pool's traffic. With 0 it is used only when no other member has room. Default: 1.
    #[must_use]
    pub fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    pub(crate) fn takes_any_model(&self) -> bool {
        self.of_model.is_some()
    }

    /// The destination that it stands for when a request names this model.
    pub(crate) fn for_model(&self, model: &str) -> Self {
        let Some(of_model) = &self.of_model else {
            return self.clone();
        };
        let mut destination = of_model(model);
        // The first rewrite is the address, and the rest are hooks.
        destination.rewrites.extend_from_slice(&self.rewrites[1..]);
        Self {
            has_hooks: self.has_hooks,
            weight: self.weight,
            ..destination
        }
    }

    /// Who it calls.
    pub fn target(&self) -> &Target {
        &self.target
    }
}

impl Destination {
    /// Sets a top-level field of each request for an answer, in the target's own format and after any translation. An
    /// object is merged with the request's own, unless it has a `type`.
    ///
    /// ```
    /// use llm_tower::Provider;
    ///
    /// let thinking = serde_json::json!({"type": "adaptive"});
    /// let backup = Provider::preset("anthropic", None)?.model("small").set("thinking", thinking).remove("temperature");
    /// # Ok::<(), llm_tower::ConfigError>(())
    /// ```
    #[must_use]
    pub fn set(self, field: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.changing(field.into(), Some(value.into()))
    }

    /// Removes a top-level field, in the same way.
    #[must_use]
    pub fn remove(self, field: impl Into<String>) -> Self {
        self.changing(field.into(), None)
    }

    fn changing(mut self, field: String, value: Option<serde_json::Value>) -> Self {
        self.rewrites.push(Arc::new(move |request| {
            parameters::change(request.payload_mut(), &field, value.as_ref());
            Ok(())
        }));
        self
    }
}

/// What the destinations of one set of routes must know of each other's accounts.
#[derive(Clone)]
pub(crate) struct RouteAccounts {
    /// The provider that any key in the HTTP client's default headers is for.
    pub clients_provider: Option<String>,
    pub owners: Owners,
    /// With only one account, it does not matter who made stored state.
    pub are_several: bool,
}

impl<P: 'static> Destination<P> {
    /// Runs its rewrites on a copy of the caller's request.
    pub(crate) fn apply(
        &self,
        request: &mut ModelRequest<P>,
        accounts: &RouteAccounts,
    ) -> Result<(), ModelError> {
        let callers_host = request
            .http()
            .and_then(|http| http.uri().authority().cloned());
        request.expand_recalled();
        let before_hooks = request
            .http()
            .filter(|_| self.has_hooks)
            .map(|http| Scan::peek(http).into_owned());
        for rewrite in &self.rewrites {
            contain("rewrite", || rewrite(request))??;
        }
        let Some(http) = request.http_mut() else {
            return Ok(());
        };
        if let Some(before) = &before_hooks {
            parameters::keep_from_translation(http, before);
        }
        let is_clients_own = match callers_host {
            Some(host) => http.uri().authority() == Some(&host),
            None => accounts.clients_provider.as_deref() == Some(self.target.provider()),
        };
        if !is_clients_own {
            http.extensions_mut().insert(WithholdClientKeys);
        }
        if accounts.are_several {
            http.extensions_mut().insert(accounts.owners.clone());
        }
        Ok(())
    }

    /// False where the request's path is one that only other vendors have.
    pub(crate) fn has_endpoint_for(&self, request: &ModelRequest<P>) -> bool {
        let known = self.api.zip(request.http());
        known.is_none_or(|(api, http)| !api.lacks(endpoint::suffix(http.uri().path())))
    }

    /// Turns a request that is addressed to it into its probe. Returns false if we know of none.
    pub(crate) fn make_probe(&self, request: &mut ModelRequest<P>) -> bool {
        request.http_mut().is_some_and(|http| {
            Parameters::forget(http);
            self.probe.replace(http)
        })
    }
}

impl<P> From<Target> for Destination<P> {
    fn from(target: Target) -> Self {
        Self::new(target)
    }
}

impl<P> Clone for Destination<P> {
    fn clone(&self) -> Self {
        Self {
            target: self.target.clone(),
            rewrites: self.rewrites.clone(),
            probe: self.probe.clone(),
            of_model: self.of_model.clone(),
            ..*self
        }
    }
}

impl<P> fmt::Debug for Destination<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)
    }
}
