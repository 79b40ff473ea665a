//! Joins a continuation's text to the text that the caller has had.
//!
//! A model that is asked to go on may do so exactly, repeat its last words, or start again. In the last two cases its
//! text begins with an end of what was said, which is the *overlap*. The new text is held for as long as it could still
//! be one, and the longest overlap is then dropped.
//!
//! Some text really does repeat, as a table's rows do. So an overlap stays if the text is known to repeat there: the
//! joint that keeping it makes has been seen before, the overlap is itself a repetition, or it also stands just before or after.

use std::sync::Arc;

/// An overlap, other than all that was said, is looked for this far back.
const MAX_OVERLAP: usize = 2_048;
/// A shorter overlap could be chance, unless it begins with a word.
const LONG_OVERLAP: usize = 8;
/// This much of each side makes up a joint.
const JOINT: usize = 12;
/// Text that begins with this much of what was said has started again.
const RESTART: usize = 48;

/// The model has started again, and then said something else than before.
#[derive(Debug, PartialEq)]
pub(crate) struct Diverged;

pub(crate) struct Seam {
    said: Arc<str>,
    fresh: String,
    /// The places in `said` at which an overlap could begin, the earliest first. `None` once that is decided.
    starts: Option<Vec<usize>>,
}

impl Seam {
    /// A prefill cannot be repeated in part, though some servers echo all of it.
    pub(crate) fn new(said: Arc<str>, is_prefill: bool) -> Self {
        let first = said.len() - said.trim_start().len();
        let reach = if is_prefill { 0 } else { MAX_OVERLAP };
        let recent = (said.len().saturating_sub(reach).max(first + 1)..said.len())
            .filter(|&at| said.is_char_boundary(at));
        let starts = (first < said.len()).then(|| [first].into_iter().chain(recent).collect());
        Self {
            said,
            fresh: String::new(),
            starts,
        }
    }

    /// Takes the next piece of the continuation, and gives what the caller can now have.
    pub(crate) fn push(&mut self, piece: &str) -> Result<String, Diverged> {
        let Some(starts) = &mut self.starts else {
            return Ok(piece.to_owned());
        };
        let compared = self.fresh.trim_start().len();
        self.fresh.push_str(piece);
        let fresh = self.fresh.trim_start().as_bytes();
        let said = self.said.as_bytes();
        starts.retain(|&start| {
            said[start..]
                .iter()
                .zip(fresh)
                .skip(compared)
                .all(|(old, new)| old == new)
        });
        let is_open = |&start: &usize| {
            let overlap = &said[start..];
            // One that is complete stays open until it is known whether it comes again.
            let after = fresh
                .get(overlap.len()..)
                .unwrap_or_default()
                .trim_ascii_start();
            after.len() < overlap.len() && overlap.starts_with(after)
        };
        if starts.iter().any(is_open) {
            return Ok(String::new());
        }
        self.flush()
    }

    /// Decides on what has come so far, since the text has ended or something else follows.
    pub(crate) fn flush(&mut self) -> Result<String, Diverged> {
        let Some(starts) = self.starts.take_if(|_| !self.fresh.is_empty()) else {
            return Ok(String::new());
        };
        let fresh = self.fresh.trim_start();
        let overlaps = starts.into_iter().map(|start| &self.said[start..]);
        let complete: Vec<&str> = overlaps
            .filter(|overlap| fresh.starts_with(overlap))
            .collect();
        // The longest overlap that is more than chance decides.
        if let Some(rank) = complete
            .iter()
            .position(|overlap| !self.could_be_chance(overlap))
            && !self.repeats_by_nature(complete[rank], complete.get(rank + 1).copied())
        {
            return Ok(fresh[complete[rank].len()..].to_owned());
        }
        let opening = self.said.trim_start().as_bytes().get(..RESTART);
        let has_restarted = opening.is_some_and(|opening| fresh.as_bytes().starts_with(opening));
        if has_restarted && !self.has_seen_joint() && !fresh.starts_with(self.said.trim_start()) {
            return Err(Diverged);
        }
        Ok(std::mem::take(&mut self.fresh))
    }

    /// What was said before the overlap, and what the continuation has after it.
    fn around(&self, overlap: &str) -> (&str, &str) {
        (
            &self.said[..self.said.len() - overlap.len()],
            &self.fresh.trim_start()[overlap.len()..],
        )
    }

    fn could_be_chance(&self, overlap: &str) -> bool {
        let (before, after) = self.around(overlap);
        let is_letter = |letter: char| letter.is_alphanumeric() || !letter.is_ascii();
        let word = overlap.trim_start_matches(|letter: char| letter.is_ascii_punctuation());
        let begins_word = word.starts_with(is_letter) && !before.ends_with(is_letter);
        // In "go to" and " town", a new word happens to begin with the last one.
        let is_new_word = self.fresh.starts_with(' ')
            && overlap.chars().all(is_letter)
            && after.starts_with(is_letter);
        let is_short = overlap.len() < LONG_OVERLAP && !before.trim().is_empty();
        is_new_word || is_short && !begins_word
    }

    /// Whether the overlap is part of the text, and not the model repeating itself. `next` is the next longest overlap.
    fn repeats_by_nature(&self, overlap: &str, next: Option<&str>) -> bool {
        if self.has_seen_joint() {
            return true;
        }
        let (before, after) = self.around(overlap);
        // Two words with nothing between them are no text.
        let is_whole_word =
            overlap.starts_with(char::is_alphanumeric) && !before.ends_with(char::is_alphanumeric);
        if is_whole_word
            && overlap.ends_with(char::is_alphabetic)
            && self.fresh.starts_with(overlap)
        {
            return false;
        }
        let came_before = before.trim_end().ends_with(overlap.trim_end());
        let comes_again = after.trim_start().starts_with(overlap);
        let is_periodic = next.is_some_and(|next| next.len() * 3 >= overlap.len());
        // A table's cells and rows are often alike.
        let is_row = before.ends_with('\n') && overlap.ends_with('\n');
        let is_table =
            !before.trim().is_empty() && overlap.contains('|') && (is_row || overlap.len() < JOINT);
        came_before || comes_again || is_periodic || is_table
    }

    /// Whether the end of what was said has been followed before by the start of the new text.
    fn has_seen_joint(&self) -> bool {
        let said = self.said.as_bytes();
        let fresh = self.fresh.as_bytes();
        let half = JOINT.min(said.len() / 3).max(1);
        let joint = [&said[said.len() - half..], &fresh[..half.min(fresh.len())]].concat();
        memchr::memmem::find(said, &joint).is_some()
    }
}

/// The whole text, given all of its continuation.
#[cfg(feature = "validate")]
pub(crate) fn joined(said: &Arc<str>, fresh: &str, is_prefill: bool) -> Result<String, Diverged> {
    let mut seam = Seam::new(said.clone(), is_prefill);
    Ok([said.to_string(), seam.push(fresh)?, seam.flush()?].concat())
}
