//! Answers in each format, written and read here without the library's help.

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use fastrand::Rng;

use super::*;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AnswerContent {
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<(String, Value)>,
}

pub fn frame(header: (&'static str, &'static str), payload: &Value) -> Vec<u8> {
    let kind = if header.0 == ":event-type" {
        "event"
    } else {
        "exception"
    };
    let headers = [(":message-type", kind), header]
        .map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
    let mut bytes = Vec::new();
    write_message_to(
        &Message::new_from_parts(headers.into(), payload.to_string()),
        &mut bytes,
    )
    .unwrap();
    bytes
}

/// Each frame as an object with its name as the only key.
pub fn frames(mut bytes: &[u8]) -> Vec<Value> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let message = read_message_from(&mut bytes).unwrap();
        let name = message
            .headers()
            .iter()
            .find(|it| [":event-type", ":exception-type"].contains(&it.name().as_str()));
        let name = name.unwrap().value().as_string().unwrap().as_str();
        frames.push(json!({name: serde_json::from_slice::<Value>(message.payload()).unwrap()}));
    }
    frames
}

fn pieces(text: &str, random: &mut Rng) -> Vec<String> {
    let mut letters = text.chars().peekable();
    std::iter::from_fn(|| {
        letters
            .peek()
            .is_some()
            .then(|| letters.by_ref().take(random.usize(..7)).collect())
    })
    .collect()
}

/// Shuffles lists together, and keeps the order within each.
fn interleaved<T>(lists: Vec<Vec<T>>, random: &mut Rng) -> Vec<T> {
    let mut lists: Vec<_> = lists.into_iter().map(Vec::into_iter).collect();
    let mut all: Vec<T> = lists.iter_mut().filter_map(Iterator::next).collect();
    while !lists.is_empty() {
        let which = random.usize(..lists.len());
        match lists[which].next() {
            Some(item) => all.push(item),
            None => _ = lists.swap_remove(which),
        }
    }
    all
}

impl AnswerContent {
    fn items(&self) -> Vec<Value> {
        let calls = self.calls.iter().map(|(name, input)| json!({"type": "function_call", "call_id": name, "name": name, "arguments": input.to_string()}));
        let reasoning = json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": self.reasoning}]});
        let message =
            json!({"type": "message", "content": [{"type": "output_text", "text": self.text}]});
        [reasoning, message].into_iter().chain(calls).collect()
    }

