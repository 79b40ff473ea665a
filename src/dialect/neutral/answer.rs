//! An answer, in no vendor's format. A reader adds to it piece by piece, so a whole answer is a short stream.

use std::time::SystemTime;

use tokio::time::Instant;

use crate::dialect::json::nesting::Nesting;
use crate::dialect::json::view::{Fields, Json};
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::usage::Usage;

/// Real answers stay below a megabyte, and a hundred blocks.
const MAX_BYTES: usize = 64 << 20;
const MAX_BLOCKS: usize = 16_384;
const MAX_UNREAD_KINDS: usize = 16;

pub(crate) type Result<T> = std::result::Result<T, ModelError>;

pub(crate) struct Answer {
    /// Empty until the provider has said.
    pub id: String,
    pub model: String,
    /// In seconds since 1970.
    pub created: u64,
    pub started: Instant,
    pub blocks: Vec<Block>,
    pub finish: Finish,
    pub usage: Usage,
    /// The protocol's last event has come.
    pub has_ended: bool,
    /// Whether to leave out what a model remarks on its way to the answer, which would spoil one in JSON.
    pub omits_commentary: bool,
    /// The types of content that were passed over, such as images. `None` if any is an error, as in translation.
    pub unread: Option<Vec<String>>,
    /// Whether its stream has other choices, which are to be passed over.
    pub has_other_choices: bool,
    shows_reasoning: bool,
    /// For callers whose own vendor rejects a blank block when it comes back: white space that waits for words.
    held_blank: Option<String>,
    bytes: usize,
}

