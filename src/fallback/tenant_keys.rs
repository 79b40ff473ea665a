//! Keeps the operator from paying for a call that its tenant meant to pay for with a key of its own.

use std::collections::HashSet;

use crate::call::request::ModelRequest;
use crate::call::terms::Terms;
use crate::types::credential;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::target::Target;

pub(super) struct KeyCheck {
    /// The names of the providers that can be given a tenant's key.
    providers: HashSet<String>,
}

impl KeyCheck {
    pub(super) fn new<'a>(providers: impl Iterator<Item = &'a str>) -> Self {
        Self {
            providers: providers.map(str::to_owned).collect(),
        }
    }

    /// A key for a provider that we do not know may be a misspelling of this target's.
    pub(super) fn on_route<P>(
        &self,
        request: &ModelRequest<P>,
        target: &Target,
    ) -> Result<(), ModelError> {
        let Some(terms) = own_terms(request) else {
            return Ok(());
        };
        let is_known = |provider: &str| self.providers.contains(provider);
        if is_known(target.provider()) && terms.key_for(target.provider()).is_some() {
            return Ok(());
        }
        match terms.keys().find(|(provider, _)| !is_known(provider)) {
            Some((provider, _)) => Err(refusal(format!(
                "the tenant has a key for `{provider}`, which is no `Provider` on any route"
            ))),
            None => Ok(()),
        }
    }
}

/// Only a route puts a tenant's key on a request. Without one, we cannot even tell whose API the request is for.
pub(super) fn check_unrouted<P: 'static>(request: &ModelRequest<P>) -> Result<(), ModelError> {
    let Some(terms) = own_terms(request) else {
        return Ok(());
    };
    let is_carried = |key: &str| {
        request.http().is_some_and(|http| {
            let mut carried = credential::keys(http.headers(), http.uri().query());
            carried.any(|carried| carried == key.as_bytes())
        })
    };
    if terms.keys().next().is_none() || terms.keys().any(|(_, key)| is_carried(key)) {
        return Ok(());
    }
    Err(refusal(format!(
        "the tenant has its own key, but the request for {} takes no route and does not carry that key",
        request.target()
    )))
}

fn own_terms<P>(request: &ModelRequest<P>) -> Option<&Terms> {
    request.terms().filter(|terms| !terms.is_borrowed)
}

fn refusal(message: String) -> ModelError {
    ModelError::refusal(Kind::Authentication, "unknown_provider", message)
}
