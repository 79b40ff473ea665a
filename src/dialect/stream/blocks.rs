//! Splices streams whose content comes in numbered blocks, each with a start, deltas and a stop.
//!
//! The continuation's text goes on in the block that was cut, if that is text. Any other block that was cut is closed
//! as it stands. The continuation's other blocks get the next numbers.

use foldhash::HashMap;

use super::editor::EventWriter;
use super::splice::{Joint, Result, Splicer};
use crate::dialect::json::tree::without;
use crate::dialect::json::view::{Fields, Json};
use crate::types::usage::Usage;

/// Real answers have a hundred at most. No more than this many are told apart.
const MAX_BLOCKS: u32 = 16_384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Text,
    Reasoning,
    Other,
}

/// What an event does.
pub(crate) enum Step<'a> {
    /// It opens the stream, or only keeps it alive.
    Nothing,
    /// It starts or adds to a block of this kind, with this piece if that is text.
    Add(Content, Json<'a>),
    Stop,
    /// It is part of the stream's ending.
    Ending,
}

/// How one format writes its blocks.
pub(crate) trait Spelling: Default + Send {
    /// The key of a block's number.
    const INDEX: &'static str;

    fn step<'a>(name: &str, event: &Fields<'a>) -> Step<'a>;

    /// Tells the blocks of one stream apart.
    fn block_of(event: &Fields<'_>) -> u32 {
        event.get(Self::INDEX).count().unwrap_or_default()
    }

    /// Notes an event that the caller has had.
    fn note(&mut self, _name: &str, _event: &Fields<'_>) {}

    fn start_text(&mut self, index: u32, out: &mut EventWriter);

    fn add_text(&mut self, index: u32, piece: &str, out: &mut EventWriter);

    fn stop(&mut self, index: u32, out: &mut EventWriter);

    /// Writes an event of the continuation under another number. `lacks_reasoning` if the reasoning before it was dropped.
    fn relay(
        &mut self,
        index: u32,
        name: &str,
        event: &Fields<'_>,
        lacks_reasoning: bool,
        out: &mut EventWriter,
    );

    /// Keeps an event of the continuation's ending.
    fn keep_ending(&mut self, name: &str, event: &Fields<'_>);

    fn end(&mut self, usage: Usage, out: &mut EventWriter);
}

#[derive(Default)]
pub(crate) struct Blocks<S> {
    spelling: S,
    next_index: u32,
    /// The block of the caller's stream that is open, other than those which are relayed.
    open: Option<Open>,
    /// What becomes of each block of the continuation, by its number there.
    fates: HashMap<u32, Fate>,
    has_dropped_reasoning: bool,
}

#[derive(Clone, Copy)]
struct Open {
    index: u32,
    content: Content,
    is_empty: bool,
}

#[derive(Clone, Copy)]
enum Fate {
    Joined,
    Dropped,
    Relayed(u32),
}

impl<S: Spelling> Blocks<S> {
    fn take_index(&mut self) -> u32 {
        let index = self.next_index;
        self.next_index = index.saturating_add(1);
        index
    }

    fn open_text(&self) -> Option<Open> {
        self.open.filter(|open| open.content == Content::Text)
    }

    /// A block is started only once it has text, since an empty one is refused when it comes back.
    fn add_text(&mut self, piece: &str, out: &mut EventWriter) {
        if piece.is_empty() {
            return;
        }
        let index = self.open_text().map(|open| open.index).unwrap_or_else(|| {
            self.close(out);
            let index = self.take_index();
            self.spelling.start_text(index, out);
            index
        });
        self.spelling.add_text(index, piece, out);
        self.open = Some(Open {
            index,
            content: Content::Text,
            is_empty: false,
        });
    }

    fn close(&mut self, out: &mut EventWriter) {
        if self.open_text().is_some_and(|open| open.is_empty) {
            self.add_text("...", out);
        }
        if let Some(open) = self.open.take() {
            self.spelling.stop(open.index, out);
        }
    }

    fn decide(
        &mut self,
        content: Content,
        joint: &mut Joint,
        out: &mut EventWriter,
    ) -> Result<Fate> {
        Ok(match content {
            Content::Text => Fate::Joined,
            Content::Reasoning if joint.drops_reasoning || self.open_text().is_some() => {
                self.has_dropped_reasoning = true;
                Fate::Dropped
            }
            Content::Reasoning | Content::Other => {
                self.add_text(&joint.flush()?, out);
                self.close(out);
                Fate::Relayed(self.take_index())
            }
        })
    }
}

impl<S: Spelling> Splicer for Blocks<S> {
    fn note(&mut self, name: &str, event: &Fields<'_>) {
        self.spelling.note(name, event);
        let index = event.get(S::INDEX).count().unwrap_or_default();
        match S::step(name, event) {
            Step::Add(content, piece) => {
                let known = self.open.filter(|open| open.index == index);
                let open = known.unwrap_or(Open {
                    index,
                    content,
                    is_empty: true,
                });
                self.open = Some(Open {
                    is_empty: open.is_empty && !piece.is_filled(),
                    ..open
                });
                self.next_index = self.next_index.max(index.saturating_add(1));
            }
            Step::Stop => self.open = None,
            Step::Nothing | Step::Ending => {}
        }
    }

    fn open(&mut self, name: &str, event: &Fields<'_>, out: &mut EventWriter) {
        if matches!(S::step(name, event), Step::Nothing) {
            self.spelling.note(name, event);
            without(event, &[]).emit(name, out);
        }
    }

    fn rewrite(
        &mut self,
        name: &str,
        event: &Fields<'_>,
        joint: &mut Joint,
        out: &mut EventWriter,
    ) -> Result<()> {
        let own_index = S::block_of(event) % MAX_BLOCKS;
        let (fate, piece) = match S::step(name, event) {
            Step::Nothing => return Ok(()),
            Step::Ending => {
                self.spelling.keep_ending(name, event);
                return Ok(());
            }
            Step::Stop => (
                self.fates.remove(&own_index).unwrap_or(Fate::Dropped),
                Json::default(),
            ),
            Step::Add(content, piece) => {
                let fate = match self.fates.get(&own_index) {
                    Some(&fate) => fate,
                    None => self.decide(content, joint, out)?,
                };
                self.fates.insert(own_index, fate);
                (fate, piece)
            }
        };
        match fate {
            Fate::Joined => self.add_text(&joint.text(piece)?, out),
            Fate::Dropped => {}
            Fate::Relayed(index) => {
                self.spelling
                    .relay(index, name, event, self.has_dropped_reasoning, out)
            }
        }
        Ok(())
    }

    fn end(&mut self, usage: Usage, joint: &mut Joint, out: &mut EventWriter) -> Result<()> {
        self.add_text(&joint.flush()?, out);
        self.close(out);
        self.spelling.end(usage, out);
        Ok(())
    }
}
