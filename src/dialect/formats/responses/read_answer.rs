//! Reads an answer of the Responses API.
//!
//! A stream says everything twice: in deltas, and then whole. Some servers leave the deltas out, so whatever an
//! item has beyond them is added when it is done.

use foldhash::HashMap;

use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::answer::{
    Answer, AnswerReader, BlockKind, Finish, Result, garbled, piece_of,
};

/// Calls that the caller must run, and that no other format has.
const FOREIGN_CALLS: [&str; 6] = [
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "apply_patch_call",
    "mcp_approval_request",
    "image_generation_call",
];

/// Items that have neither an index nor an id come one after another.
const NO_KEY: &str = "";

#[derive(Default)]
pub(crate) struct Reader {
    /// By the item's index in the output, or else by its id.
    items: HashMap<String, Item>,
    /// The key of the latest event's item, if that event was a delta.
    latest: Option<String>,
}

#[derive(Default)]
struct Item {
    /// How many bytes of it have come.
    read: usize,
    /// Its place among the blocks, if it is a call.
    call: Option<usize>,
    is_omitted: bool,
}

impl AnswerReader for Reader {
    fn whole(&mut self, body: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        if !body.get("output").is_list() {
            return Err(garbled("is not one of the Responses API"));
        }
        self.read_response(body, answer)
    }

