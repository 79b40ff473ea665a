//! Mends a chat request that was written for one vendor so that another of the same format accepts it.

use sha2::{Digest, Sha256};

use super::object::Object;
use super::request::set_body;
use super::usage_request;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

#[derive(Debug)]
pub(crate) struct Repairs {
    /// The only name under which the output cap works.
    pub output_cap: Option<&'static str>,
    pub ids: Ids,
    pub reasoning: Reasoning,
    /// Hints that are rejected.
    pub drop: &'static [&'static str],
    pub rename: &'static [(&'static str, &'static str)],
    /// Fields that are rejected or ignored although they change the answer.
    pub refuse: &'static [&'static str],
    pub max_temperature: Option<f64>,
}

/// Which tool-call ids are accepted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ids {
    Any,
    UpTo(usize),
    /// Up to 64 letters, digits, `_` and `-`.
    Plain,
    /// Exactly nine letters and digits.
    Nine,
}

/// What becomes of reasoning in earlier assistant turns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reasoning {
    Keep,
    Drop,
    /// `reasoning_content` must be there with tool calls.
    Required,
    /// Tool calls need Gemini's signature, or its placeholder.
    ThoughtSignature,
    /// Anthropic's thinking blocks need a signature.
    Signed,
}

impl Ids {
    /// A replacement for an id that would be rejected. The same id always gets the same one.
    pub(crate) fn replacement(self, id: &str) -> Option<String> {
        let is_accepted = match self {
            Self::Any => true,
            Self::UpTo(longest) => id.len() <= longest,
            Self::Plain => {
                (1..=64).contains(&id.len())
                    && id
                        .bytes()
                        .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
            }
            Self::Nine => id.len() == 9 && id.bytes().all(|b| b.is_ascii_alphanumeric()),
        };
        let letter = |byte: &u8| char::from_digit(u32::from(byte % 36), 36);
        (!is_accepted).then(|| Sha256::digest(id)[..9].iter().filter_map(letter).collect())
    }

    fn mend(self, holder: &mut Object, key: &str) -> bool {
        holder
            .text(key)
            .and_then(|id| self.replacement(&id))
            .map(|id| holder.set(key, id))
            .is_some()
    }
}

/// Whether a field is absent, or asks for what would happen anyway.
pub(crate) fn is_default(body: &Object, field: &str) -> bool {
    let Some(value) = body.raw(field) else {
        return true;
    };
    matches!(
        (field, value.get()),
        ("n", "1") | ("tool_choice", "\"auto\"") | (_, "false" | "{}" | "[]")
    )
}

impl Repairs {
    /// A body that needs no repair, or that is not ours to judge, keeps its bytes.
    pub(crate) fn apply(&self, request: &mut HttpRequest) -> Result<(), ModelError> {
        if self.drop.contains(&usage_request::FIELD) {
            request.extensions_mut().insert(usage_request::RejectsField);
        }
        let Ok(mut body) = Object::parse(request.body()) else {
            return Ok(());
        };
        if let Some(field) = self.refuse.iter().find(|field| !is_default(&body, field)) {
            return Err(ModelError::unsupported(format_args!("`{field}`")));
        }
        let mut changed = remove(&mut body, self.drop);
        let caps = self
            .output_cap
            .into_iter()
            .flat_map(|name| [("max_tokens", name), ("max_completion_tokens", name)]);
        for (from, to) in caps
            .chain(self.rename.iter().copied())
            .filter(|(from, to)| from != to)
        {
            let Some(value) = body.remove(from) else {
                continue;
            };
            if body.raw(to).is_none() {
                body.set(to, value);
            }
            changed = true;
        }
        if let Some(max) = self
            .max_temperature
            .filter(|&max| body.get("temperature").is_some_and(|it: f64| it > max))
        {
            body.set("temperature", max);
            changed = true;
        }
        if edit_each(&mut body, "messages", |message| self.message(message)) || changed {
            set_body(request, body.to_bytes());
        }
        Ok(())
    }

    fn message(&self, message: &mut Object) -> bool {
        if self.reasoning == Reasoning::Signed {
            return self.blocks(message);
        }
        let mut changed = self.ids.mend(message, "tool_call_id");
        let mut is_first = true;
        changed |= edit_each(message, "tool_calls", |call| {
            let needs_signature =
                std::mem::take(&mut is_first) && call.raw("extra_content").is_none();
            self.ids.mend(call, "id")
                | match self.reasoning {
                    Reasoning::ThoughtSignature if needs_signature => {
                        let signature = Object::default()
                            .with("thought_signature", "skip_thought_signature_validator");
                        call.set("extra_content", Object::default().with("google", signature));
                        true
                    }
                    Reasoning::ThoughtSignature | Reasoning::Keep => false,
                    _ => remove(call, &["extra_content"]),
                }
        });
        let foreign = [
            "reasoning_content",
            "reasoning",
            "reasoning_details",
            "thinking_blocks",
        ];
        if self.reasoning == Reasoning::Required
            && message.raw("tool_calls").is_some()
            && message.raw(foreign[0]).is_none()
        {
            message.set(foreign[0], "");
            changed = true;
        }
        changed
            | match self.reasoning {
                Reasoning::Keep => false,
                Reasoning::Required => remove(message, &foreign[1..]),
                _ => remove(message, &foreign),
            }
    }

    fn blocks(&self, message: &mut Object) -> bool {
        let mut blocks = message.objects("content");
        let count = blocks.len();
        blocks.retain(|block| {
            !block.is("type", "thinking")
                || block.text("signature").is_some_and(|it| !it.is_empty())
        });
        let mend = |changed, block: &mut Object| {
            changed
                | (block.is("type", "tool_use") && self.ids.mend(block, "id"))
                | self.ids.mend(block, "tool_use_id")
        };
        let changed = blocks.iter_mut().fold(false, mend) || blocks.len() < count;
        if changed {
            message.set("content", blocks);
        }
        changed
    }
}

fn remove(holder: &mut Object, keys: &[&str]) -> bool {
    keys.iter().filter_map(|key| holder.remove(key)).count() > 0
}

/// Edits each object of a list, and says whether any changed.
fn edit_each(holder: &mut Object, key: &str, mut edit: impl FnMut(&mut Object) -> bool) -> bool {
    let mut items = holder.objects(key);
    let changed = items
        .iter_mut()
        .fold(false, |changed, item| edit(item) | changed);
    if changed {
        holder.set(key, items);
    }
    changed
}
