//! The plug-in for a format that we do not know.

use super::summary::{Fault, Shape, Summary};
use super::usage::Counts;
use crate::types::target::Target;
use crate::types::usage::Usage;

/// Reads the successful responses of a format of your own. Install it with
/// [`ClassifyLayer::format`](crate::ClassifyLayer::format).
///
/// Its answers then get all that the built-in formats get: limits and budgets settle from its usage, a
/// stream is held back until its first content, and one that stops before its end has failed.
///
/// ```
/// use llm_tower::dialect::{FormatReader, Reading};
/// use llm_tower::{ClassifyLayer, Target};
///
/// /// Streams plain words, and then an event named `bye`.
/// struct Words;
///
/// impl FormatReader for Words {
///     fn reads(&self, target: &Target, _path: &str) -> bool {
///         target.provider() == "words"
///     }
///
///     fn read(&self, _data: &[u8], event_name: &str) -> Reading {
///         match event_name {
///             "bye" => Reading::default().end(),
///             _ => Reading::default().content(),
///         }
///     }
/// }
///
/// let layer = ClassifyLayer::default().format(Words);
/// ```
pub trait FormatReader: Send + Sync + 'static {
    /// Whether a request to this path of this target is answered in the format.
    fn reads(&self, target: &Target, path: &str) -> bool;

    /// What a whole body says, or one event of a stream of SSE or of JSON lines. `event_name` is empty
    /// unless an SSE event has one.
    fn read(&self, data: &[u8], event_name: &str) -> Reading;
}

/// What a [`FormatReader`] finds in one body or event. The default says nothing, as a keep-alive does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    has_content: bool,
    usage: Option<Usage>,
    is_end: bool,
    is_error: bool,
}

impl Reading {
    /// It holds some of the answer. An answer with none is an `empty_response`.
    #[must_use]
    pub fn content(self) -> Self {
        Self {
            has_content: true,
            ..self
        }
    }

    /// It states the usage so far.
    #[must_use]
    pub fn usage(self, usage: impl Into<Option<Usage>>) -> Self {
        Self {
            usage: usage.into(),
            ..self
        }
    }

    /// It is a stream's last event.
    #[must_use]
    pub fn end(self) -> Self {
        Self {
            is_end: true,
            ..self
        }
    }

    /// It is an error, for the classifiers to give a kind.
    #[must_use]
    pub fn error(self) -> Self {
        Self {
            is_error: true,
            ..self
        }
    }
}

impl From<Reading> for Summary {
    fn from(reading: Reading) -> Self {
        Self {
            shape: Shape::Answer,
            has_output: reading.has_content,
            is_last: reading.is_end,
            finished: reading.is_end.into(),
            counts: reading.usage.map(Counts::from).unwrap_or_default(),
            fault: reading.is_error.then_some(Fault::Error),
            ..Self::default()
        }
    }
}