    fn event(&mut self, name: &str, event: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        let item = event.get("item").fields();
        let key = event
            .get("output_index")
            .or(event.get("item_id"))
            .or(item.get("id"))
            .raw();
        let own_type = event.get("type").word();
        let delta = event.get("delta");
        let kind = if own_type.is_empty() { name } else { own_type };
        self.latest = kind.ends_with(".delta").then(|| key.to_owned());
        match kind {
            "response.created" => answer.identify(
                event.get("response").get("id"),
                event.get("response").get("model"),
            ),
            "response.output_text.delta" => {
                self.item(key, answer)?
                    .add(BlockKind::Text, &piece_of(delta)?, answer)?
            }
            "response.refusal.delta" => {
                answer.finish = Finish::Refused;
                self.item(key, answer)?
                    .add(BlockKind::Text, &piece_of(delta)?, answer)?;
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                self.item(key, answer)?
                    .add(BlockKind::Reasoning, &piece_of(delta)?, answer)?;
            }
            "response.function_call_arguments.delta" => {
                self.item(key, answer)?
                    .add(BlockKind::Call, &piece_of(delta)?, answer)?
            }
            "response.output_item.added" if item.get("type").word() == "function_call" => {
                self.items.remove(NO_KEY);
                self.item(key, answer)?.name_call(&item, answer)?;
            }
            "response.output_item.added" if is_omitted(&item, answer) => {
                self.item(key, answer)?.is_omitted = true;
            }
            "response.output_item.done" => {
                self.item(key, answer)?.complete(&item, answer)?;
                self.items.remove(NO_KEY);
            }
            "response.completed" | "response.incomplete" => {
                self.read_response(&event.get("response").fields(), answer)?;
                answer.has_ended = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn takes_lookalike(&mut self, piece: &str) -> bool {
        let item = self.latest.as_ref().and_then(|key| self.items.get_mut(key));
        let item = item.filter(|item| !item.is_omitted);
        item.map(|item| item.read += piece.len()).is_some()
    }
}

impl Reader {
    fn item(&mut self, key: &str, answer: &mut Answer) -> Result<&mut Item> {
        if !self.items.contains_key(key) {
            answer.count(key.len() + size_of::<Item>())?;
            self.items.insert(key.to_owned(), Item::default());
        }
        Ok(self.items.get_mut(key).expect("it was just added"))
    }

    fn read_response(&mut self, response: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        answer.identify(response.get("id"), response.get("model"));
        // Relays number the items of a stream in their own way, so the summary counts only for kinds that did not stream.
        let has = |kind| answer.blocks.iter().any(|block| block.kind == kind);
        let [has_text, has_calls] = [BlockKind::Text, BlockKind::Call].map(has);
        let has_anything = !answer.blocks.is_empty();
        for item in response.get("output").items().into_iter().map(Json::fields) {
            let has_streamed = match item.get("type").word() {
                "message" => has_text,
                "function_call" | "custom_tool_call" => has_calls,
                "reasoning" => has_anything,
                _ => false,
            };
            if !has_streamed {
                Item::default().complete(&item, answer)?;
            }
        }
        if response.get("status").word() == "incomplete" {
            answer.set_finish("length");
            answer.set_finish(response.get("incomplete_details").get("reason").word());
        }
        Ok(())
    }
}

impl Item {
    fn add(&mut self, kind: BlockKind, piece: &str, answer: &mut Answer) -> Result<()> {
        if self.is_omitted {
            return Ok(());
        }
        self.read += piece.len();
        if kind != BlockKind::Call {
            return answer.add_text(kind, piece);
        }
        let call = self.call(answer)?;
        answer.extend(call, piece)
    }

    fn call(&mut self, answer: &mut Answer) -> Result<usize> {
        match self.call {
            Some(call) => Ok(call),
            None => Ok(*self
                .call
                .insert(answer.open_call(Json::default(), Json::default())?)),
        }
    }

    fn name_call(&mut self, item: &Fields<'_>, answer: &mut Answer) -> Result<usize> {
        let call = self.call(answer)?;
        if answer.blocks[call].name.is_empty() {
            let id = piece_of(item.get("call_id"))?;
            let name = piece_of(item.get("name"))?;
            answer.count(id.len() + name.len())?;
            answer.blocks[call].id = id.into_owned();
            answer.blocks[call].name = name.into_owned();
        }
        Ok(call)
    }

    /// Adds what the deltas left out of a finished item.
    fn complete(&mut self, item: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        self.is_omitted |= is_omitted(item, answer);
        let (kind, whole) = match item.get("type").word() {
            "message" => (BlockKind::Text, text_of_parts(item.get("content"), answer)?),
            "reasoning" if item.get("content").is_filled() => (
                BlockKind::Reasoning,
                text_of_parts(item.get("content"), answer)?,
            ),
            "reasoning" => (
                BlockKind::Reasoning,
                text_of_parts(item.get("summary"), answer)?,
            ),
            "function_call" => {
                self.name_call(item, answer)?;
                let arguments = item.get("arguments");
                (
                    BlockKind::Call,
                    arguments
                        .text()
                        .unwrap_or(arguments.raw().into())
                        .into_owned(),
                )
            }
            // A free-form tool takes plain text, which only a caller of this format can be given.
            "custom_tool_call" if answer.unread.is_some() => {
                self.name_call(item, answer)?;
                (BlockKind::Call, piece_of(item.get("input"))?.into_owned())
            }
            other if FOREIGN_CALLS.contains(&other) => return answer.pass_over(other),
            // The provider has run the tool itself.
            _ => return Ok(()),
        };
        self.add(kind, whole.get(self.read..).unwrap_or_default(), answer)?;
        match self.call {
            Some(call) if item.get("status").word() != "incomplete" => answer.close_call(call),
            _ => Ok(()),
        }
    }
}

fn is_omitted(item: &Fields<'_>, answer: &Answer) -> bool {
    answer.omits_commentary && item.get("phase").word() == "commentary"
}

fn text_of_parts(parts: Json<'_>, answer: &mut Answer) -> Result<String> {
    let mut text = parts.text().unwrap_or_default().into_owned();
    for part in parts.items().into_iter().map(Json::fields) {
        match part.get("type").word() {
            "refusal" => {
                answer.finish = Finish::Refused;
                text += &piece_of(part.get("refusal"))?;
            }
            _ if part.get("text").is_present() => text += &piece_of(part.get("text"))?,
            kind if kind.ends_with("text") => {}
            other => answer.pass_over(other)?,
        }
    }
    Ok(text)
}
