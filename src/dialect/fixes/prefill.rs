//! Has a server go on writing a broken answer, where it can.
//!
//! A continuation is written for any model: the text so far as the model's own turn, and then [`GO_ON`] as the user's. A
//! *prefill* leaves that last turn out, and the model then goes on from the very token at which it stopped.

use crate::dialect::json::tree::{Node, field};

/// The request to go on. A new turn seldom begins with a space, so the model is asked for a word to join at.
pub(crate) const GO_ON: &str = "Your answer was cut off. Go on from exactly where it stopped, with no preamble. \
    If it stopped in a word or straight after one, begin with that word. Repeat nothing else.";
/// The name under which a prefill is listed among a request's changes.
pub(crate) const PREFILL: &str = "prefill";

/// How a server is told that the last turn is a prefill.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Prefill {
    /// llama.cpp takes any last turn of the model's as one.
    Implied,
    /// vLLM.
    ContinueFinalMessage,
    /// Mistral.
    Prefix,
    /// DeepSeek takes the same, but only below `/beta`.
    BetaPrefix,
}

impl Prefill {
    /// Says whether the request was a continuation.
    pub(crate) fn apply(self, body: &mut Node<'_>) -> bool {
        // A grammar would start again at the end of the prefill.
        let is_constrained = body
            .json_at(&["response_format"])
            .is_some_and(|format| format.contains("json"));
        let Some(messages) = body.list("messages").filter(|_| !is_constrained) else {
            return false;
        };
        if messages.pop_if(|last| last.is("content", GO_ON)).is_none() {
            return false;
        }
        match (self, messages.last_mut()) {
            (Self::Prefix | Self::BetaPrefix, Some(last)) => last.set("prefix", true),
            (Self::ContinueFinalMessage, _) => {
                body.set("continue_final_message", true);
                body.set("add_generation_prompt", false);
            }
            _ => {}
        }
        true
    }
}

/// Puts the request to go on back, for a model that refuses a prefill.
pub(crate) fn undo(body: &mut Node<'_>) -> bool {
    body.remove("continue_final_message");
    body.remove("add_generation_prompt");
    body.remove_at(&["messages", "prefix"]);
    let messages = body.list("messages");
    messages
        .map(|messages| messages.push(field("role", "user").with("content", GO_ON)))
        .is_some()
}
