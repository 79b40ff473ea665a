//! A whole answer of the Responses API as events.

use crate::dialect::json::tree::{EMPTY_LIST, Node, field, quoted, without};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::editor::EventWriter;

/// For each list of parts that an item can have: its key, that of a place in it, and the name of its parts' events.
const PART_LISTS: [(&str, &str, &str); 2] = [
    ("summary", "summary_index", "reasoning_summary_part"),
    ("content", "content_index", "content_part"),
];

pub(crate) fn write(response: &Fields<'_>, out: &mut EventWriter) -> Option<()> {
    let output = Some(response.get("output")).filter(|output| output.is_list())?;
    let mut events = Events {
        out,
        sequence_number: 0,
    };
    let opening = without(
        response,
        &["status", "output", "usage", "incomplete_details"],
    )
    .with("status", "in_progress")
    .with("output", EMPTY_LIST);
    events.emit("created", field("response", opening.clone()));
    events.emit("in_progress", field("response", opening));
    for (index, item) in output.items().into_iter().enumerate() {
        events.item(index, item)?;
    }
    let ending = match response.get("status").word() {
        "incomplete" => "incomplete",
        _ => "completed",
    };
    events.emit(ending, field("response", without(response, &[])));
    Some(())
}

struct Events<'a> {
    out: &'a mut EventWriter,
    sequence_number: u64,
}

impl Events<'_> {
    fn emit(&mut self, name: &str, event: Node<'_>) {
        let name = format!("response.{name}");
        event
            .with("type", name.clone())
            .with("sequence_number", self.sequence_number)
            .emit(&name, self.out);
        self.sequence_number += 1;
    }

    /// An item is added with no text, gets its text in deltas, and then comes once more whole.
    fn item(&mut self, index: usize, whole: Json<'_>) -> Option<()> {
        self.out.check_room()?;
        let item = whole.fields();
        let is_call = item.get("type").word() == "function_call";
        let lists = PART_LISTS
            .iter()
            .filter(|(key, ..)| item.get(key).is_list());
        let empty = if is_call {
            without(&item, &["arguments"]).with("arguments", "")
        } else {
            let keys: Vec<&str> = lists.clone().map(|(key, ..)| *key).collect();
            let rest = without(&item, &keys);
            keys.iter()
                .fold(rest, |empty, key| empty.with(key, EMPTY_LIST))
        };
        let at_index = || field("output_index", index);
        self.emit("output_item.added", at_index().with("item", empty));

        let place = at_index().with("item_id", item.get("id"));
        if is_call {
            let place = place.clone().with("name", item.get("name"));
            let arguments = quoted(item.get("arguments"));
            self.text("function_call_arguments", &place, "arguments", arguments);
        }
        for (key, index_key, name) in lists {
            for (index, part) in item.get(key).items().into_iter().enumerate() {
                self.out.check_room()?;
                self.part(name, &place.clone().with(index_key, index), part);
            }
        }
        self.emit("output_item.done", at_index().with("item", whole));
        Some(())
    }

    fn part(&mut self, name: &str, place: &Node<'_>, whole: Json<'_>) {
        let part = whole.fields();
        let text = match part.get("type").word() {
            "output_text" => Some(("output_text", "text")),
            "reasoning_text" => Some(("reasoning_text", "text")),
            "summary_text" => Some(("reasoning_summary_text", "text")),
            "refusal" => Some(("refusal", "refusal")),
            _ => None,
        };
        let empty = text.map_or(whole.into(), |(_, key)| {
            without(&part, &[key]).with(key, "")
        });
        self.emit(&format!("{name}.added"), place.clone().with("part", empty));
        if let Some((name_of_text, key)) = text {
            let mut place = place.clone();
            if name_of_text == "output_text" {
                place.push("logprobs", part.get("logprobs").items());
            }
            self.text(name_of_text, &place, key, part.get(key).into());
        }
        self.emit(&format!("{name}.done"), place.clone().with("part", whole));
    }

    fn text(&mut self, name: &str, place: &Node<'_>, key: &str, text: Node<'_>) {
        self.emit(
            &format!("{name}.delta"),
            place.clone().with("delta", text.clone()),
        );
        self.emit(&format!("{name}.done"), place.clone().with(key, text));
    }
}
