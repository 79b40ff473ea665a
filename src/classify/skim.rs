//! Spares a stream's ordinary events a close reading.

use crate::dialect::answer::summary::{Shape, Summary};
use crate::dialect::lookalike::{Pattern, PatternMaker};
use crate::dialect::usage::Counts;

#[derive(Default)]
pub(super) struct Skimmer {
    /// The latest ordinary event that was read closely, and what it said.
    known: Option<(Pattern, Summary)>,
    /// What its count of text has beyond the text itself, such as quotation marks.
    extra_bytes: usize,
    patterns: PatternMaker,
}

impl Skimmer {
    /// Takes an event that was judged good. It is ordinary if it adds content to one choice and says nothing else.
    pub(super) fn learn(&mut self, event: &[u8], summary: Summary) {
        let is_ordinary = summary.shape == Shape::Answer
            && summary.has_content()
            && summary.open.count_ones() <= 1
            && summary.finished == 0
            && !summary.is_last
            && summary.fault.is_none()
            && summary.counts == Counts::default();
        if !is_ordinary {
            return;
        }
        let Some(pattern) = self.patterns.make(event) else {
            return;
        };
        let own_text = pattern.find(event).map_or(0, |found| found.text.len());
        // What looks like text but was not counted as such is something else, such as audio.
        let Some(extra_bytes) = summary.text_bytes.checked_sub(own_text) else {
            return;
        };
        self.extra_bytes = extra_bytes;
        self.known = Some((pattern, summary));
    }

    /// Consumes the next event if it is like the known one, and says what it holds.
    pub(super) fn skim(&mut self, unread: &mut &[u8]) -> Option<&Summary> {
        let (pattern, summary) = self.known.as_mut()?;
        let found = pattern.find(unread)?;
        *unread = &unread[found.length..];
        self.patterns.note_match();
        summary.text_bytes = found.text.len() + self.extra_bytes;
        Some(summary)
    }
}
