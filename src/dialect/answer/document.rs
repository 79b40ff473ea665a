//! The fields that tell what a body or an event is, in all the known APIs together.

use crate::dialect::json::view::{Fields, Json};

/// OpenAI's own limit on `n`. Later choices are not judged.
const MAX_CHOICES: usize = 128;

/// The top level of a body or an event.
#[derive(Default)]
pub(crate) struct Document<'a> {
    pub r#type: Json<'a>,
    pub object: Json<'a>,
    pub id: Json<'a>,
    pub usage: Json<'a>,
    pub usage_metadata: Json<'a>,
    pub x_groq: Json<'a>,
    pub service_tier: Json<'a>,
    pub tool_usage: Json<'a>,
    pub model_version: Json<'a>,
    /// `"choices": null` is an answer with no choices, not a body of another shape.
    pub choices: Option<Vec<Choice<'a>>>,
    pub prompt_feedback: Json<'a>,
    pub stop_reason: Json<'a>,
    pub status: Json<'a>,
    pub incomplete_details: Json<'a>,
    pub output: Json<'a>,
    pub content: Json<'a>,
    /// The block or item that an event opens or closes.
    pub block: Json<'a>,
    pub message: Json<'a>,
    pub delta: Json<'a>,
    pub response: Json<'a>,
    pub data: Json<'a>,
    pub embeddings: Json<'a>,
    pub thinking: Json<'a>,
    pub done: Json<'a>,
    pub stop: Json<'a>,
    pub prompt_eval_count: Json<'a>,
    pub eval_count: Json<'a>,
    pub error: Json<'a>,
    pub error_message: Json<'a>,
    pub detail: Json<'a>,
    pub success: Json<'a>,
    pub code: Json<'a>,
    pub base_resp: Json<'a>,
}

impl<'a> Document<'a> {
    pub(crate) fn of(fields: &Fields<'a>) -> Self {
        let mut document = Self::default();
        for (key, value) in fields.all() {
            document.add(key, value);
        }
        document
    }

    fn add(&mut self, key: &str, value: Json<'a>) {
        let slot = match key {
            "choices" | "candidates" => {
                let choices = value.items().into_iter().take(MAX_CHOICES).map(Choice::of);
                return self.choices.get_or_insert_default().extend(choices);
            }
            "type" => &mut self.r#type,
            "object" => &mut self.object,
            "id" | "name" => &mut self.id,
            "usage" => &mut self.usage,
            "usageMetadata" => &mut self.usage_metadata,
            "x_groq" => &mut self.x_groq,
            "service_tier" | "serviceTier" => &mut self.service_tier,
            "tool_usage" => &mut self.tool_usage,
            "modelVersion" => &mut self.model_version,
            "promptFeedback" => &mut self.prompt_feedback,
            "stop_reason" | "stopReason" | "done_reason" | "finish_reason" | "stop_type" => {
                &mut self.stop_reason
            }
            "status" => &mut self.status,
            "incomplete_details" => &mut self.incomplete_details,
            "output" => &mut self.output,
            "content" => &mut self.content,
            "content_block" | "item" => &mut self.block,
            "message" => &mut self.message,
            "delta" => &mut self.delta,
            "response" => &mut self.response,
            "data" | "result" => &mut self.data,
            "embedding" | "embeddings" => &mut self.embeddings,
            "thinking" => &mut self.thinking,
            "done" => &mut self.done,
            "stop" => &mut self.stop,
            "prompt_eval_count" => &mut self.prompt_eval_count,
            "eval_count" => &mut self.eval_count,
            "error" | "errors" => &mut self.error,
            "error_msg" | "error_message" | "errorMessage" => &mut self.error_message,
            "detail" | "msg" | "Message" => &mut self.detail,
            "success" => &mut self.success,
            "code" | "statusCode" | "status_code" => &mut self.code,
            "base_resp" => &mut self.base_resp,
            _ => return,
        };
        keep_filled(slot, value);
    }
}

/// Stores a field that has two possible names, unless it is empty and would overwrite the other's value.
fn keep_filled<'a>(slot: &mut Json<'a>, value: Json<'a>) {
    if !slot.is_filled() {
        *slot = value;
    }
}

