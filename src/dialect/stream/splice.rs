//! Makes one stream of a broken one and its continuation. Both are in the caller's format.
//!
//! The continuation's opening is dropped, its text passes through a [`Seam`], and its other events take the next places
//! in the caller's stream. Its ending is kept until it is whole, and then goes out with the usage of all attempts.

use super::editor::EventWriter;
use super::seam::Seam;
use crate::dialect::json::view::{Fields, Json};
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::usage::Usage;

pub(crate) type Result<T> = std::result::Result<T, ModelError>;

/// Splices the streams of one format.
pub(crate) trait Splicer: Send {
    /// Notes an event that the caller has had. All of those come first.
    fn note(&mut self, name: &str, event: &Fields<'_>);

    /// Opens the caller's stream with the continuation's first event, if the caller has had none.
    fn open(&mut self, name: &str, event: &Fields<'_>, out: &mut EventWriter);

    /// Writes what the caller gets for an event of the continuation.
    fn rewrite(
        &mut self,
        name: &str,
        event: &Fields<'_>,
        joint: &mut Joint,
        out: &mut EventWriter,
    ) -> Result<()>;

    /// Ends the caller's stream, once the continuation is whole.
    fn end(&mut self, usage: Usage, joint: &mut Joint, out: &mut EventWriter) -> Result<()>;
}

/// Where the two streams meet.
pub(crate) struct Joint {
    pub seam: Seam,
    /// The caller has had text, and more reasoning would break into it.
    pub drops_reasoning: bool,
}

impl Joint {
    /// What the caller can have now that this piece of text has come.
    pub(crate) fn text(&mut self, piece: Json<'_>) -> Result<String> {
        self.seam
            .push(&piece.text().unwrap_or_default())
            .map_err(|_| diverged())
    }

    /// The text that is still held, which must go before anything else does.
    pub(crate) fn flush(&mut self) -> Result<String> {
        self.seam.flush().map_err(|_| diverged())
    }
}

fn diverged() -> ModelError {
    ModelError::new(
        Kind::ServerError,
        "the model began its answer anew in other words, and did not continue it",
    )
}

/// An event's type, which it states itself or has as its name.
pub(crate) fn type_of<'a>(name: &'a str, event: &Fields<'a>) -> &'a str {
    Some(event.get("type").word())
        .filter(|own| !own.is_empty())
        .unwrap_or(name)
}
