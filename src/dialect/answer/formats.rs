//! What each API's fields say of an answer. No method here calls itself, so depth costs no stack.

use super::document::{Choice, Document, Message};
use super::summary::{Fault, Shape, Summary, is_keep_alive};
use super::surcharges;
use super::usage::Counts;
use crate::dialect::errors::rules::codes::FINISH_REASONS;
use crate::dialect::json::view::Json;
use crate::types::kind::Kind;

/// Finish reasons after which an answer should be there.
const PLAIN_FINISHES: [&str; 6] = [
    "stop",
    "eos",
    "other",
    "no_image",
    "image_other",
    "tool_calls",
];
/// The bit of the only choice, in formats that have just one.
const ONLY_CHOICE: u64 = 1;

impl Summary {
    pub(crate) fn of(document: &Document<'_>, event_name: &str) -> Self {
        let mut summary = Self::of_unwrapped(document, event_name);
        // Some relays put the answer in an envelope of their own.
        let wrapped = document.response.or(document.data);
        if summary.shape != Shape::Answer && summary.fault.is_none() && wrapped.is_object() {
            let inner = Self::of_unwrapped(&Document::of(&wrapped.fields()), "");
            if inner.shape == Shape::Answer {
                summary = inner;
            }
        }
        summary
    }

    fn of_unwrapped(document: &Document<'_>, event_name: &str) -> Self {
        let mut summary = Self::default();
        let groq = document.x_groq.fields();
        for usage in [groq.get("usage"), document.usage_metadata, document.usage] {
            let counts = Counts::read(usage);
            // Where a relay gives usage twice, one is often all zeros.
            if counts.usage().is_some() || summary.counts.usage().is_none() {
                summary.counts.update(counts);
            }
        }
        if summary.counts != Counts::default() {
            summary.counts.add_details(surcharges::of(document));
        }
        summary.is_record = document.id.or(document.object).is_present();
        summary.read_body(document, event_name);

        let blocked = document.prompt_feedback.get("blockReason").word();
        if !blocked.is_empty() && !summary.has_content() {
            summary.fault = Some(Fault::Finish(
                ("prompt.blocked", Kind::ContentFiltered),
                shortened(blocked),
            ));
        }
        if summary.is_error(document) || groq.get("error").is_filled() {
            summary.fault = Some(Fault::Error);
        }
        summary
    }

    fn read_body(&mut self, document: &Document<'_>, event_name: &str) {
        let own_type = document.r#type.word();
        let is_whole_message = own_type == "message"
            || document.stop_reason.is_present()
                && document
                    .output
                    .or(document.message)
                    .or(document.content)
                    .is_present();
        self.shape = Shape::Answer;
        if let Some(choices) = &document.choices {
            self.read_choices(choices, document.id.word());
        } else if document.object.word() == "response"
            || document.output.is_list() && document.status.is_present()
        {
            self.read_response(document);
        } else if document.done.is_present() && document.message.or(document.response).is_present()
        {
            self.read_ollama(document);
        } else if is_whole_message || document.output.get("message").is_object() {
            self.read_message(document);
        } else if own_type.is_empty() && document.content.is_present() {
            // A piece of llama.cpp's own format, or a message that a relay has stripped.
            self.has_output = document.content.is_filled();
            self.text_bytes = document.content.word().len();
            self.is_bare_text = !document.stop.is_present();
        } else if !self.read_event(
            if own_type.is_empty() {
                event_name
            } else {
                own_type
            },
            document,
        ) {
            self.shape = other_shape(document);
        }
    }

    fn is_error(&self, document: &Document<'_>) -> bool {
        let is_error_status =
            |value: Json<'_>| value.count().is_some_and(|code| (400..600).contains(&code));
        // Some relays put an error with nothing in it beside a good answer.
        let is_placeholder =
            || !document.error.says_something() || document.error.get("code").count() == Some(0);
        let has_error =
            document.error.is_filled() && !(self.shape == Shape::Answer && is_placeholder());
        let is_flat_error = matches!(
            document.status.word(),
            "error" | "fail" | "failed" | "failure"
        ) || document.error_message.is_filled()
            || is_error_status(document.code)
            || is_error_status(document.status);
        let vendor_code = document.base_resp.get("status_code").count();
        has_error
            || is_flat_error && !self.has_content()
            || document.r#type.word() == "error"
            || document.object.word() == "error"
            || document.success.raw() == "false"
            || vendor_code.is_some_and(|code| code != 0)
    }

