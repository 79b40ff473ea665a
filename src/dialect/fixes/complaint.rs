//! What a refusal says.

use crate::dialect::errors::rules::matching::holds_phrase;
use crate::types::error::ModelError;
use crate::util::text::pattern;

pub(crate) struct Complaint<'a> {
    /// Its message and the field that it names, in lower case.
    pub text: String,
    pub error: &'a ModelError,
}

impl<'a> Complaint<'a> {
    pub(crate) fn of(error: &'a ModelError) -> Self {
        // Some servers name the field only beside the message.
        let named = pattern!(r#""(?:param|loc)"\s*:\s*("[^"]{1,200}"|\[[^\]]{1,200}\])"#);
        let body = error
            .response()
            .map(|response| String::from_utf8_lossy(response.body()));
        let found = named.captures(body.as_deref().unwrap_or_default());
        let field = found.as_ref().map_or("", |found| &found[1]);
        let text = format!("{} {field}", error.message()).to_lowercase();
        Self { text, error }
    }

    pub(crate) fn has_word(&self, word: &str) -> bool {
        holds_phrase(&self.text, word)
    }

    pub(crate) fn has_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase))
    }
}
