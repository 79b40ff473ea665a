//! The limits of OpenAI's own API, which compatible servers do not have.

use sha2::{Digest, Sha256};

use crate::dialect::json::tree::Node;
use crate::types::error::ModelError;

pub(crate) const MAX_USER_ID: usize = 64;
pub(crate) const MAX_OPENAI_STOPS: usize = 4;
pub(crate) const LIMITED_FIELDS: [&str; 3] = ["stop", "user", "safety_identifier"];

/// A stand-in of [`MAX_USER_ID`] characters, which is always the same for the same user.
pub(crate) fn hashed_user_id(id: &str) -> String {
    format!("{:x}", Sha256::digest(id))
}

/// Whether a field is absent, or asks for what would happen anyway.
pub(crate) fn is_default(body: &Node<'_>, key: &str) -> bool {
    body.get(key).is_none_or(|value| {
        matches!(
            (key, &*value.to_text()),
            ("n", "1") | ("tool_choice", "\"auto\"") | (_, "false" | "{}" | "[]")
        )
    })
}

pub(crate) fn keep_to_limits(body: &mut Node<'_>) -> Result<bool, ModelError> {
    if body
        .list("stop")
        .is_some_and(|stops| stops.len() > MAX_OPENAI_STOPS)
    {
        return Err(ModelError::unsupported("more than four stop sequences"));
    }
    let mut changed = false;
    for key in ["user", "safety_identifier"] {
        if let Some(id) = body.text(key).filter(|id| id.len() > MAX_USER_ID) {
            body.set(key, hashed_user_id(&id));
            changed = true;
        }
    }
    Ok(changed)
}
