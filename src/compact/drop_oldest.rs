use async_trait::async_trait;
use serde_json::value::RawValue;

use super::Compactor;
use crate::wire::object::Object;
use crate::wire::request::set_body;
use crate::{Facts, HttpRequest, ModelError, ModelRequest};

/// The share of the window to fill, which leaves room for the answer and for uneven token sizes.
const FILL: f64 = 0.75;

/// Drops the oldest turns of an OpenAI or Anthropic conversation.
///
/// It keeps system and developer messages, the user's latest request and the latest step after it, and
/// never parts a tool call from its result. Without stated token counts it drops about half.
#[derive(Clone, Copy, Debug, Default)]
pub struct DropOldest;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    System,
    /// The start of a turn.
    User,
    /// The start of a step within a turn.
    Assistant,
    ToolResult,
}

fn role(message: &RawValue) -> Role {
    let message = Object::parse(message.get().as_bytes()).unwrap_or_default();
    let holds_result = || message.objects("content").iter().any(|block| block.is("type", "tool_result"));
    match message.text("role").as_deref() {
        Some("system" | "developer") => Role::System,
        Some("tool" | "function") => Role::ToolResult,
        Some("user") if holds_result() => Role::ToolResult,
        Some("user") => Role::User,
        _ => Role::Assistant,
    }
}

/// Which messages to keep so that `excess` bytes go, or as many as can.
fn survivors(messages: &[Box<RawValue>], mut excess: usize) -> Vec<bool> {
    let roles: Vec<Role> = messages.iter().map(|message| role(message)).collect();
    let request = roles.iter().rposition(|&role| role == Role::User).unwrap_or(0);
    let last_step = roles.iter().rposition(|&role| role == Role::Assistant).unwrap_or(0).max(request);
    let mut keep = vec![true; messages.len()];
    for index in (0..last_step).filter(|&index| roles[index] != Role::System && index != request) {
        // Earlier turns go whole, so that what is left begins with the user. The last turn goes by steps.
        let starts = if index < request { Role::User } else { Role::Assistant };
        if excess == 0 && roles[index] == starts {
            break;
        }
        keep[index] = false;
        excess = excess.saturating_sub(messages[index].get().len());
    }
    keep
}

#[async_trait]
impl Compactor for DropOldest {
    async fn compact(&self, request: &ModelRequest, overflow: &Facts) -> Result<Option<HttpRequest>, ModelError> {
        let mut http = request.payload().clone();
        let Ok(mut body) = Object::parse(http.body()) else { return Ok(None) };
        let Some(messages) = body.get::<Vec<Box<RawValue>>>("messages") else { return Ok(None) };
        let share = match (overflow.token_limit, overflow.tokens_requested) {
            (Some(limit), Some(requested)) if requested > limit => FILL * limit as f64 / requested as f64,
            _ => 0.5,
        };
        let keep = survivors(&messages, (http.body().len() as f64 * (1.0 - share)) as usize);
        if !keep.contains(&false) {
            return Ok(None);
        }
        body.set(
            "messages",
            messages.iter().zip(keep).filter_map(|(message, keep)| keep.then_some(message)).collect::<Vec<_>>(),
        );
        set_body(&mut http, body.to_bytes());
        Ok(Some(http))
    }

    fn size(&self, payload: &HttpRequest) -> usize {
        payload.body().len()
    }
}
