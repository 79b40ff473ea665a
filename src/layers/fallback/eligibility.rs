//! Which of a route's targets would give an answer that means the same.

use super::route::Route;
use super::tenant_keys::may_serve;
use crate::call::owners::Owners;
use crate::call::request::ModelRequest;
use crate::dialect::request::stored::References;
use crate::provider::destination::Destination;
use crate::types::target::Target;

/// A target that must not get the request, and what it could not take.
pub(super) struct Skipped {
    pub target: Target,
    pub reason: String,
}

/// The route's targets that the request must not go to. For most requests there are none.
pub(super) fn skipped<P: 'static>(
    route: &Route<P>,
    request: &ModelRequest<P>,
    owners: &Owners,
) -> Vec<Skipped> {
    let is_paid_for = |destination: &Destination<P>| may_serve(request, destination.target());
    let is_usable = |destination: &&Destination<P>| {
        destination.has_endpoint_for(request) && is_paid_for(destination)
    };
    let Some(first) = route
        .listed()
        .find(is_usable)
        .filter(|_| route.destinations.len() > 1)
    else {
        return Vec::new();
    };
    let is_embedding = request.is_embedding();
    let references = request.stored_state();
    let owner = references
        .as_ref()
        .map(|references| owner(route, references, owners).unwrap_or(first));

    let trusted = request.restricts_providers().then(|| {
        let heeding = route.listed().find(|destination| destination.heeds_routing);
        heeding.unwrap_or(first)
    });

    let mut skipped: Vec<Skipped> = Vec::new();
    for destination in &route.destinations {
        let reason = if !is_paid_for(destination) {
            "the call of a tenant that has brought keys only for other providers".to_owned()
        } else if let Some((references, owner)) = references.as_ref().zip(owner)
            && !shares_account(route, destination, owner)
        {
            format!(
                "`{}`, which refers to what {} has stored",
                references.field,
                owner.target()
            )
        } else if let Some(trusted) = trusted
            && !destination.heeds_routing
            && !shares_account(route, destination, trusted)
        {
            format!(
                "a prompt whose `provider` tells {} who may see it",
                trusted.target()
            )
        } else if is_embedding && !embeds_alike(route, destination, first) {
            format!(
                "an embeddings request, since its vectors would not match those of {}",
                first.target()
            )
        } else {
            continue;
        };
        skipped.push(Skipped {
            target: destination.target().clone(),
            reason,
        });
    }
    skipped
}

/// The destination on the account that is remembered to have made the state.
fn owner<'r, P>(
    route: &'r Route<P>,
    references: &References,
    owners: &Owners,
) -> Option<&'r Destination<P>> {
    references.ids.iter().find_map(|id| {
        let maker = owners.get(id)?;
        let itself = route
            .destinations
            .iter()
            .find(|destination| *destination.target() == maker);
        itself.or_else(|| {
            route
                .destinations
                .iter()
                .find(|destination| destination.target().has_account_of(&maker))
        })
    })
}

fn shares_account<P>(
    route: &Route<P>,
    destination: &Destination<P>,
    owner: &Destination<P>,
) -> bool {
    // A hook can send any key, so its target's name does not tell its account.
    let is_as_named = !destination.has_hooks && !owner.has_hooks;
    destination.target() == owner.target()
        || is_as_named && destination.target().has_account_of(owner.target())
        || route.are_equivalent(destination.target(), owner.target())
}

fn embeds_alike<P>(route: &Route<P>, destination: &Destination<P>, first: &Destination<P>) -> bool {
    destination.target().model() == first.target().model()
        || route.are_equivalent(destination.target(), first.target())
}
