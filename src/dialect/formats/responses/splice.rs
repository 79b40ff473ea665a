//! Splices streams of the Responses API. Each item of the output is a block.
//!
//! A stream restates each part, each item and at last the whole output, so all of those are kept as they go out.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::usage::usage;
use crate::dialect::fixes::invented::{invented_id, is_invented};
use crate::dialect::json::tree::{EMPTY_LIST, Node, field, raw, typed, without};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::blocks::{Content, Spelling, Step};
use crate::dialect::stream::editor::EventWriter;
use crate::dialect::stream::splice::type_of;
use crate::types::usage::Usage;
use crate::util::text::unique_id;

#[derive(Default)]
pub(super) struct Events {
    /// The id of the response, as the first stream had it.
    id: String,
    sequence_number: u64,
    /// The items that are done.
    output: Vec<String>,
    item: Option<Item>,
    /// The type of the continuation's last event, and its response.
    ending: Option<(String, String)>,
}

/// The item that is open.
#[derive(Default)]
struct Item {
    id: String,
    /// As it was added.
    opening: String,
    /// The parts that are done.
    parts: Vec<String>,
    part: Option<Part>,
}

struct Part {
    names: &'static Names,
    text: String,
    is_text_done: bool,
}

/// What one kind of part is called.
struct Names {
    part: &'static str,
    part_events: &'static str,
    text_events: &'static str,
    index: &'static str,
    list: &'static str,
}

#[rustfmt::skip]
static PARTS: [Names; 3] = [
    Names { part: "output_text", part_events: "content_part", text_events: "output_text", index: "content_index", list: "content" },
    Names { part: "reasoning_text", part_events: "content_part", text_events: "reasoning_text", index: "content_index", list: "content" },
    Names {
        part: "summary_text", part_events: "reasoning_summary_part", text_events: "reasoning_summary_text", index: "summary_index", list: "summary",
    },
];
static TEXT: &Names = &PARTS[0];

impl Part {
    fn new(names: &'static Names) -> Self {
        Self {
            names,
            text: String::new(),
            is_text_done: false,
        }
    }

    fn to_node(&self) -> Node<'_> {
        let has_annotations = std::ptr::eq(self.names, TEXT);
        typed(self.names.part)
            .with("text", &self.text)
            .with_some("annotations", has_annotations.then_some(EMPTY_LIST))
    }
}

impl Item {
    fn place(&self, index: u32, names: &Names) -> Node<'static> {
        field("item_id", self.id.clone())
            .with("output_index", index)
            .with(names.index, self.parts.len())
    }
}

impl Events {
    fn emit(&mut self, name: &str, event: Node<'_>, out: &mut EventWriter) {
        let name = format!("response.{name}");
        event
            .with("type", &name)
            .with("sequence_number", self.sequence_number)
            .emit(&name, out);
        self.sequence_number += 1;
    }

    fn close_part(&mut self, index: u32, item: &mut Item, out: &mut EventWriter) {
        let Some(part) = item.part.take() else { return };
        let place = item.place(index, part.names);
        if !part.is_text_done {
            let event = place
                .clone()
                .with("text", &part.text)
                .with("logprobs", EMPTY_LIST);
            self.emit(&format!("{}.done", part.names.text_events), event, out);
        }
        self.emit(
            &format!("{}.done", part.names.part_events),
            place.with("part", part.to_node()),
            out,
        );
        item.parts.push(part.to_node().to_text());
    }
}

fn item_id<'a>(event: &Fields<'a>) -> Json<'a> {
    event.get("item_id").or(event.get("item").get("id"))
}

impl Spelling for Events {
    const INDEX: &'static str = "output_index";

