//! Sorts requests into a few classes, within which a target's times can be compared.

use crate::call::request::ModelRequest;
use crate::dialect::request::{Scan, asks_for_stream};

pub(super) const CLASSES: usize = 6;
const LARGE_BODY: usize = 32 << 10;
const SHORT_ANSWER: u32 = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Class {
    is_large: bool,
    answer: Answer,
}

/// How much must be written before the caller gets anything.
#[derive(Clone, Copy, Debug, Default)]
enum Answer {
    #[default]
    Whole,
    Short,
    Streamed,
}

impl Class {
    /// Payloads that are not HTTP are all of one class.
    #[inline]
    pub(super) fn of<P: 'static>(request: &mut ModelRequest<P>) -> Self {
        let Some(http) = request.http_mut() else {
            return Self::default();
        };
        let is_large = http.body().len() >= LARGE_BODY;
        let answer = if asks_for_stream(http) {
            Answer::Streamed
        } else if Scan::of(http)
            .output_cap
            .is_some_and(|cap| cap <= SHORT_ANSWER)
        {
            Answer::Short
        } else {
            Answer::Whole
        };
        Self { is_large, answer }
    }

    pub(super) fn index(self) -> usize {
        2 * self.answer as usize + usize::from(self.is_large)
    }
}
