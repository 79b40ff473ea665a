//! What mends have shown to be true of one model, so that later calls waste no attempt on it.

use std::time::Duration;

use tokio::time::Instant;

use crate::dialect::fixes::change::Change;
use crate::dialect::formats::format::Format;

/// A model can be upgraded under its name, so each lesson is put to the test again after this long.
const LIFE: Duration = Duration::from_secs(3_600);
const MAX_LESSONS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Lessons(Vec<Lesson>);

#[derive(Debug)]
struct Lesson {
    format: Format,
    change: Change,
    learned_at: Instant,
}

impl Lessons {
    pub(super) fn for_format(&mut self, format: Format, now: Instant) -> Vec<Change> {
        self.0.retain(|lesson| now < lesson.learned_at + LIFE);
        let relevant = self.0.iter().filter(|lesson| lesson.format == format);
        relevant.map(|lesson| lesson.change.clone()).collect()
    }

    pub(super) fn learn(&mut self, format: Format, change: Change, now: Instant) {
        let is_outdated = |known: &Change| *known == change || change.undoes(known);
        self.0
            .retain(|lesson| lesson.format != format || !is_outdated(&lesson.change));
        if self.0.len() == MAX_LESSONS {
            self.0.remove(0);
        }
        self.0.push(Lesson {
            format,
            change,
            learned_at: now,
        });
    }
}