/// A choice of Chat Completions, or one of Gemini's candidates.
#[derive(Default)]
pub(crate) struct Choice<'a> {
    pub index: Json<'a>,
    pub message: Message,
    pub delta: Message,
    pub text: Json<'a>,
    pub finish_reason: Json<'a>,
    pub native_finish_reason: Json<'a>,
    pub stop_reason: Json<'a>,
    pub grounding: Json<'a>,
    pub error: Json<'a>,
}

impl<'a> Choice<'a> {
    fn of(json: Json<'a>) -> Self {
        let mut choice = Self::default();
        for (key, value) in json.fields().all() {
            choice.add(key, value);
        }
        choice
    }

    fn add(&mut self, key: &str, value: Json<'a>) {
        let slot = match key {
            "message" | "content" => return self.message.merge(Message::of(value)),
            "delta" => return self.delta.merge(Message::of(value)),
            "index" => &mut self.index,
            "text" => &mut self.text,
            "finish_reason" | "finishReason" => &mut self.finish_reason,
            "native_finish_reason" => &mut self.native_finish_reason,
            "stop_reason" => &mut self.stop_reason,
            "groundingMetadata" => &mut self.grounding,
            "error" => &mut self.error,
            _ => return,
        };
        keep_filled(slot, value);
    }
}

/// What a message or a delta holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Message {
    /// Text, a tool call or media.
    pub has_output: bool,
    pub has_reasoning: bool,
    pub has_refusal: bool,
    /// The size of its text and its tool calls' arguments.
    pub text_bytes: usize,
    pub reasoning_bytes: usize,
}

impl Message {
    pub(crate) fn of(json: Json<'_>) -> Self {
        let mut message = Self::default();
        for (key, value) in json.fields().all() {
            message.add_field(key, value);
        }
        message
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.has_output |= other.has_output;
        self.has_reasoning |= other.has_reasoning;
        self.has_refusal |= other.has_refusal;
        self.text_bytes = self.text_bytes.max(other.text_bytes);
        self.reasoning_bytes = self.reasoning_bytes.max(other.reasoning_bytes);
    }

    /// Takes one of Gemini's parts, or of the chunks in which Mistral sends reasoning.
    fn add_part(&mut self, part: Json<'_>) {
        let fields = part.fields();
        let text = fields.get("text");
        if fields.get("thought").is_filled()
            || matches!(fields.get("type").word(), "thinking" | "reasoning")
        {
            self.has_reasoning = true;
        } else if text.is_present() {
            // Gemini fills an empty answer with one part of empty text.
            self.has_output |= text.is_filled() || fields.get("functionCall").is_filled();
        } else {
            self.has_output |= part.is_filled();
        }
    }

    fn add_field(&mut self, key: &str, value: Json<'_>) {
        match key {
            "content" | "parts" if value.is_list() => value
                .items()
                .into_iter()
                .for_each(|part| self.add_part(part)),
            "content" => self.has_output |= value.is_filled(),
            "tool_calls" | "function_call" | "audio" | "images" | "videos" => {
                self.has_output |= value.says_something()
            }
            "reasoning" | "reasoning_content" | "reasoning_details" | "reasoning_text"
            | "thinking" => {
                self.has_reasoning |= value.says_something();
            }
            "refusal" => self.has_refusal |= value.is_filled(),
            _ => {}
        }
        match key {
            _ if !value.is_filled() => {}
            "content" | "parts" => self.text_bytes += value.raw().len(),
            "tool_calls" => {
                self.text_bytes += value.items().into_iter().map(arguments_size).sum::<usize>()
            }
            // Relays send the same reasoning under two names.
            "reasoning" | "reasoning_content" | "reasoning_text" | "thinking" => {
                self.reasoning_bytes = self.reasoning_bytes.max(value.raw().len());
            }
            _ => {}
        }
    }
}

fn arguments_size(tool_call: Json<'_>) -> usize {
    tool_call.get("function").get("arguments").word().len()
}
