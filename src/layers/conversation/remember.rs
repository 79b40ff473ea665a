//! Keeps a response as it passes, before its caller can see its end and send the next turn.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use memchr::memmem;
use serde_json::value::RawValue;

use super::shelf::Shelf;
use crate::call::response::ModelResponse;
use crate::dialect::fixes::invented::is_invented;
use crate::dialect::json::tree::Node;
use crate::dialect::json::view::{Fields, Json, lossy_text};
use crate::dialect::request::recalled::{PREVIOUS, Record, input_items};
use crate::dialect::stream::framing::{Decoder, Frame, Framing};
use crate::types::body::Body;
use crate::types::error::ModelError;
use crate::types::target::Target;

/// A stream's items past this many bytes are not remembered, and then nor is its response.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// Whether a provider would keep this request's answer, and we have seen all that leads up to it.
pub(super) fn is_wanted(request: &Fields<'_>) -> bool {
    let has_unseen_part = request
        .get("conversation")
        .or(request.get("prompt"))
        .is_filled();
    let has_turns = request.get("input").or(request.get(PREVIOUS)).is_present();
    request.get("store").raw() != "false" && has_turns && !has_unseen_part
}

/// One request, until its answer is whole.
pub(super) struct Turn {
    pub shelf: Shelf,
    /// The request's body, which is a JSON object.
    pub request: Bytes,
    pub answered_by: Target,
}

pub(super) async fn remember(
    mut response: ModelResponse,
    turn: Turn,
) -> Result<ModelResponse, ModelError> {
    let Some(framing) = Framing::of(response.headers()) else {
        let body = response.body_mut().bytes().await?;
        if let Ok(answer) = Fields::parse(&lossy_text(&body)) {
            turn.keep(&answer, answer.get("output").items()).await;
        }
        *response.body_mut() = body.into();
        return Ok(response);
    };
    let listener = Listener {
        turn,
        decoder: Decoder::new(framing),
        items: Vec::new(),
        bytes: 0,
    };
    Ok(response.map_body(|body| {
        Body::from_stream(stream::unfold(
            (body, listener),
            async |(mut body, mut listener)| {
                let chunk = body.next().await;
                match &chunk {
                    Some(Ok(bytes)) => listener.hear(bytes).await,
                    Some(Err(_)) => {}
                    None => listener.hear(b"\n\n").await,
                }
                Some((chunk?, (body, listener)))
            },
        ))
    }))
}

impl Turn {
    async fn keep(&self, response: &Fields<'_>, output: Vec<Json<'_>>) {
        let id = response.get("id").word();
        if id.is_empty() || matches!(response.get("status").word(), "queued" | "in_progress") {
            return;
        }
        let is_stored_there = !is_invented(id) && response.get("store").raw() != "false";
        let record = |previous: Option<String>, items: Vec<Node<'_>>| Record {
            holder: is_stored_there.then(|| self.answered_by.listed().clone()),
            previous,
            items: RawValue::from_string(Node::List(items).to_text()).expect("the items are JSON"),
        };
        for item in &output {
            let id = item.get("id").word();
            if !id.is_empty() {
                self.shelf
                    .put(id, &record(None, vec![(*item).into()]))
                    .await;
            }
        }
        let request = lossy_text(&self.request);
        let request = Json::known_valid(&request).fields();
        let previous = request.get(PREVIOUS).text().filter(|id| !id.is_empty());
        let mut items = input_items(request.get("input"));
        items.extend(output.into_iter().map(Node::from));
        self.shelf
            .put(id, &record(previous.map(String::from), items))
            .await;
    }
}

struct Listener {
    turn: Turn,
    decoder: Decoder,
    /// The items that are done. Some servers leave them out of the last event.
    items: Vec<String>,
    bytes: usize,
}

impl Listener {
    async fn hear(&mut self, mut bytes: &[u8]) {
        while let Some(frame) = self.decoder.next(&mut bytes) {
            // Nearly all events are deltas, and this spares reading those.
            if let Frame::Event { name, data } = frame
                && !name.ends_with(".delta")
                && memmem::find(&data, b"\"id\"").is_some()
            {
                self.hear_event(&name, &lossy_text(&data)).await;
            }
        }
    }

    async fn hear_event(&mut self, name: &str, data: &str) {
        let Ok(event) = Fields::parse(data) else {
            return;
        };
        match event.get("type").text().as_deref().unwrap_or(name) {
            "response.output_item.done" if event.get("item").is_object() => {
                let item = event.get("item").raw();
                self.bytes += item.len();
                if self.bytes <= MAX_OUTPUT_BYTES {
                    self.items.push(item.to_owned());
                }
            }
            "response.completed" | "response.incomplete" if self.bytes <= MAX_OUTPUT_BYTES => {
                let output = match &self.items[..] {
                    [] => event.get("response").get("output").items(),
                    items => items.iter().map(|item| Json::known_valid(item)).collect(),
                };
                self.turn
                    .keep(&event.get("response").fields(), output)
                    .await;
            }
            _ => {}
        }
    }
}