pub(crate) struct Block {
    pub kind: BlockKind,
    /// A call's id and its tool's name.
    pub id: String,
    pub name: String,
    /// The text, or a call's arguments.
    pub text: String,
    /// Gemini's signature of the thoughts behind a call.
    pub signature: String,
    nesting: Nesting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockKind {
    Text,
    Reasoning,
    Call,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Finish {
    #[default]
    Stop,
    StopSequence,
    Length,
    /// It stopped early, and not at the output cap. No format but its own has a closer word for that than the cap's.
    Unfinished,
    Refused,
}

/// Reads one format's answers.
pub(crate) trait AnswerReader: Send {
    fn whole(&mut self, body: &Fields<'_>, answer: &mut Answer) -> Result<()>;

    fn event(&mut self, name: &str, event: &Fields<'_>, answer: &mut Answer) -> Result<()>;

    /// Says whether an event that differs from the latest only in its text can add that without being read.
    fn takes_lookalike(&mut self, _piece: &str) -> bool {
        true
    }
}

/// How far an answer had come at some moment.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    blocks: usize,
    bytes: usize,
    latest_block_bytes: usize,
}

pub(crate) fn garbled(what: impl std::fmt::Display) -> ModelError {
    ModelError::new(Kind::ServerError, format!("the provider's answer {what}"))
}

impl Answer {
    pub(crate) fn new(model: String, started: Instant, shows_reasoning: bool) -> Self {
        Self {
            id: String::new(),
            model,
            created: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs(),
            started,
            blocks: Vec::new(),
            finish: Finish::default(),
            usage: Usage::default(),
            has_ended: false,
            omits_commentary: true,
            unread: None,
            has_other_choices: false,
            shows_reasoning,
            held_blank: None,
            bytes: 0,
        }
    }

    /// Meets content that is neither text, reasoning nor a call.
    pub(crate) fn pass_over(&mut self, kind: &str) -> Result<()> {
        let kind = format!("{kind:.64}");
        match &mut self.unread {
            Some(kinds) if kinds.contains(&kind) || kinds.len() == MAX_UNREAD_KINDS => {}
            Some(kinds) => kinds.push(kind),
            None => {
                return Err(garbled(format_args!(
                    "has content of the type `{kind}`, which cannot be translated"
                )));
            }
        }
        Ok(())
    }

    /// Whether a choice with this index is the one that is read.
    pub(crate) fn reads_choice(&self, index: Json<'_>) -> bool {
        !self.has_other_choices || index.count_or_zero() == 0
    }

    pub(crate) fn omit_blank_blocks(&mut self) {
        self.held_blank = Some(String::new());
    }

    /// Takes the first id that the provider gives, and the model's name that comes with it.
    pub(crate) fn identify(&mut self, id: Json<'_>, model: Json<'_>) {
        if !self.id.is_empty() {
            return;
        }
        self.id = id.text().unwrap_or_default().into_owned();
        if let Some(model) = model.text().filter(|model| !model.is_empty()) {
            self.model = model.into_owned();
        }
    }

    /// Adds a string of the provider's to the text or the reasoning. Nothing is added for a missing one.
    pub(crate) fn add(&mut self, kind: BlockKind, piece: Json<'_>) -> Result<()> {
        self.add_text(kind, &piece_of(piece)?)
    }

    pub(crate) fn add_text(&mut self, kind: BlockKind, piece: &str) -> Result<()> {
        if piece.is_empty() || kind == BlockKind::Reasoning && !self.shows_reasoning {
            return Ok(());
        }
        if self.blocks.last().is_none_or(|last| last.kind != kind) {
            let mut blank = String::new();
            if let Some(held) = self.held_blank.as_mut().filter(|_| kind == BlockKind::Text) {
                if piece.trim().is_empty() {
                    held.push_str(piece);
                    return self.count(piece.len());
                }
                blank = std::mem::take(held);
            }
            self.open(kind)?.text = blank;
        }
        self.extend(self.blocks.len() - 1, piece)
    }

    /// Returns the call's place among the blocks.
    pub(crate) fn open_call(&mut self, id: Json<'_>, name: Json<'_>) -> Result<usize> {
        let id = id.text().unwrap_or_default();
        let name = piece_of(name)?;
        self.count(id.len() + name.len())?;
        let block = self.open(BlockKind::Call)?;
        block.id = id.into_owned();
        block.name = name.into_owned();
        Ok(self.blocks.len() - 1)
    }

    /// Adds a call whose arguments are all there.
    pub(crate) fn add_call(
        &mut self,
        id: Json<'_>,
        name: Json<'_>,
        arguments: Json<'_>,
    ) -> Result<()> {
        let call = self.open_call(id, name)?;
        self.extend(call, &arguments.text().unwrap_or(arguments.raw().into()))?;
        self.close_call(call)
    }

    /// Keeps a call's signature, if there is one.
    pub(crate) fn sign_call(&mut self, call: usize, signature: Json<'_>) -> Result<()> {
        if let Some(signature) = signature.text() {
            self.count(signature.len())?;
            self.blocks[call].signature = signature.into_owned();
        }
        Ok(())
    }

    /// Says that no more of a call's arguments will come.
    pub(crate) fn close_call(&mut self, call: usize) -> Result<()> {
        let block = &mut self.blocks[call];
        if matches!(block.text.trim(), "" | "null") {
            block.text.clear();
            return self.extend(call, "{}");
        }
        Ok(())
    }

    pub(crate) fn extend(&mut self, block: usize, piece: &str) -> Result<()> {
        self.count(piece.len())?;
        let block = &mut self.blocks[block];
        if block.kind == BlockKind::Call {
            block.nesting.follow(piece.as_bytes());
        }
        block.text.push_str(piece);
        Ok(())
    }

    /// Takes any vendor's finish reason. A refusal stands, whatever follows it.
    pub(crate) fn set_finish(&mut self, reason: &str) {
        let finish = match &*reason.to_ascii_lowercase() {
            _ if self.finish == Finish::Refused => return,
            "length"
            | "model_length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_context_window_exceeded"
            | "continuation"
            | "server_timeout" => Finish::Length,
            "pause_turn" | "other" | "repetition" => Finish::Unfinished,
            "stop_sequence" => Finish::StopSequence,
            "refusal"
            | "content_filter"
            | "content_filtered"
            | "guardrail_intervened"
            | "safety"
            | "recitation"
            | "language"
            | "blocklist"
            | "prohibited_content"
            | "spii"
            | "model_armor" => Finish::Refused,
            _ => return,
        };
        self.finish = finish;
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent {
            blocks: self.blocks.len(),
            bytes: self.bytes,
            latest_block_bytes: self.blocks.last().map_or(0, |block| block.text.len()),
        }
    }

    /// How many bytes the text of the latest block has gained.
    pub(crate) fn text_added_since(&self, earlier: Extent) -> usize {
        let now = self.extent();
        if now.blocks == earlier.blocks {
            now.latest_block_bytes
                .saturating_sub(earlier.latest_block_bytes)
        } else {
            now.latest_block_bytes
        }
    }

    /// The latest block and what it has gained, if the answer has gained nothing else.
    pub(crate) fn only_addition_since(&self, earlier: Extent) -> Option<(&Block, &str)> {
        let block = self
            .blocks
            .last()
            .filter(|_| self.blocks.len() == earlier.blocks)?;
        let piece = block.text.get(earlier.latest_block_bytes..)?;
        let is_all = piece.len() == self.bytes - earlier.bytes && !self.has_ended;
        (is_all && !piece.is_empty()).then_some((block, piece))
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.blocks
            .iter()
            .any(|block| block.kind == BlockKind::Call)
    }

    /// Whether the caller is now to run tools.
    pub(crate) fn awaits_tools(&self) -> bool {
        self.has_calls()
            && matches!(
                self.finish,
                Finish::Stop | Finish::StopSequence | Finish::Unfinished
            )
    }

    /// All blocks of one kind, as one text.
    pub(crate) fn text_of(&self, kind: BlockKind) -> String {
        let blocks = self.blocks.iter().filter(|block| block.kind == kind);
        blocks.map(|block| &*block.text).collect()
    }

    /// The blocks without any call that the output cap cut short, for formats whose arguments are objects.
    pub(crate) fn whole_blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| block.is_whole())
    }

    fn open(&mut self, kind: BlockKind) -> Result<&mut Block> {
        if self.blocks.len() == MAX_BLOCKS {
            return Err(garbled(format_args!("has more than {MAX_BLOCKS} parts")));
        }
        let (id, name, text, signature) = Default::default();
        Ok(self.blocks.push_mut(Block {
            kind,
            id,
            name,
            text,
            signature,
            nesting: Nesting::default(),
        }))
    }

    pub(crate) fn count(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            return Err(garbled("is too long to translate"));
        }
        Ok(())
    }
}

/// A string, or nothing if it is missing.
pub(crate) fn piece_of(value: Json<'_>) -> Result<std::borrow::Cow<'_, str>> {
    if !value.is_present() {
        return Ok("".into());
    }
    value
        .text()
        .ok_or_else(|| garbled("has something else where text belongs"))
}

impl Block {
    /// Whether a call's arguments have opened a brace and closed it again.
    pub(crate) fn is_balanced(&self) -> bool {
        self.nesting.has_closed()
    }

    /// Whether it is text, or a call whose arguments are a JSON object.
    pub(crate) fn is_whole(&self) -> bool {
        self.kind != BlockKind::Call || Json::parse(&self.text).is_ok_and(Json::is_object)
    }
}