    pub fn whole(&self, format: &str) -> Value {
        let after = |prose: [Value; 2], call: fn(&String, &Value) -> Value| -> Vec<Value> {
            prose
                .into_iter()
                .chain(self.calls.iter().map(|(name, input)| call(name, input)))
                .collect()
        };
        match format {
            OPENAI => {
                let calls: Vec<Value> = self.calls.iter().map(|(name, input)| json!({"id": name, "function": {"name": name, "arguments": input.to_string()}})).collect();
                let message = json!({"reasoning_content": self.reasoning, "content": self.text, "tool_calls": calls});
                json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})
            }
            RESPONSES => {
                json!({"object": "response", "status": "completed", "output": self.items(), "usage": {"input_tokens": 7, "output_tokens": 3}})
            }
            ANTHROPIC => {
                let prose = [
                    json!({"type": "thinking", "thinking": self.reasoning}),
                    text(&self.text),
                ];
                let content = after(
                    prose,
                    |name, input| json!({"type": "tool_use", "id": name, "name": name, "input": input}),
                );
                json!({"type": "message", "content": content, "stop_reason": "end_turn", "usage": {"input_tokens": 7, "output_tokens": 3}})
            }
            GEMINI => {
                let prose = [
                    json!({"text": self.reasoning, "thought": true}),
                    json!({"text": self.text}),
                ];
                let parts = after(
                    prose,
                    |name, input| json!({"functionCall": {"name": name, "args": input}}),
                );
                json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3}})
            }
            _ => {
                let prose = [
                    json!({"reasoningContent": {"reasoningText": {"text": self.reasoning}}}),
                    json!({"text": self.text}),
                ];
                let content = after(
                    prose,
                    |name, input| json!({"toolUse": {"toolUseId": name, "name": name, "input": input}}),
                );
                json!({"output": {"message": {"content": content}}, "stopReason": "end_turn", "usage": {"inputTokens": 7, "outputTokens": 3}})
            }
        }
    }

    /// The events of each block: the reasoning, the text, and then each call.
    fn blocks(&self, format: &str, random: &mut Rng) -> Vec<Vec<Value>> {
        let calls = self
            .calls
            .iter()
            .map(|(name, input)| (&**name, input.to_string()));
        let blocks = [("", self.reasoning.clone()), ("", self.text.clone())]
            .into_iter()
            .chain(calls);
        let whole = self.whole(format);
        let repeats_names = random.bool();
        let events_of = |(index, (name, content)): (usize, (&str, String))| -> Vec<Value> {
            let kind = index.min(2);
            let pieces = pieces(&content, random).into_iter();
            let around = |start: Value, deltas: Vec<Value>, stop: Value| {
                [vec![start], deltas, vec![stop]].concat()
            };
            match format {
                OPENAI => {
                    let delta = |piece: String, name: &str| {
                        [
                        json!({"reasoning_content": piece}),
                        json!({"content": piece}),
                        json!({"tool_calls": [{"index": index, "id": name, "function": {"name": name, "arguments": piece}}]}),
                    ][kind].take()
                    };
                    let deltas =
                        pieces.map(|piece| delta(piece, if repeats_names { name } else { "" }));
                    [delta(String::new(), name)]
                        .into_iter()
                        .chain(deltas)
                        .map(|delta| json!({"choices": [{"delta": delta}]}))
                        .collect()
                }
                RESPONSES => {
                    let about = |kind: &str, key: &str, value: Value| json!({"type": format!("response.{kind}"), "output_index": index, key: value});
                    let item = &whole["output"][index];
                    let delta = [
                        "reasoning_summary_text.delta",
                        "output_text.delta",
                        "function_call_arguments.delta",
                    ][kind];
                    // Some servers send no deltas.
                    let deltas = pieces
                        .filter(|_| !repeats_names)
                        .map(|piece| about(delta, "delta", piece.into()));
                    let start = json!({"type": item["type"], "call_id": name, "name": name});
                    around(
                        about("output_item.added", "item", start),
                        deltas.collect(),
                        about("output_item.done", "item", item.clone()),
                    )
                }
                ANTHROPIC => {
                    let start = json!({"type": whole["content"][index]["type"], "id": name, "name": name, "input": {}});
                    let key = ["thinking", "text", "partial_json"][kind];
                    let deltas = pieces.map(|piece| json!({"type": "content_block_delta", "index": index, "delta": {key: piece}}));
                    around(
                        json!({"type": "content_block_start", "index": index, "content_block": start}),
                        deltas.collect(),
                        json!({"type": "content_block_stop", "index": index}),
                    )
                }
                GEMINI => {
                    let chunk =
                        |part: Value| json!({"candidates": [{"content": {"parts": [part]}}]});
                    match kind {
                        2 => vec![chunk(
                            whole["candidates"][0]["content"]["parts"][index].clone(),
                        )],
                        _ => pieces
                            .map(|piece| chunk(json!({"text": piece, "thought": kind == 0})))
                            .collect(),
                    }
                }
                _ => {
                    let delta = |piece: String| {
                        [
                            json!({"reasoningContent": {"text": piece}}),
                            json!({"text": piece}),
                            json!({"toolUse": {"input": piece}}),
                        ][kind]
                            .take()
                    };
                    let deltas = pieces.map(|piece| json!({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta(piece)}}));
                    let start = json!({"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": {"toolUseId": name, "name": name}}}});
                    around(
                        start,
                        deltas.collect(),
                        json!({"contentBlockStop": {"contentBlockIndex": index}}),
                    )
                    .split_off(usize::from(kind < 2))
                }
            }
        };
        blocks.enumerate().map(events_of).collect()
    }

    /// A stream whose blocks are cut into pieces and interleaved, and whose bytes are split anywhere.
    pub fn stream(&self, format: &str, random: &mut Rng) -> Answer {
        let whole = self.whole(format);
        let (first, last) = match format {
            OPENAI => (
                None,
                vec![
                    json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
                    json!({"choices": [], "usage": whole["usage"]}),
                ],
            ),
            RESPONSES => (
                Some(json!({"type": "response.created"})),
                vec![json!({"type": "response.completed", "response": whole})],
            ),
            ANTHROPIC => (
                Some(json!({"type": "message_start", "message": {"usage": {"input_tokens": 7}}})),
                vec![
                    json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}),
                    json!({"type": "message_stop"}),
                ],
            ),
            GEMINI => (
                None,
                vec![
                    json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": whole["usageMetadata"]}),
                ],
            ),
            _ => (
                Some(json!({"messageStart": {}})),
                vec![
                    json!({"messageStop": {"stopReason": "end_turn"}}),
                    json!({"metadata": {"usage": whole["usage"]}}),
                ],
            ),
        };
        let line_end = random.choice(["\n", "\r\n"]).unwrap();
        let framed = |event: Value| match event.as_object().unwrap().iter().next() {
            Some((name, payload)) if format == BEDROCK => {
                frame((":event-type", name.clone().leak()), payload)
            }
            _ => format!("data: {event}{line_end}{line_end}").into_bytes(),
        };
        let middle = interleaved(self.blocks(format, random), random);
        let bytes: Vec<u8> = first
            .into_iter()
            .chain(middle)
            .chain(last)
            .flat_map(framed)
            .collect();
        let head = if format == BEDROCK {
            binary()
        } else {
            Answer::events()
        };
        bytes
            .chunks(random.usize(1..400))
            .fold(head, |answer, chunk| answer.chunk(ms(1), chunk.to_vec()))
    }
}

