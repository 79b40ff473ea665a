//! Mends a chat request that was written for one vendor so that another of the same format accepts it.

use sha2::{Digest, Sha256};

use super::format::Format;
use super::ids::Ids;
use super::object::Object;
use super::request::{Scan, edit_body, edit_fields, set_body};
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
    pub quirks: &'static [Quirk],
}

/// What else a vendor rejects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quirk {
    /// `n: 1`, a user id of over 64 characters, and more than four stop sequences.
    OpenAiLimits,
    DeveloperRole,
    /// `annotations` on an earlier answer.
    Annotations,
    /// A user's message straight after a tool's.
    UserAfterTool,
}

pub(crate) const MAX_USER_ID: usize = 64;
pub(crate) const MAX_OPENAI_STOPS: usize = 4;
/// What Gemini takes for a signature on a call that another model made.
pub(crate) const NO_THOUGHT_SIGNATURE: &str = "skip_thought_signature_validator";
/// Stands where a format needs a turn, and nobody said anything.
pub(crate) const FILLER: &str = "...";
/// How the ids begin that we give to another vendor's reasoning. OpenAI has never heard of them.
pub(crate) const FOREIGN_REASONING_ID: &str = "rs_foreign_";

/// A stand-in of [`MAX_USER_ID`] characters, which is always the same for the same user.
pub(crate) fn hashed_user_id(id: &str) -> String {
    format!("{:x}", Sha256::digest(id))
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
    /// Only Mistral's own chunks of thinking stay.
    Chunks,
    /// Anthropic's thinking blocks need a signature.
    Signed,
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
    pub(crate) fn apply(
        &self,
        request: &mut HttpRequest,
        format: Format,
    ) -> Result<(), ModelError> {
        match format {
            Format::Chat | Format::Messages => self.apply_to_messages(request),
            Format::Responses => {
                drop_foreign_reasoning(request);
                Ok(())
            }
            Format::Gemini | Format::Converse => Ok(()),
        }
    }

    fn apply_to_messages(&self, request: &mut HttpRequest) -> Result<(), ModelError> {
        if self.drop.contains(&usage_request::FIELD) {
            request.extensions_mut().insert(usage_request::RejectsField);
        }
        let scan = Scan::of(request);
        if let Some(plain) = &scan.plain
            && (!plain.has_calls || self.takes_usual_calls())
        {
            if scan.has_field(|key| self.may_change(key)) {
                edit_fields(request, |fields| self.fields(fields))?;
            }
            return Ok(());
        }
        edit_body(request, |body| {
            self.fields(body)
                .map(|changed| changed | self.messages(body))
        })?;
        Ok(())
    }

    fn takes_usual_calls(&self) -> bool {
        !matches!(self.ids, Ids::Nine)
            && !matches!(
                self.reasoning,
                Reasoning::Required | Reasoning::ThoughtSignature
            )
            && !self.quirks.contains(&Quirk::UserAfterTool)
    }

    /// Whether [`fields`](Self::fields) has any rule for this one. Most requests have no such field.
    fn may_change(&self, key: &str) -> bool {
        let has_own_rule = match key {
            "max_tokens" | "max_completion_tokens" => {
                self.output_cap.is_some_and(|name| name != key)
            }
            "temperature" => self.max_temperature.is_some(),
            "stop" | "n" | "user" | "safety_identifier" => {
                self.quirks.contains(&Quirk::OpenAiLimits)
            }
            _ => false,
        };
        let is_renamed = self.rename.iter().any(|(from, _)| *from == key);
        has_own_rule || is_renamed || self.refuse.contains(&key) || self.drop.contains(&key)
    }

    /// Mends all but the messages. Like the methods below, it says whether it changed anything.
    fn fields(&self, body: &mut Object) -> Result<bool, ModelError> {
        if let Some(field) = self.refuse.iter().find(|field| !is_default(body, field)) {
            return Err(ModelError::unsupported(format_args!("`{field}`")));
        }
        let mut changed = remove(body, self.drop);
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
        if self.quirks.contains(&Quirk::OpenAiLimits) {
            changed |= keep_to_openai_limits(body)?;
        }
        Ok(changed)
    }

    fn messages(&self, body: &mut Object) -> bool {
        let separated =
            self.quirks.contains(&Quirk::UserAfterTool) && separate_user_from_tool(body);
        body.edit_each("messages", |message| self.message(message)) | separated
    }

    fn message(&self, message: &mut Object) -> bool {
        if self.reasoning == Reasoning::Signed {
            return self.blocks(message);
        }
        let mut changed = self.ids.mend(message, "tool_call_id");
        if self.quirks.contains(&Quirk::DeveloperRole) {
            changed |= rename_developer(message);
        }
        if self.quirks.contains(&Quirk::Annotations) {
            changed |= remove(message, &["annotations"]);
        }
        if self.reasoning != Reasoning::Chunks {
            changed |= lift_thinking_chunks(message);
        }
        let mut is_first = true;
        changed |= message.edit_each("tool_calls", |call| {
            let needs_signature =
                std::mem::take(&mut is_first) && call.raw("extra_content").is_none();
            self.ids.mend(call, "id")
                | match self.reasoning {
                    Reasoning::ThoughtSignature if needs_signature => {
                        let signature =
                            Object::default().with("thought_signature", NO_THOUGHT_SIGNATURE);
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
            && message
                .raw("tool_calls")
                .or(message.raw("reasoning"))
                .is_some()
            && message.raw("reasoning_content").is_none()
        {
            message.set(
                "reasoning_content",
                message.text("reasoning").unwrap_or_default(),
            );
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
        if changed && blocks.is_empty() {
            message.set("content", FILLER);
        } else if changed {
            message.set("content", blocks);
        }
        changed
    }
}

/// Gives a developer's message the role `system`, and says whether it was one.
pub(crate) fn rename_developer(message: &mut Object) -> bool {
    let is_developers = message.is("role", "developer");
    if is_developers {
        message.set("role", "system");
    }
    is_developers
}

fn keep_to_openai_limits(body: &mut Object) -> Result<bool, ModelError> {
    if body
        .get::<Vec<String>>("stop")
        .is_some_and(|stop| stop.len() > MAX_OPENAI_STOPS)
    {
        return Err(ModelError::unsupported("more than four stop sequences"));
    }
    let mut changed = is_default(body, "n") && remove(body, &["n"]);
    for key in ["user", "safety_identifier"] {
        if let Some(id) = body.text(key).filter(|id| id.len() > MAX_USER_ID) {
            body.set(key, hashed_user_id(&id));
            changed = true;
        }
    }
    Ok(changed)
}

fn separate_user_from_tool(body: &mut Object) -> bool {
    let mut messages: Vec<Object> = Vec::new();
    let mut changed = false;
    for message in body.objects("messages") {
        if message.is("role", "user") && messages.last().is_some_and(|last| last.is("role", "tool"))
        {
            messages.push(
                Object::default()
                    .with("role", "assistant")
                    .with("content", FILLER),
            );
            changed = true;
        }
        messages.push(message);
    }
    if changed {
        body.set("messages", messages);
    }
    changed
}

/// Moves Mistral's chunks of thinking out of the content, to where other vendors have reasoning.
fn lift_thinking_chunks(message: &mut Object) -> bool {
    if !message.is("role", "assistant") {
        return false;
    }
    let is_thinking = |part: &Object| part.is("type", "thinking");
    let (thinking, rest): (Vec<Object>, Vec<Object>) = message
        .objects("content")
        .into_iter()
        .partition(is_thinking);
    if thinking.is_empty() {
        return false;
    }
    let pieces = thinking.iter().flat_map(|chunk| chunk.objects("thinking"));
    message.set(
        "reasoning_content",
        pieces
            .filter_map(|piece| piece.text("text"))
            .collect::<String>(),
    );
    message.set("content", Some(rest).filter(|rest| !rest.is_empty()));
    true
}

fn drop_foreign_reasoning(request: &mut HttpRequest) {
    if memchr::memmem::find(request.body(), FOREIGN_REASONING_ID.as_bytes()).is_none() {
        return;
    }
    let Ok(body) = Object::parse(request.body()) else {
        return;
    };
    let mut items = body.objects("input");
    let count = items.len();
    items.retain(|item| {
        !item
            .text("id")
            .is_some_and(|id| id.starts_with(FOREIGN_REASONING_ID))
    });
    if items.len() < count {
        set_body(request, body.with("input", items).to_bytes());
    }
}

fn remove(holder: &mut Object, keys: &[&str]) -> bool {
    keys.iter().filter_map(|key| holder.remove(key)).count() > 0
}