    fn step<'a>(name: &str, event: &Fields<'a>) -> Step<'a> {
        let kind = type_of(name, event).trim_start_matches("response.");
        match (kind, event.get("item").get("type").word()) {
            ("completed" | "incomplete", _) => Step::Ending,
            ("output_item.done", _) => Step::Stop,
            ("output_item.added", "message") => Step::Add(Content::Text, Json::default()),
            ("output_text.delta" | "refusal.delta", _) => {
                Step::Add(Content::Text, event.get("delta"))
            }
            ("output_item.added", "reasoning") => Step::Add(Content::Reasoning, Json::default()),
            _ if kind.starts_with("reasoning") => Step::Add(Content::Reasoning, Json::default()),
            _ if event.get(Self::INDEX).or(item_id(event)).is_present() => {
                Step::Add(Content::Other, Json::default())
            }
            _ => Step::Nothing,
        }
    }

    /// llama.cpp does not number its items.
    fn block_of(event: &Fields<'_>) -> u32 {
        let by_id = || FixedState::default().hash_one(item_id(event).word()) as u32;
        event.get(Self::INDEX).count().unwrap_or_else(by_id)
    }

    fn note(&mut self, name: &str, event: &Fields<'_>) {
        if let Some(number) = event.get("sequence_number").count() {
            self.sequence_number = u64::from(number) + 1;
        }
        let kind = type_of(name, event).trim_start_matches("response.");
        let (subject, action) = kind.rsplit_once('.').unwrap_or((kind, ""));
        let own_item = event.get("item");
        match kind {
            "created" => {
                self.id = event
                    .get("response")
                    .get("id")
                    .text()
                    .unwrap_or_default()
                    .into_owned()
            }
            "output_item.added" => {
                let id = own_item.get("id").text().unwrap_or_default().into_owned();
                self.item = Some(Item {
                    id,
                    opening: own_item.raw().to_owned(),
                    ..Item::default()
                });
            }
            "output_item.done" if own_item.is_object() => {
                self.output.push(own_item.raw().to_owned());
                self.item = None;
            }
            _ => {}
        }
        let Some(item) = &mut self.item else { return };
        let of_part = PARTS
            .iter()
            .find(|names| names.part == event.get("part").get("type").word());
        let of_text = PARTS.iter().find(|names| names.text_events == subject);
        match (of_part, of_text, action) {
            (Some(names), _, "added") => item.part = Some(Part::new(names)),
            (Some(_), _, "done") => {
                item.parts.push(event.get("part").raw().to_owned());
                item.part = None;
            }
            (_, Some(names), _) => {
                let part = item.part.get_or_insert_with(|| Part::new(names));
                part.text += &event.get("delta").text().unwrap_or_default();
                part.is_text_done = action == "done";
            }
            _ => {}
        }
    }

    fn start_text(&mut self, index: u32, out: &mut EventWriter) {
        let id = invented_id("msg", &unique_id());
        let message = typed("message")
            .with("id", &id)
            .with("role", "assistant")
            .with("status", "in_progress")
            .with("content", EMPTY_LIST);
        let opening = message.to_text();
        self.emit(
            "output_item.added",
            field(Self::INDEX, index).with("item", message),
            out,
        );
        self.item = Some(Item {
            id,
            opening,
            ..Item::default()
        });
    }

    fn add_text(&mut self, index: u32, piece: &str, out: &mut EventWriter) {
        let mut item = self.item.take().unwrap_or_default();
        if item.part.as_ref().is_some_and(|part| part.is_text_done) {
            self.close_part(index, &mut item, out);
        }
        let place = item.place(index, TEXT);
        let part = item.part.get_or_insert_with(|| {
            let part = Part::new(TEXT);
            self.emit(
                "content_part.added",
                place.clone().with("part", part.to_node()),
                out,
            );
            part
        });
        part.text += piece;
        self.emit(
            "output_text.delta",
            place.with("delta", piece).with("logprobs", EMPTY_LIST),
            out,
        );
        self.item = Some(item);
    }

    /// Reasoning that was cut is marked as incomplete, and has no encrypted content. It is dropped if it comes back.
    fn stop(&mut self, index: u32, out: &mut EventWriter) {
        let Some(mut item) = self.item.take() else {
            return;
        };
        self.close_part(index, &mut item, out);
        let opening = Json::known_valid(&item.opening).fields();
        let status = if matches!(opening.get("type").word(), "message" | "") {
            "completed"
        } else {
            "incomplete"
        };
        let mut done = without(&opening, &["status", "encrypted_content"]).with("status", status);
        for list in ["content", "summary"] {
            let is_in_list = |part: &&String| {
                let kind = Json::known_valid(part).get("type").word();
                PARTS
                    .iter()
                    .any(|names| names.part == kind && names.list == list)
            };
            let parts: Vec<Node<'_>> = item
                .parts
                .iter()
                .filter(is_in_list)
                .map(|part| raw(part))
                .collect();
            if !parts.is_empty() {
                done.set(list, parts);
            }
        }
        self.output.push(done.to_text());
        self.emit(
            "output_item.done",
            field(Self::INDEX, index).with("item", done),
            out,
        );
    }

    /// OpenAI takes an item's id back only beside the reasoning before it. So without that, the item gets an id of ours.
    fn relay(
        &mut self,
        index: u32,
        name: &str,
        event: &Fields<'_>,
        lacks_reasoning: bool,
        out: &mut EventWriter,
    ) {
        let mut relayed =
            without(event, &["type", "sequence_number", Self::INDEX]).with(Self::INDEX, index);
        let id = item_id(event).word();
        if let Some((prefix, unique)) = id
            .split_once('_')
            .filter(|_| lacks_reasoning && !is_invented(id))
        {
            let id = invented_id(
                prefix,
                &unique[unique.ceil_char_boundary(unique.len().saturating_sub(32))..],
            );
            let path: &[&str] = if event.get("item").is_object() {
                &["item", "id"]
            } else {
                &["item_id"]
            };
            relayed.set_at(path, id);
        }
        let kind = type_of(name, event).trim_start_matches("response.");
        if kind == "output_item.done" {
            self.output.extend(relayed.get("item").map(Node::to_text));
        }
        self.emit(kind, relayed, out);
    }

    fn keep_ending(&mut self, name: &str, event: &Fields<'_>) {
        let kind = type_of(name, event).trim_start_matches("response.");
        self.ending = Some((kind.to_owned(), event.get("response").raw().to_owned()));
    }

    /// No provider has stored this response, and its `store` says so.
    fn end(&mut self, total: Usage, out: &mut EventWriter) {
        let (kind, own) = self
            .ending
            .take()
            .unwrap_or(("completed".into(), String::new()));
        let output = std::mem::take(&mut self.output);
        let response = without(
            &Json::known_valid(&own).fields(),
            &["id", "output", "usage", "store"],
        )
        .with("id", self.id.clone())
        .with(
            "output",
            output.iter().map(|item| raw(item)).collect::<Node<'_>>(),
        )
        .with("usage", usage(total))
        .with("store", false);
        self.emit(&kind, field("response", response), out);
    }
}
