//! Writes out what a Responses request refers to, for a target that does not hold it.
//!
//! A request names an earlier response, which stands for the whole conversation so far, or single items of earlier
//! answers. A target that holds what is named gets the name. Any other gets the items, without their ids and without
//! another vendor's reasoning.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::scan::edit_body;
use crate::call::request::ModelRequest;
use crate::dialect::fixes::invented::is_invented;
use crate::dialect::json::tree::{Node, field, without};
use crate::dialect::json::view::{Fields, Json};
use crate::types::changes::Changes;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

pub(crate) const PREVIOUS: &str = "previous_response_id";

/// What is remembered of one response, or of one item of its output.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// The target that has stored it too. `None` for a translated answer.
    pub holder: Option<Target>,
    /// The response that came before it.
    pub previous: Option<String>,
    /// A list of items. For a response, that is its request's input and then its output.
    pub items: Box<RawValue>,
}

impl Record {
    pub(crate) fn items(&self) -> Vec<Json<'_>> {
        Json::from(&*self.items).items()
    }

    fn is_held_by(&self, target: Option<&Target>) -> bool {
        let both = self.holder.as_ref().zip(target);
        both.is_some_and(|(holder, target)| holder.has_account_of(target.listed()))
    }
}

/// The id of an item that stands for content which is stored elsewhere.
pub(crate) fn reference<'a>(item: &Fields<'a>) -> Option<Cow<'a, str>> {
    let is_reference = match &*item.get("type").text().unwrap_or_default() {
        "item_reference" => true,
        "" => !item.get("role").is_present(),
        _ => false,
    };
    item.get("id")
        .text()
        .filter(|id| is_reference && !id.is_empty())
}

/// A request's `input` as items. It may be a bare string.
pub(crate) fn input_items(input: Json<'_>) -> Vec<Node<'_>> {
    if input.is_text() {
        vec![field("role", "user").with("content", input)]
    } else {
        input.items().into_iter().map(Node::from).collect()
    }
}

#[derive(Default)]
pub(crate) struct Memories {
    /// The responses that lead up to the request, the oldest first. Empty unless all are remembered.
    pub responses: Vec<Record>,
    /// The items that it or those refer to, by their ids.
    pub items: HashMap<String, Record>,
}

/// An extension on an HTTP request that holds the earlier turns which it refers to.
///
/// [`ConversationLayer`](crate::conversation::ConversationLayer) adds it, and Fallback [uses](Self::expand) it for each target.
#[derive(Clone)]
pub struct Recalled(pub(crate) Arc<Memories>);

impl Recalled {
    /// Replaces the request's references with what they stand for, unless this target holds that. With no target, it
    /// replaces all that it can.
    pub fn expand(&self, request: &mut HttpRequest, target: Option<&Target>) {
        let Memories { responses, .. } = &*self.0;
        let needs_history = responses
            .last()
            .is_some_and(|last| !last.is_held_by(target));
        let is_changed = edit_body(request, |body| {
            let own = body.json_at(&["input"]).unwrap_or_default();
            let own = Json::known_valid(&own);
            let mut input = Vec::new();
            for response in responses.iter().filter(|_| needs_history) {
                self.add_all(response, target, &mut input);
            }
            let mut has_expanded = needs_history;
            for item in input_items(own) {
                match self.unheld(&item.to_text(), target) {
                    Some(record) => {
                        self.add_all(record, target, &mut input);
                        has_expanded = true;
                    }
                    None => input.push(item),
                }
            }
            if needs_history {
                body.remove(PREVIOUS);
            }
            body.set("input", Node::Raw(Node::List(input).to_text().into()));
            has_expanded
        });
        if is_changed {
            Changes::note(
                request,
                if needs_history {
                    PREVIOUS
                } else {
                    "item_reference"
                },
            );
        }
    }

    /// The record that an item refers to, if the target does not hold it.
    fn unheld(&self, item: &str, target: Option<&Target>) -> Option<&Record> {
        let id = reference(&Json::known_valid(item).fields())?;
        self.0
            .items
            .get(&*id)
            .filter(|record| !record.is_held_by(target))
    }

    fn add_all<'a>(
        &'a self,
        record: &'a Record,
        target: Option<&Target>,
        input: &mut Vec<Node<'a>>,
    ) {
        for item in record.items() {
            let referred_to = reference(&item.fields()).and_then(|id| self.0.items.get(&*id));
            match referred_to {
                Some(inner) => input.extend(
                    inner
                        .items()
                        .into_iter()
                        .filter_map(|item| fit(item, inner, target)),
                ),
                None => input.extend(fit(item, record, target)),
            }
        }
    }
}

/// An item of a record, as this target can take it.
fn fit<'a>(item: Json<'a>, record: &Record, target: Option<&Target>) -> Option<Node<'a>> {
    let fields = item.fields();
    // Our own reasoning is plain text, which some formats take.
    let is_portable = is_invented(fields.get("id").word()) || reference(&fields).is_some();
    if record.is_held_by(target) || is_portable || !item.is_object() {
        return Some(item.into());
    }
    match fields.get("type").word() {
        "reasoning" => None,
        "message" | "function_call" | "custom_tool_call" => Some(without(&fields, &["id"])),
        // The provider's own kinds of item need their ids.
        _ => Some(item.into()),
    }
}

impl<P: 'static> ModelRequest<P> {
    /// Writes out the earlier turns that its target does not hold.
    pub(crate) fn expand_recalled(&mut self) {
        let recalled = self
            .http_mut()
            .and_then(|http| http.extensions_mut().remove::<Recalled>());
        let Some(recalled) = recalled else { return };
        let target = self.target().clone();
        if let Some(http) = self.http_mut() {
            recalled.expand(http, Some(&target));
        }
    }
}

impl fmt::Debug for Recalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recalled").finish_non_exhaustive()
    }
}
