//! Reads a 200: a whole answer or one event of a stream, in any of the known APIs.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::judge::Finding;
use super::rules::FINISH_REASONS;
use super::usage::Counts;
use crate::Kind;

/// What one body or event says.
#[derive(Debug, Default)]
pub(crate) struct Sign {
    /// It belongs to an API that we know.
    pub known: bool,
    /// It is a keep-alive, which any format may have.
    pub is_ping: bool,
    /// It holds text, reasoning or a tool call.
    pub content: bool,
    /// The size of its choices' text.
    pub text_bytes: usize,
    /// It is the protocol's last event.
    pub last: bool,
    /// Bit sets of the choices that it continues, and of those that it finishes.
    pub open: u64,
    pub finished: u64,
    /// It finishes for a reason that explains an empty answer.
    pub may_be_empty: bool,
    pub counts: Counts,
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// It holds an error, for the error rules to read.
    Error,
    /// Its finish reason is a failure.
    Finish(Finding, String),
}

type Raw<'a> = Option<&'a RawValue>;

/// The fields of all APIs together. Most stay raw, because their types differ between APIs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Node<'a> {
    #[serde(borrow, rename = "type")]
    event: Raw<'a>,
    object: Raw<'a>,
    #[serde(alias = "name")]
    id: Raw<'a>,
    error: Raw<'a>,
    success: Raw<'a>,
    error_msg: Raw<'a>,
    code: Raw<'a>,
    base_resp: Raw<'a>,
    #[serde(alias = "usageMetadata")]
    usage: Raw<'a>,
    x_groq: Raw<'a>,
    #[serde(alias = "candidates", deserialize_with = "present")]
    choices: Option<Choices>,
    #[serde(rename = "promptFeedback")]
    feedback: Raw<'a>,
    #[serde(alias = "stopReason", alias = "done_reason", alias = "finish_reason")]
    stop_reason: Raw<'a>,
    status: Raw<'a>,
    incomplete_details: Raw<'a>,
    output: Raw<'a>,
    content: Raw<'a>,
    content_block: Raw<'a>,
    message: Raw<'a>,
    delta: Raw<'a>,
    response: Raw<'a>,
    thinking: Raw<'a>,
    done: Raw<'a>,
    prompt_eval_count: Raw<'a>,
    eval_count: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice<'a> {
    index: Option<u32>,
    #[serde(borrow, alias = "content")]
    message: Option<Message<'a>>,
    delta: Option<Message<'a>>,
    text: Raw<'a>,
    #[serde(alias = "finishReason")]
    finish_reason: Raw<'a>,
    native_finish_reason: Raw<'a>,
    stop_reason: Raw<'a>,
    error: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message<'a> {
    #[serde(borrow)]
    content: Raw<'a>,
    parts: Raw<'a>,
    refusal: Raw<'a>,
    tool_calls: Raw<'a>,
    function_call: Raw<'a>,
    #[serde(alias = "thinking")]
    reasoning: Raw<'a>,
    reasoning_content: Raw<'a>,
    reasoning_details: Raw<'a>,
    audio: Raw<'a>,
    images: Raw<'a>,
}

/// The small objects inside a [`Node`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct Part<'a> {
    #[serde(borrow, rename = "type")]
    kind: Raw<'a>,
    #[serde(alias = "blockReason")]
    reason: Raw<'a>,
    status_code: Raw<'a>,
    text: Raw<'a>,
    content: Raw<'a>,
    usage: Raw<'a>,
    error: Raw<'a>,
}

/// The choices of OpenAI Chat or Gemini, each judged as it is read. One good choice makes a good answer.
#[derive(Default)]
struct Choices {
    sign: Sign,
    any_good: bool,
}

/// `"choices": null` is an answer with no choices, not a body of another shape.
fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Choices>, D::Error> {
    input.deserialize_any(Choices::default()).map(Some)
}

impl<'de> Visitor<'de> for Choices {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of choices")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(choice) = &list.next_element()? {
            self.any_good |= self.sign.choice(choice);
        }
        Ok(self)
    }
}

