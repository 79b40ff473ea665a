//! OpenRouter's `provider` field, by which a request says who may see its prompt.

use crate::dialect::json::view::Json;

/// Whether it rules some providers out, and does not only rank them.
pub(crate) fn restricts_providers(routing: Json<'_>) -> bool {
    let fields = routing.fields();
    let has_list = ["only", "ignore"]
        .iter()
        .any(|key| fields.get(key).is_filled());
    has_list || fields.get("allow_fallbacks").raw() == "false" || forbids_retention(routing)
}

pub(crate) fn forbids_retention(routing: Json<'_>) -> bool {
    routing.get("zdr").is_filled() || routing.get("data_collection").word() == "deny"
}