    /// Chat Completions or Gemini. One good choice makes a good answer.
    fn read_choices(&mut self, choices: &[Choice<'_>], answer_id: &str) {
        let mut any_is_good = false;
        let mut last_fault = None;
        for choice in choices {
            let has_content = self.read_choice(choice);
            any_is_good |= has_content && self.fault.is_none();
            last_fault = self.fault.take().or(last_fault);
        }
        self.fault = last_fault.filter(|_| !any_is_good);
        // An Anthropic turn may end with nothing to add, and relays keep its id.
        self.may_be_empty |= self.finished != 0 && answer_id.starts_with("msg_");
    }

    /// Says whether the choice has content.
    fn read_choice(&mut self, choice: &Choice<'_>) -> bool {
        // Perplexity sends both, and either can be the empty one.
        let mut message = choice.message;
        message.merge(choice.delta);
        // A refusal that is streamed has reached the caller, and is then part of the answer.
        let has_output = message.has_output || choice.text.is_filled() || choice.delta.has_refusal;
        self.has_output |= has_output;
        self.has_reasoning |= message.has_reasoning;
        let has_delta = choice.delta.has_output || choice.delta.has_reasoning;
        let fresh = if has_delta { choice.delta } else { message };
        // Completions has only `text`, and some Chat servers repeat the content there.
        self.text_bytes += fresh.text_bytes.max(choice.text.word().len()) + fresh.reasoning_bytes;

        let bit = 1 << choice.index.count().unwrap_or(0).min(63);
        self.open |= bit;
        self.promises_finish |= choice.finish_reason.raw() == "null";
        self.finish(choice.finish_reason.word(), bit);

        let native_reason = choice.native_finish_reason.word();
        if self.fault.is_some() || !has_output {
            self.fail_on(native_reason);
        }
        if message.has_refusal && !has_output {
            self.fail_on("refusal");
        }
        if choice.error.says_something() {
            self.fault = Some(Fault::Error);
        }
        // OpenRouter passes on Anthropic's reason, and vLLM names the stop sequence that ended the answer.
        self.may_be_empty |= matches!(native_reason, "end_turn" | "stop_sequence")
            || !choice.stop_reason.word().is_empty();
        has_output || message.has_reasoning
    }

    /// A whole answer of Anthropic, Bedrock or Cohere. A turn can end with nothing to add.
    fn read_message(&mut self, document: &Document<'_>) {
        self.has_output = [document.content, document.output, document.message]
            .into_iter()
            .any(Json::is_filled);
        self.text_bytes = document.content.or(document.output).raw().len();
        self.finish(document.stop_reason.word(), ONLY_CHOICE);
        self.may_be_empty = true;
    }

    /// An object of OpenAI's Responses API.
    fn read_response(&mut self, document: &Document<'_>) {
        let mut refuses = false;
        for item in document.output.items() {
            let item = item.fields();
            let item_type = item.get("type").word();
            let content = item.get("content");
            if item_type != "message" || !is_blank(content) {
                self.add_item(item_type);
            }
            if content.raw().contains("\"refusal\"") {
                refuses |= content
                    .items()
                    .iter()
                    .all(|part| part.get("type").word() == "refusal");
            }
        }
        match document.status.word() {
            "completed" if refuses => self.finish("refusal", ONLY_CHOICE),
            "completed" => self.finish("stop", ONLY_CHOICE),
            "failed" => self.fault = Some(Fault::Error),
            "incomplete" => {
                self.finish("length", ONLY_CHOICE);
                self.fail_on(document.incomplete_details.get("reason").word());
            }
            // A background response has no output yet.
            _ => self.may_be_empty = true,
        }
    }

    /// Notes an output item or a delta of the Responses API by its type.
    fn add_item(&mut self, item_type: &str) {
        if item_type.contains("reasoning") {
            self.has_reasoning = true;
        } else {
            self.has_output = true;
        }
    }

    fn read_ollama(&mut self, document: &Document<'_>) {
        let message = Message::of(document.message);
        self.has_output = message.has_output || document.response.is_filled();
        self.has_reasoning = message.has_reasoning || document.thinking.is_filled();
        let generated = document.response.word().len() + document.thinking.word().len();
        self.text_bytes = message.text_bytes + message.reasoning_bytes + generated;
        if document.done.is_filled() {
            let reason = document.stop_reason.word();
            self.finish(if reason.is_empty() { "stop" } else { reason }, ONLY_CHOICE);
            self.is_last = true;
            self.counts.input = document.prompt_eval_count.count();
            self.counts.output = document.eval_count.count();
        }
    }

    /// A named event of Anthropic, Responses, Bedrock or Cohere. Returns false for any other name.
    fn read_event(&mut self, name: &str, event: &Document<'_>) -> bool {
        match name {
            "message_start" => self.counts = Counts::read(event.message.get("usage")),
            "content_block_start" => {
                let block = event.block.fields();
                let is_prose = matches!(block.get("type").word(), "text" | "thinking");
                self.has_output = !is_prose || block.get("text").is_filled();
            }
            "content_block_delta" | "content-delta" | "tool-plan-delta" | "tool-call-start" => {
                self.has_output = true;
                let delta = event.delta.fields();
                let text = delta
                    .get("text")
                    .or(delta.get("thinking"))
                    .or(delta.get("partial_json"))
                    .or(delta.get("message").get("content").get("text"));
                self.text_bytes = text.word().len();
            }
            "message_delta" | "message-end" => {
                let delta = Document::of(&event.delta.fields());
                self.counts.update(Counts::read(delta.usage));
                self.finish(delta.stop_reason.word(), ONLY_CHOICE);
                if delta.error.is_filled() {
                    self.fault = Some(Fault::Error);
                }
                self.may_be_empty = true;
                self.is_last = name == "message-end";
            }
            "message_stop" => self.is_last = true,
            "content_block_stop" | "message-start" | "content-start" | "messageStart"
            | "contentBlockStop" => {}
            "contentBlockStart" => self.has_output = true,
            "contentBlockDelta" => self.read_converse_delta(event.delta),
            "messageStop" => {
                self.finish(event.stop_reason.word(), ONLY_CHOICE);
                self.may_be_empty = true;
            }
            "metadata" if event.usage.is_present() => self.is_last = true,
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.read_last_response(name, event)
            }
            // Some servers send a tool call whole, with no deltas.
            "response.output_item.done" => {
                self.has_output = event.block.get("type").word().ends_with("_call")
            }
            _ if !name.starts_with("response.") => return false,
            _ if name.ends_with(".delta") || name.ends_with(".partial_image") => {
                self.add_item(name);
                if !name.contains("audio") {
                    self.text_bytes = event.delta.word().len();
                }
            }
            _ => {}
        }
        self.promises_finish = true;
        true
    }

