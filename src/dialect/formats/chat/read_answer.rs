//! Reads an answer of Chat Completions, as the many servers that imitate it send one.

use foldhash::HashMap;

use crate::dialect::fixes::reasoning::THOUGHT_SIGNATURE;
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::answer::{
    Answer, AnswerReader, Block, BlockKind, Finish, Result, garbled, piece_of,
};

#[derive(Default)]
pub(crate) struct Reader {
    /// The latest call with each index, with each id, and of all.
    by_index: HashMap<u32, usize>,
    by_id: HashMap<String, usize>,
    latest: Option<usize>,
    /// Each call's id and name as the provider gave them.
    given: HashMap<usize, (String, String)>,
    has_deltas: bool,
}

impl AnswerReader for Reader {
    fn whole(&mut self, body: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        answer.identify(body.get("id"), body.get("model"));
        let choices = body.get("choices").items();
        let choice = choices
            .first()
            .ok_or_else(|| garbled("is not one of Chat Completions"))?
            .fields();
        read_whole_message(choice.get("message").or(choice.get("delta")), answer)?;
        answer.set_finish(choice.get("finish_reason").word());
        Ok(())
    }

    fn event(&mut self, _: &str, chunk: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        answer.identify(chunk.get("id"), chunk.get("model"));
        for choice in chunk.get("choices").items() {
            let choice = choice.fields();
            if !answer.reads_choice(choice.get("index")) {
                continue;
            }
            let delta = choice.get("delta").fields();
            read_words(&delta, answer)?;
            for call in delta.get("tool_calls").items() {
                self.read_piece_of_call(&call.fields(), answer)?;
            }
            // Perplexity repeats the whole message beside each delta, and some servers send nothing else.
            self.has_deltas |= !answer.blocks.is_empty();
            if !self.has_deltas && choice.get("finish_reason").is_filled() {
                read_whole_message(choice.get("message"), answer)?;
            }
            answer.set_finish(choice.get("finish_reason").word());
        }
        Ok(())
    }
}

fn read_whole_message(message: Json<'_>, answer: &mut Answer) -> Result<()> {
    let message = message.fields();
    read_words(&message, answer)?;
    for call in message.get("tool_calls").items() {
        let function = call.get("function").fields();
        answer.add_call(
            call.get("id"),
            function.get("name"),
            function.get("arguments"),
        )?;
        answer.sign_call(answer.blocks.len() - 1, call.fields().at(THOUGHT_SIGNATURE))?;
    }
    Ok(())
}

/// All of a message or a delta but its tool calls.
fn read_words(message: &Fields<'_>, answer: &mut Answer) -> Result<()> {
    if let Some(key) = ["audio", "images", "videos", "function_call"]
        .iter()
        .find(|key| message.get(key).says_something())
    {
        answer.pass_over(key)?;
    }
    // Relays send the same reasoning under two names.
    let reasoning = ["reasoning_content", "reasoning", "reasoning_text"]
        .iter()
        .find_map(|key| message.get(key).text().filter(|text| !text.is_empty()));
    answer.add_text(BlockKind::Reasoning, &reasoning.unwrap_or_default())?;

    let content = message.get("content");
    if content.is_list() {
        content
            .items()
            .into_iter()
            .try_for_each(|part| read_part(part, answer))?;
    } else {
        answer.add(BlockKind::Text, content)?;
    }
    if message.get("refusal").is_filled() {
        answer.finish = Finish::Refused;
        answer.add(BlockKind::Text, message.get("refusal"))?;
    }
    Ok(())
}

/// One of the chunks in which Mistral sends content.
fn read_part(part: Json<'_>, answer: &mut Answer) -> Result<()> {
    let fields = part.fields();
    let thinking = fields.get("thinking");
    match fields.get("type").word() {
        _ if !part.is_object() => answer.add(BlockKind::Text, part),
        "text" => answer.add(BlockKind::Text, fields.get("text")),
        "thinking" if thinking.is_list() => thinking
            .items()
            .into_iter()
            .try_for_each(|piece| answer.add(BlockKind::Reasoning, piece.get("text"))),
        "thinking" => answer.add(BlockKind::Reasoning, thinking),
        "reasoning" | "reference" => Ok(()),
        other => answer.pass_over(other),
    }
}

/// What one delta says of a call.
struct Piece<'a> {
    index: Option<u32>,
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
}

impl Piece<'_> {
    /// Some servers send a whole call again beside the finish reason.
    fn repeats(&self, call: &Block) -> bool {
        let is_same_call = !self.id.is_empty() && self.id == call.id && self.name == call.name;
        is_same_call && call.is_balanced() && self.arguments == call.text
    }
}

impl Reader {
    fn read_piece_of_call(&mut self, call: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        let function = call.get("function").fields();
        let arguments = function.get("arguments");
        let arguments = if arguments.is_object() {
            arguments.raw().into()
        } else {
            piece_of(arguments)?
        };
        let piece = Piece {
            index: call.get("index").count(),
            id: &call.get("id").text().unwrap_or_default(),
            name: &piece_of(function.get("name"))?,
            arguments: &arguments,
        };
        let known = self.find(&piece);
        if known.is_some_and(|known| piece.repeats(&answer.blocks[known])) {
            return Ok(());
        }
        let known =
            known.filter(|&known| !self.begins_another(&piece, known, &answer.blocks[known]));
        let place = match known {
            Some(place) => place,
            None => answer.open_call(Json::default(), Json::default())?,
        };
        self.note_names(&piece, place, answer)?;
        answer.sign_call(place, call.at(THOUGHT_SIGNATURE))?;
        answer.extend(place, piece.arguments)
    }

    /// The call that a piece would continue. Some servers give no index, or the same one to all.
    fn find(&self, piece: &Piece<'_>) -> Option<usize> {
        match piece.index {
            Some(index) => self.by_index.get(&index).copied(),
            None => self.by_id.get(piece.id).copied().or(self.latest),
        }
    }

    /// Some servers repeat a call's id and name in every delta, and some give every delta a new id.
    fn begins_another(&self, piece: &Piece<'_>, known: usize, block: &Block) -> bool {
        let (id, name) = &self.given[&known];
        if piece.name.is_empty() || name.is_empty() {
            return false;
        }
        let has_other_id = !piece.id.is_empty() && !id.is_empty() && piece.id != id;
        if block.is_balanced() {
            return has_other_id
                || piece.name != name
                || piece.arguments.trim_start().starts_with('{');
        }
        has_other_id && (piece.name != name || piece.index.is_none() && piece.arguments.is_empty())
    }

    fn note_names(&mut self, piece: &Piece<'_>, place: usize, answer: &mut Answer) -> Result<()> {
        self.latest = Some(place);
        if let Some(index) = piece.index {
            self.by_index.insert(index, place);
        }
        let (id, name) = self.given.entry(place).or_default();
        if id.is_empty() && !piece.id.is_empty() {
            answer.count(piece.id.len())?;
            piece.id.clone_into(id);
            self.by_id.insert(id.clone(), place);
            // One that has gone out under an id of ours keeps that.
            if answer.blocks[place].id.is_empty() {
                answer.blocks[place].id.clone_from(id);
            }
        }
        if piece.name.is_empty() || piece.name == name {
            return Ok(());
        }
        if !name.is_empty() && !answer.blocks[place].text.trim().is_empty() {
            return Err(garbled("changes a tool's name in the middle of its call"));
        }
        answer.count(piece.name.len())?;
        name.push_str(piece.name.strip_prefix(&**name).unwrap_or(piece.name));
        answer.blocks[place].name.clone_from(name);
        Ok(())
    }
}