pub fn binary() -> Answer {
    Answer::events().header("content-type", "application/vnd.amazon.eventstream")
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn read_whole(format: &str, body: &[u8]) -> AnswerContent {
    let body: Value = serde_json::from_slice(body).unwrap();
    let mut said = AnswerContent::default();
    let message = &body["choices"][0]["message"];
    let parts = match format {
        OPENAI => &message["tool_calls"],
        RESPONSES => &body["output"],
        ANTHROPIC => &body["content"],
        GEMINI => &body["candidates"][0]["content"]["parts"],
        _ => &body["output"]["message"]["content"],
    };
    said.text += word(&message["content"]);
    said.reasoning += word(&message["reasoning_content"]);
    for part in list(parts) {
        let own_text = if part["thought"] == true {
            &mut said.reasoning
        } else {
            &mut said.text
        };
        own_text.extend([&part["text"], &part["content"][0]["text"]].map(word));
        said.reasoning.extend(
            [
                &part["thinking"],
                &part["summary"][0]["text"],
                &part["reasoningContent"]["reasoningText"]["text"],
            ]
            .map(word),
        );
        if let Some(call) = [
            &part["function"],
            &part["functionCall"],
            &part["toolUse"],
            part,
        ]
        .into_iter()
        .find(|it| it["name"].is_string())
        {
            let input = call.get("input").or(call.get("args")).cloned();
            said.calls.push((
                word(&call["name"]).into(),
                input.unwrap_or_else(|| word(&call["arguments"]).parse().unwrap()),
            ));
        }
    }
    said
}

/// Reads a stream by its deltas, and checks that each call is finished before the next begins.
pub fn read_stream(format: &str, bytes: &[u8]) -> AnswerContent {
    let events = if format == BEDROCK {
        frames(bytes)
    } else {
        events(str::from_utf8(bytes).unwrap())
    };
    let mut said = AnswerContent::default();
    let mut calls: Vec<(String, String)> = Vec::new();
    for event in events {
        let kind = word(&event["type"]);
        let at = |pointer: &str| word(event.pointer(pointer).unwrap_or(&Value::Null));
        let delta_of = |name: &str| {
            if kind.ends_with(name) {
                at("/delta")
            } else {
                ""
            }
        };
        let [reasoning, text, name, arguments] = match format {
            OPENAI => [
                "reasoning_content",
                "content",
                "tool_calls/0/function/name",
                "tool_calls/0/function/arguments",
            ]
            .map(|key| at(&format!("/choices/0/delta/{key}"))),
            RESPONSES => [
                delta_of("summary_text.delta"),
                delta_of("output_text.delta"),
                if kind.ends_with("added") {
                    at("/item/name")
                } else {
                    ""
                },
                delta_of("arguments.delta"),
            ],
            ANTHROPIC => [
                "/delta/thinking",
                "/delta/text",
                "/content_block/name",
                "/delta/partial_json",
            ]
            .map(at),
            GEMINI => {
                let chunk = read_whole(GEMINI, event.to_string().as_bytes());
                said.reasoning += &chunk.reasoning;
                said.text += &chunk.text;
                said.calls.extend(chunk.calls);
                continue;
            }
            _ => [
                "Delta/delta/reasoningContent/text",
                "Delta/delta/text",
                "Start/start/toolUse/name",
                "Delta/delta/toolUse/input",
            ]
            .map(|key| at(&format!("/contentBlock{key}"))),
        };
        said.reasoning += reasoning;
        said.text += text;
        if !name.is_empty() {
            calls.push((name.into(), String::new()));
        }
        if !arguments.is_empty() {
            calls.last_mut().unwrap().1 += arguments;
        }
        let further_calls = list(&event["choices"][0]["delta"]["tool_calls"])
            .iter()
            .skip(1);
        calls.extend(
            further_calls
                .map(|call| {
                    ["name", "arguments"]
                        .map(|key| word(&call["function"][key]).to_owned())
                        .into()
                })
                .collect::<Vec<(String, String)>>(),
        );
    }
    said.calls.extend(
        calls
            .into_iter()
            .map(|(name, arguments)| (name, arguments.parse().unwrap())),
    );
    said
}
