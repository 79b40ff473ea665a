//! Tools, and choices of tools, that a server does not take. Each function says whether it changed anything.

use super::complaint::Complaint;
use crate::dialect::json::tree::Node;
use crate::dialect::json::view::Fields;
use crate::dialect::request::optional_tools::OptionalTools;

/// Requires a call and offers no other tool, which means the same as naming it.
pub(crate) fn offer_only_named(body: &mut Node<'_>) -> bool {
    const NAME: &[&str] = &["function", "name"];
    let Some(name) = body
        .child("tool_choice")
        .and_then(|choice| choice.json_at(NAME))
    else {
        return false;
    };
    let is_named = |tool: &Node<'_>| tool.clone().json_at(NAME).as_ref() == Some(&name);
    if !body
        .list("tools")
        .is_some_and(|tools| tools.iter().any(is_named))
    {
        return false;
    }
    body.retain("tools", is_named);
    body.set("tool_choice", "required");
    true
}

/// The type of an optional tool which a refusal names.
pub(crate) fn optional_refused(
    complaint: &Complaint<'_>,
    body: &Fields<'_>,
    optional: &OptionalTools,
) -> Option<String> {
    let kinds = body
        .get("tools")
        .items()
        .into_iter()
        .map(|tool| tool.get("type").word());
    let (_, kind) = kinds
        .enumerate()
        .filter(|(_, kind)| optional.include(kind))
        .find(|(index, kind)| {
            complaint.has_any(&[kind, &format!("tools[{index}]"), &format!("tools.{index}.")])
        })?;
    Some(kind.to_owned())
}