    fn read_converse_delta(&mut self, delta: Json<'_>) {
        let fields = delta.fields();
        let reasoning = fields.get("reasoningContent");
        let text = fields.get("text");
        self.has_reasoning = reasoning.is_present();
        self.has_output = !self.has_reasoning && (text.is_filled() || !text.is_present());
        let piece = text
            .or(reasoning.get("text"))
            .or(fields.get("toolUse").get("input"));
        self.text_bytes = piece.word().len();
    }

    fn read_last_response(&mut self, name: &str, event: &Document<'_>) {
        let response = Document::of(&event.response.fields());
        self.counts.update(Counts::read(response.usage));
        self.counts.add_details(surcharges::of(&response));
        self.read_response(&response);
        // A refusal was streamed as content, and is then part of the answer.
        self.fault
            .take_if(|fault| matches!(fault, Fault::Finish(_, reason) if reason == "refusal"));
        if name == "response.failed" || response.error.says_something() {
            self.fault = Some(Fault::Error);
        }
        self.may_be_empty = name == "response.incomplete" || response.status.word() == "incomplete";
        self.finished = ONLY_CHOICE;
        self.is_last = true;
    }

    fn finish(&mut self, reason: &str, choice: u64) {
        // Some servers spell an absent reason out.
        if matches!(reason, "" | "null" | "none" | "FINISH_REASON_UNSPECIFIED") {
            return;
        }
        self.finished |= choice;
        self.may_be_empty |= !PLAIN_FINISHES
            .iter()
            .any(|plain| reason.eq_ignore_ascii_case(plain));
        self.fail_on(reason);
    }

    fn fail_on(&mut self, reason: &str) {
        if matches!(reason, "" | "stop" | "end_turn" | "tool_calls" | "length")
            || self.holds_error()
        {
            return;
        }
        let reason = shortened(reason);
        let lower = reason.to_ascii_lowercase();
        if let Some(rule) = FINISH_REASONS
            .iter()
            .find(|rule| rule.any_of.iter().any(|part| lower.contains(part)))
        {
            self.fault = Some(Fault::Finish((rule.name, rule.kind), reason));
        }
    }
}

/// The shape of a document that is no model's answer.
fn other_shape(document: &Document<'_>) -> Shape {
    let own_type = document.r#type.word();
    let notice = document.detail.or(document.message);
    if is_keep_alive(own_type) || is_keep_alive(notice.word()) {
        Shape::KeepAlive
    } else if document.embeddings.is_filled()
        || document.data.is_list() && document.data.is_filled()
    {
        Shape::Embeddings
    } else if document.usage_metadata.is_present() {
        // Gemini leaves out a list of candidates that is empty.
        Shape::Answer
    } else if notice.is_filled()
        && !is_acknowledgement(notice)
        && notice.get("role").raw().is_empty()
        && document.object.word().is_empty()
        && (own_type.is_empty() || own_type.contains("error"))
    {
        Shape::Notice
    } else {
        Shape::Unknown
    }
}

/// Some vendors put a message such as "Success" beside every answer.
fn is_acknowledgement(notice: Json<'_>) -> bool {
    ["success", "ok", "成功"]
        .iter()
        .any(|word| notice.word().eq_ignore_ascii_case(word))
}

fn shortened(reason: &str) -> String {
    reason.chars().take(64).collect()
}

/// Whether the content of a message of the Responses API is nothing but empty texts.
fn is_blank(content: Json<'_>) -> bool {
    let is_empty_text = |part: Json<'_>| part.get("text").raw() == "\"\"";
    content.is_list() && content.items().into_iter().all(is_empty_text)
}
