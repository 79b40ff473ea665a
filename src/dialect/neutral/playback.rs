//! Plays an answer to a writer as it grows, one block after another.
//!
//! Providers interleave their calls, and most formats need each block finished before the next begins. So one
//! block streams, and what comes beside it waits for its turn. A call is finished when its braces have closed.

use foldhash::HashSet;

use super::answer::{Answer, Block, BlockKind, Finish, Result};
use super::tools::{Renamed, is_portable_id, new_id};
use crate::dialect::json::tree::Node;
use crate::dialect::stream::editor::EventWriter;
use crate::types::error::ModelError;
use crate::types::kind::Kind;

/// Writes one format's answers. For a stream it is called in this order, with `index` counting the blocks.
pub(crate) trait AnswerWriter: Send {
    fn whole<'a>(&self, answer: &'a Answer) -> Node<'a>;

    fn start(&mut self, answer: &Answer, out: &mut EventWriter);

    fn open(&mut self, answer: &Answer, index: usize, out: &mut EventWriter);

    fn delta(&mut self, answer: &Answer, index: usize, piece: &str, out: &mut EventWriter);

    fn close(&mut self, answer: &Answer, index: usize, out: &mut EventWriter);

    fn end(&mut self, answer: &Answer, out: &mut EventWriter);

    /// Shows that the stream is alive, if the format has a way to.
    fn keep_alive(&mut self, _out: &mut EventWriter) {}
}

#[derive(Default)]
pub(crate) struct Playback {
    renamed: Renamed,
    pub has_started: bool,
    /// The block whose turn it is, and how many of its bytes have gone. `None` until it is opened.
    current: usize,
    sent: Option<usize>,
    ids: HashSet<String>,
}

impl Playback {
    /// `ids` are those of the conversation's earlier calls. Some servers give every call the same one.
    pub(crate) fn new(renamed: Renamed, ids: HashSet<String>) -> Self {
        Self {
            renamed,
            ids,
            ..Self::default()
        }
    }

    /// Writes all that is ready.
    pub(crate) fn advance(
        &mut self,
        answer: &mut Answer,
        writer: &mut dyn AnswerWriter,
        out: &mut EventWriter,
    ) -> Result<()> {
        while self.current < answer.blocks.len() {
            let index = self.current;
            if self.sent.is_none() {
                if !answer.has_ended && !can_open(&answer.blocks[index]) {
                    break;
                }
                self.name_call(&mut answer.blocks[index])?;
                self.start(answer, writer, out);
                writer.open(answer, index, out);
            }
            let block = &answer.blocks[index];
            let fresh = &block.text[self.sent.unwrap_or(0)..];
            if !fresh.is_empty() {
                writer.delta(answer, index, fresh, out);
            }
            self.sent = Some(block.text.len());

            let is_followed = index + 1 < answer.blocks.len();
            let is_finished = is_followed && (block.kind != BlockKind::Call || block.is_balanced());
            if !is_finished && !answer.has_ended {
                break;
            }
            check_arguments(block, answer)?;
            writer.close(answer, index, out);
            self.current += 1;
            self.sent = None;
        }
        Ok(())
    }

    pub(crate) fn start(
        &mut self,
        answer: &mut Answer,
        writer: &mut dyn AnswerWriter,
        out: &mut EventWriter,
    ) {
        if !std::mem::replace(&mut self.has_started, true) {
            give_id(answer);
            writer.start(answer, out);
        }
    }

    /// Checks an answer that has ended. More may have come for a call that seemed to be finished.
    pub(crate) fn check(answer: &mut Answer) -> Result<()> {
        for index in 0..answer.blocks.len() {
            if answer.blocks[index].kind == BlockKind::Call {
                // An early stop may have cut a call before its first argument.
                if !matches!(answer.finish, Finish::Length | Finish::Unfinished) {
                    answer.close_call(index)?;
                }
                check_arguments(&answer.blocks[index], answer)?;
            }
        }
        Ok(())
    }

    /// Makes an answer ready to be written whole.
    pub(crate) fn prepare_whole(&mut self, answer: &mut Answer) -> Result<()> {
        give_id(answer);
        answer
            .blocks
            .iter_mut()
            .try_for_each(|block| self.name_call(block))
    }

    /// Gives a call the caller's name for its tool, and an id that any vendor will take back.
    fn name_call(&mut self, block: &mut Block) -> Result<()> {
        if block.kind != BlockKind::Call {
            return Ok(());
        }
        if block.name.is_empty() {
            return Err(ModelError::new(
                Kind::ToolCall,
                "the model called a tool with no name",
            ));
        }
        if let Some(name) = self.renamed.get(&block.name) {
            block.name.clone_from(name);
        }
        if !is_portable_id(&block.id) || !self.ids.insert(block.id.clone()) {
            block.id = new_id("call_");
        }
        Ok(())
    }
}

fn give_id(answer: &mut Answer) {
    if answer.id.is_empty() {
        answer.id = new_id("msg_");
    }
}

/// A call's name may come in pieces, until its arguments begin.
fn can_open(block: &Block) -> bool {
    block.kind != BlockKind::Call
        || !block.name.is_empty() && block.text.trim_start().starts_with('{')
}

fn check_arguments(block: &Block, answer: &Answer) -> Result<()> {
    // The caller's own cap may cut a call short, and the finish reason then says so.
    let is_cut = answer.has_ended && answer.finish == Finish::Length && !block.is_balanced();
    if block.is_whole() || is_cut {
        return Ok(());
    }
    Err(ModelError::new(
        Kind::ToolCall,
        "the model wrote arguments that are not a JSON object",
    ))
}
