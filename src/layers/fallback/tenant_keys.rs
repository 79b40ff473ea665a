//! Keeps the operator from paying for a call that its tenant meant to pay for with a key of its own.
//!
//! A [`Provider`](crate::Provider) puts the tenant's key on the request. Any other way to a target must show that
//! the request carries it.

use std::collections::HashSet;

use crate::call::extensions::TenantKeysChecked;
use crate::call::request::ModelRequest;
use crate::provider::destination::Destination;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::target::Target;

pub(super) struct KeyCheck {
    /// The names of the providers on all routes.
    providers: HashSet<String>,
}

impl KeyCheck {
    pub(super) fn new<'a>(targets: impl Iterator<Item = &'a Target>) -> Self {
        let providers = targets.map(|target| target.provider().to_owned());
        Self {
            providers: providers.collect(),
        }
    }

    /// Checks a request that has been rewritten for this destination.
    pub(super) fn check_routed<P: 'static>(
        &self,
        request: &mut ModelRequest<P>,
        destination: &Destination<P>,
    ) -> Result<(), ModelError> {
        let Some(terms) = request
            .terms()
            .filter(|terms| terms.keys().next().is_some())
        else {
            return Ok(());
        };
        let target = destination.target();
        let own_key = terms.key_for(target.provider());
        let unknown_provider = names_on_keys(request).find(|name| !self.providers.contains(*name));
        // The name may be a misspelling of this target's.
        if own_key.is_none()
            && let Some(provider) = unknown_provider
        {
            return Err(refusal(format!(
                "the tenant has a key for `{provider}`, which is on no route"
            )));
        }
        if !may_serve(request, target) {
            let message = format!(
                "the tenant has brought keys, but none for {target}, and its terms do not allow the operator's"
            );
            return Err(ModelError::refusal(
                Kind::Authentication,
                "no_tenant_key",
                message,
            ));
        }
        if let Some(key) = own_key
            && destination.api.is_none()
            && !request.carries_key(key)
        {
            return Err(refusal(format!(
                "the tenant has a key for {target}, which is no `Provider`'s model, and no hook has set that key"
            )));
        }
        if unknown_provider.is_none() {
            request.extensions_mut().insert(TenantKeysChecked);
        }
        Ok(())
    }
}

/// False where the operator would pay against the tenant's terms. A route's own targets are asked in their turn.
pub(super) fn may_serve<P>(request: &ModelRequest<P>, target: &Target) -> bool {
    target.is_route()
        || request
            .terms()
            .is_none_or(|terms| terms.allows_provider(target.provider()))
}

/// Without a route we cannot tell whose API the request is for, so any of the tenant's keys may be meant for it.
pub(super) fn check_unrouted<P: 'static>(request: &ModelRequest<P>) -> Result<(), ModelError> {
    let Some(terms) = request.terms() else {
        return Ok(());
    };
    if names_on_keys(request).next().is_none()
        || terms.keys().any(|(_, key)| request.carries_key(key))
    {
        return Ok(());
    }
    Err(refusal(format!(
        "the tenant has its own key, but the request for {} takes no route and does not carry that key",
        request.target()
    )))
}

/// The providers that the tenant's keys name, unless a Fallback above has found them all.
fn names_on_keys<P>(request: &ModelRequest<P>) -> impl Iterator<Item = &str> {
    let are_known = request.extensions().get::<TenantKeysChecked>().is_some();
    let terms = request.terms().filter(|_| !are_known);
    terms
        .into_iter()
        .flat_map(|terms| terms.keys())
        .map(|(provider, _)| provider)
}

fn refusal(message: String) -> ModelError {
    ModelError::refusal(Kind::Authentication, "unknown_provider", message)
}