fn parse<'a, T: Deserialize<'a> + Default>(raw: Raw<'a>) -> T {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

/// A short string such as a type or a reason, which never holds an escape.
fn word(raw: Raw<'_>) -> &str {
    raw.and_then(|raw| raw.get().strip_prefix('"')?.strip_suffix('"')).unwrap_or_default()
}

fn filled(raw: Raw<'_>) -> bool {
    raw.is_some_and(|raw| match raw.get().as_bytes() {
        b"\"\"" | b"false" => false,
        [b'[' | b'{', inside @ .., _] => !inside.trim_ascii().is_empty(),
        _ => true,
    })
}

/// Some relays put an error with nothing in it beside a good answer.
fn is_blank(error: Raw<'_>) -> bool {
    let fields: Option<BTreeMap<&str, Raw<'_>>> = parse(error);
    fields.is_some_and(|fields| fields.values().flatten().all(|value| value.get() == "0" || !filled(Some(value))))
}

impl Message<'_> {
    fn has_content(&self) -> bool {
        let reasoning = [self.reasoning, self.reasoning_content, self.reasoning_details];
        let others = [self.content, self.tool_calls, self.function_call, self.audio, self.images];
        // Gemini fills an empty answer with one part of empty text.
        let blank = |parts: &RawValue| {
            parts.get().len() < 128
                && matches!(&parse::<Vec<Part<'_>>>(self.parts)[..], [part] if part.text.is_some() && !filled(part.text))
        };
        others.into_iter().chain(reasoning).any(filled) || filled(self.parts) && !self.parts.is_some_and(blank)
    }
}

impl Sign {
    /// `generates` is false on endpoints that we don't know, where only a bare error is a failure.
    pub(crate) fn read(json: &[u8], generates: bool) -> serde_json::Result<Self> {
        let json = json.trim_ascii();
        // Gemini's compatible endpoint wraps an error in an array.
        let json = json.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]")).unwrap_or(json);
        if !json.trim_ascii_start().starts_with(b"{") {
            return serde_json::from_slice::<serde::de::IgnoredAny>(json).map(|_| Self::default());
        }
        let node: &Node<'_> = &serde_json::from_slice(json)?;
        let mut sign = Self::default();
        sign.node(node);
        if !generates {
            let is_bare_error = matches!(sign.fault, Some(Fault::Error)) && node.id.or(node.object).is_none();
            sign = Self { counts: sign.counts, fault: sign.fault.filter(|_| is_bare_error), ..Self::default() };
        }
        Ok(sign)
    }

    fn node(&mut self, node: &Node<'_>) {
        let groq: Option<Part<'_>> = node.x_groq.map(|raw| parse(Some(raw)));
        if let Some(usage) = node.usage.or(groq.as_ref().and_then(|groq| groq.usage)) {
            self.counts.update(Counts::read(usage));
        }
        let event = word(node.event);
        if let Some(Choices { sign, any_good }) = &node.choices {
            *self = Self { known: true, counts: self.counts, fault: sign.fault.clone().filter(|_| !any_good), ..*sign };
        } else if word(node.object) == "response" {
            self.response(node);
        } else if node.done.is_some() && node.message.or(node.response).is_some() {
            self.ollama(node);
        } else if event == "message" || node.stop_reason.is_some() && node.output.or(node.message).is_some() {
            // Anthropic, Bedrock or Cohere. An Anthropic turn can end with nothing to add.
            self.known = true;
            self.content = [node.content, node.output, node.message].into_iter().any(filled);
            self.finish(word(node.stop_reason), 1);
            self.may_be_empty = true;
        } else if !event.is_empty() {
            self.event(event, node);
        }
        let blocked = word(parse::<Part<'_>>(node.feedback).reason);
        if !blocked.is_empty() && !self.content {
            self.fault = Some(Fault::Finish(("prompt.blocked", Kind::ContentFiltered), blocked.to_owned()));
        }
        let is_error_status =
            |raw: &RawValue| raw.get().trim_matches('"').parse().is_ok_and(|code: u16| (400..600).contains(&code));
        if filled(node.error) && !(self.content && is_blank(node.error))
            || !self.known && (filled(node.error_msg) || node.code.or(node.status).is_some_and(is_error_status))
            || groq.is_some_and(|groq| filled(groq.error))
            || [event, word(node.object)].contains(&"error")
            || node.success.is_some_and(|raw| raw.get() == "false")
            || parse::<Part<'_>>(node.base_resp).status_code.is_some_and(|code| code.get() != "0")
        {
            self.fault = Some(Fault::Error);
        }
    }

    /// Adds a choice, and says whether it is good.
    fn choice(&mut self, choice: &Choice<'_>) -> bool {
        let message = choice.delta.as_ref().or(choice.message.as_ref());
        let refuses = message.is_some_and(|message| filled(message.refusal));
        let streams_refusal = refuses && choice.delta.is_some();
        let content = message.is_some_and(Message::has_content) || filled(choice.text) || streams_refusal;
        let bit = 1 << choice.index.unwrap_or(0).min(63);
        let earlier = self.fault.take();
        self.open |= bit;
        self.finish(word(choice.finish_reason), bit);
        if self.fault.is_some() || !content {
            self.fail_on(word(choice.native_finish_reason));
        }
        if refuses && !content {
            self.fail_on("refusal");
        }
        if filled(choice.error) {
            self.fault = Some(Fault::Error);
        }
        let is_good = self.fault.is_none() && content;
        self.fault = self.fault.take().or(earlier);
        self.content |= content;
        self.text_bytes += message.and_then(|message| message.content).map_or(0, |text| text.get().len());
        // vLLM names the stop sequence that ended the answer.
        self.may_be_empty |= choice.stop_reason.is_some();
        is_good
    }

    /// An object of OpenAI's Responses API.
    fn response(&mut self, node: &Node<'_>) {
        self.known = true;
        let refuses = |item: &Part<'_>| {
            let parts: Vec<Part<'_>> = parse(item.content);
            !parts.is_empty() && parts.iter().all(|part| word(part.kind) == "refusal")
        };
        let may_refuse =
            node.output.is_some_and(|raw| raw.get().len() < 64 * 1024 && raw.get().contains("\"refusal\""));
        self.content = filled(node.output);
        match word(node.status) {
            "completed" if may_refuse && parse::<Vec<Part<'_>>>(node.output).iter().any(refuses) => {
                self.finish("refusal", 1)
            }
            "completed" => self.finish("stop", 1),
            "failed" => self.fault = Some(Fault::Error),
            "incomplete" => {
                self.finish("length", 1);
                self.fail_on(word(parse::<Part<'_>>(node.incomplete_details).reason));
            }
            // A background response has no output yet.
            _ => self.may_be_empty = true,
        }
    }

    fn ollama(&mut self, node: &Node<'_>) {
        self.known = true;
        self.content =
            parse::<Message<'_>>(node.message).has_content() || filled(node.response) || filled(node.thinking);
        if filled(node.done) {
            self.last = true;
            self.finish(Some(word(node.stop_reason)).filter(|reason| !reason.is_empty()).unwrap_or("stop"), 1);
            self.counts = Counts { input: parse(node.prompt_eval_count), output: parse(node.eval_count), cached: None };
        }
    }

    /// A named event of Anthropic, Responses or Cohere.
    fn event(&mut self, event: &str, node: &Node<'_>) {
        self.known = true;
        match event {
            "message_start" => {
                self.counts = parse::<Part<'_>>(node.message).usage.map(Counts::read).unwrap_or_default()
            }
            "content_block_start" => {
                let block: Part<'_> = parse(node.content_block);
                self.content = filled(block.text) || !matches!(word(block.kind), "text" | "thinking");
            }
            "message_delta" | "message-end" => {
                let delta: Node<'_> = parse(node.delta);
                self.node(&delta);
                self.finish(word(delta.stop_reason), 1);
                self.may_be_empty = true;
                self.last = event == "message-end";
            }
            "message_stop" => self.last = true,
            "response.completed" | "response.incomplete" | "response.failed" => {
                let response: Node<'_> = parse(node.response);
                self.node(&Node { event: None, ..response });
                // A refusal was streamed as content, and is then part of the answer.
                self.fault.take_if(|fault| matches!(fault, Fault::Finish(_, reason) if reason == "refusal"));
                (self.finished, self.last) = (1, true);
                self.may_be_empty |= event == "response.incomplete";
                if event == "response.failed" {
                    self.fault = Some(Fault::Error);
                }
            }
            "content_block_delta" | "content-delta" | "tool-plan-delta" | "tool-call-start" => self.content = true,
            "ping" | "keepalive" => (self.known, self.is_ping) = (false, true),
            "content_block_stop" | "message-start" | "content-start" => {}
            _ if event.starts_with("response.") => {
                self.content = event.ends_with(".delta") || event.ends_with(".partial_image")
            }
            _ => self.known = false,
        }
    }

    fn finish(&mut self, reason: &str, choice: u64) {
        // Some servers spell an absent reason out.
        if !matches!(reason, "" | "null" | "FINISH_REASON_UNSPECIFIED") {
            self.finished |= choice;
            self.may_be_empty |= !["stop", "eos", "other", "no_image", "image_other", "tool_calls"]
                .iter()
                .any(|plain| reason.eq_ignore_ascii_case(plain));
            self.fail_on(reason);
        }
    }

    fn fail_on(&mut self, reason: &str) {
        if matches!(reason, "" | "stop" | "end_turn" | "tool_calls" | "length")
            || matches!(self.fault, Some(Fault::Error))
        {
            return;
        }
        let lower = reason.to_ascii_lowercase();
        if let Some(row) = FINISH_REASONS.iter().find(|(.., parts)| parts.split(' ').any(|part| lower.contains(part))) {
            self.fault = Some(Fault::Finish((row.0, row.1), reason.chars().take(64).collect()));
        }
    }
}
