//! Looks up what a request refers to.

use super::shelf::Shelf;
use crate::dialect::fixes::invented::is_invented;
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::request::recalled::{Memories, PREVIOUS, Record, reference};
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use percent_encoding::percent_decode_str;

/// A longer conversation is left to its provider. No model's window holds one.
const MAX_RESPONSES: usize = 10_000;
const MAX_BYTES: usize = 128 << 20;

/// The ids that a request names.
#[derive(Default)]
pub(super) struct Named {
    previous: Option<String>,
    items: Vec<String>,
    /// Those that are never written out, but that a provider would look up.
    others: Vec<String>,
}

impl Named {
    pub(super) fn in_request(path: &str, body: &Fields<'_>) -> Self {
        let mut named = Self {
            previous: body
                .get(PREVIOUS)
                .text()
                .filter(|id| !id.is_empty())
                .map(String::from),
            ..Self::default()
        };
        let in_path = path
            .split('/')
            .skip_while(|segment| *segment != "responses")
            .nth(1);
        named
            .others
            .extend(in_path.map(|id| percent_decode_str(id).decode_utf8_lossy().into_owned()));
        for item in body.get("input").items().into_iter().map(Json::fields) {
            let is_bare_reasoning = item
                .get("type")
                .text()
                .is_some_and(|kind| kind == "reasoning")
                && !item.get("encrypted_content").is_filled();
            match reference(&item) {
                Some(id) => named.items.push(id.into_owned()),
                None if is_bare_reasoning => {
                    named.others.extend(item.get("id").text().map(String::from))
                }
                None => {}
            }
        }
        named
    }
}

pub(super) async fn recall(named: Named, shelf: &Shelf) -> Result<Memories, ModelError> {
    for id in named
        .previous
        .iter()
        .chain(&named.items)
        .chain(&named.others)
    {
        // Some servers give the same ids to everybody.
        if shelf.is_anothers(id).await && shelf.get(id).await.is_none() {
            return Err(refusal(
                "not_found",
                "the request names a stored response or item that is not yours",
            ));
        }
    }
    let mut lookup = Lookup {
        shelf,
        memories: Memories::default(),
        bytes: 0,
    };
    if let Some(id) = named.previous
        && !lookup.add_history(&id).await
    {
        check_is_providers(&id)?;
    }
    for id in named.items {
        if !lookup.add_item(&id).await {
            check_is_providers(&id)?;
        }
    }
    Ok(lookup.memories)
}

/// An id that we do not remember goes on to its provider, unless there is none that knows it.
fn check_is_providers(id: &str) -> Result<(), ModelError> {
    if !is_invented(id) {
        return Ok(());
    }
    let message = "an earlier answer that the request refers to is no longer remembered; send the whole conversation in `input`";
    Err(refusal("previous_response_not_found", message))
}

fn refusal(code: &'static str, message: &str) -> ModelError {
    ModelError::refusal(Kind::InvalidRequest, code, message).with_user_message(message)
}

struct Lookup<'a> {
    shelf: &'a Shelf,
    memories: Memories,
    bytes: usize,
}

impl Lookup<'_> {
    async fn get(&mut self, id: &str) -> Option<Record> {
        let record = self.shelf.get(id).await?;
        self.bytes += record.items.get().len();
        (self.bytes <= MAX_BYTES).then_some(record)
    }

    /// Follows a response back to its conversation's start. Returns false if any part of that is missing.
    async fn add_history(&mut self, latest: &str) -> bool {
        let mut responses = Vec::new();
        let mut next = Some(latest.to_owned());
        while let Some(id) = next {
            let Some(response) = self
                .get(&id)
                .await
                .filter(|_| responses.len() < MAX_RESPONSES)
            else {
                return false;
            };
            let items = response.items();
            let ids: Vec<String> = items
                .iter()
                .filter_map(|item| reference(&item.fields()))
                .map(String::from)
                .collect();
            for id in ids {
                if !self.add_item(&id).await {
                    return false;
                }
            }
            next = response.previous.clone();
            responses.push(response);
        }
        responses.reverse();
        self.memories.responses = responses;
        true
    }

    /// Returns false if it is not remembered. An item counts each time that it is named, since it is written out as often.
    async fn add_item(&mut self, id: &str) -> bool {
        let record = self.get(id).await;
        record
            .map(|record| self.memories.items.insert(id.to_owned(), record))
            .is_some()
    }
}
