//! A model that streams as the vendors do, one block after another, and that can be asked to go on.

use fastrand::Rng;

use super::*;

/// How a model takes a request to go on.
#[derive(Clone, Copy, Debug)]
pub enum Habit {
    Exact,
    RepeatsWords(usize),
    StartsAgain,
}

impl Habit {
    /// The text that follows a request, of all that the model has to say.
    pub fn rest<'a>(self, whole: &'a str, request: &Value) -> &'a str {
        let said = longest_beginning(whole, request);
        let word_starts = whole[..said]
            .trim_end_matches(|letter: char| !letter.is_alphanumeric())
            .rmatch_indices([' ', '\n'])
            .map(|(at, _)| at + 1);
        match self {
            Self::Exact => &whole[said..],
            Self::RepeatsWords(count) => {
                let start = word_starts.chain([0]).take(count).last();
                &whole[start.unwrap()..]
            }
            Self::StartsAgain => whole,
        }
    }
}

/// The length of the longest string in a request with which the text begins.
fn longest_beginning(text: &str, value: &Value) -> usize {
    let within = |value| longest_beginning(text, value);
    match value {
        Value::String(own) if text.starts_with(own) => own.len(),
        Value::Array(items) => items.iter().map(within).max().unwrap_or(0),
        Value::Object(fields) => fields.values().map(within).max().unwrap_or(0),
        _ => 0,
    }
}

enum Block<'a> {
    Reasoning,
    Text,
    Call(&'a str),
}

type Blocks<'a> = [(Block<'a>, Vec<String>)];

fn pieces(text: &str, random: &mut Rng) -> Vec<String> {
    let mut letters = text.chars().peekable();
    let mut pieces = Vec::new();
    while letters.peek().is_some() {
        pieces.push(letters.by_ref().take(random.usize(1..9)).collect());
    }
    pieces
}

/// The bytes of each event. The usage is 7 tokens in and 3 out.
pub fn stream_of(format: &str, content: &AnswerContent, random: &mut Rng) -> Vec<Vec<u8>> {
    let prose = [
        (Block::Reasoning, content.reasoning.clone()),
        (Block::Text, content.text.clone()),
    ];
    let calls = content.calls.iter();
    let calls = calls.map(|(name, input)| (Block::Call(name), input.to_string()));
    let blocks: Vec<_> = prose
        .into_iter()
        .chain(calls)
        .filter(|(_, text)| !text.is_empty())
        .map(|(block, text)| (block, pieces(&text, random)))
        .collect();
    let has_calls = !content.calls.is_empty();
    let events = match format {
        OPENAI => chat(&blocks, has_calls),
        RESPONSES => responses(&blocks, random.u32(..)),
        ANTHROPIC => messages(&blocks, has_calls),
        GEMINI => gemini(&blocks),
        _ => converse(&blocks, has_calls),
    };
    let framed = |event: Value| match (format, event["type"].as_str()) {
        (BEDROCK, _) => {
            let (name, payload) = event.as_object().unwrap().iter().next().unwrap();
            frame((":event-type", name.clone().leak()), payload)
        }
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n").into_bytes(),
        _ => format!("data: {event}\n\n").into_bytes(),
    };
    let done = (format == OPENAI).then(|| b"data: [DONE]\n\n".to_vec());
    events.into_iter().map(framed).chain(done).collect()
}

pub fn answer_of(format: &str, events: impl IntoIterator<Item = Vec<u8>>) -> Answer {
    let head = if format == BEDROCK {
        binary()
    } else {
        Answer::events()
    };
    events
        .into_iter()
        .fold(head, |answer, event| answer.chunk(ms(1), event))
}

fn chat(blocks: &Blocks<'_>, has_calls: bool) -> Vec<Value> {
    let chunk = |delta: Value, reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": reason});
        json!({"id": "chat-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]})
    };
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    let mut index = 0;
    for (block, pieces) in blocks {
        let pieces = pieces.iter();
        match block {
            Block::Reasoning => {
                deltas.extend(pieces.map(|piece| json!({"reasoning_content": piece})))
            }
            Block::Text => deltas.extend(pieces.map(|piece| json!({"content": piece}))),
            Block::Call(name) => {
                let call = json!({"index": index, "id": name, "type": "function", "function": {"name": name, "arguments": ""}});
                deltas.push(json!({"tool_calls": [call]}));
                deltas.extend(pieces.map(|piece| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})));
                index += 1;
            }
        }
    }
    let mut last = chunk(
        json!({}),
        Some(if has_calls { "tool_calls" } else { "stop" }),
    );
    last["usage"] = json!({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10});
    deltas
        .into_iter()
        .map(|delta| chunk(delta, None))
        .chain([last])
        .collect()
}

fn responses(blocks: &Blocks<'_>, unique: u32) -> Vec<Value> {
    let id = format!("resp_{unique}");
    let mut events = vec![
        json!({"type": "response.created", "response": {"id": id, "status": "in_progress", "output": []}}),
    ];
    let mut output = Vec::new();
    for (index, (block, pieces)) in blocks.iter().enumerate() {
        let whole = pieces.concat();
        let (mut item, text_events, part) = match block {
            Block::Reasoning => (
                json!({"type": "reasoning", "id": format!("rs_{unique}"), "summary": []}),
                "reasoning_summary_text",
                Some(("reasoning_summary_part", "summary_text", "summary")),
            ),
            Block::Text => (
                json!({"type": "message", "id": format!("msg_{unique}"), "role": "assistant", "content": []}),
                "output_text",
                Some(("content_part", "output_text", "content")),
            ),
            Block::Call(name) => (
                json!({"type": "function_call", "id": format!("fc_{name}"), "call_id": name, "name": name, "arguments": ""}),
                "function_call_arguments",
                None,
            ),
        };
        let item_id = item["id"].clone();
        let mut add = |kind: String, key: &str, value: Value| {
            let kind = format!("response.{kind}");
            events.push(json!({"type": kind, "output_index": index, "item_id": item_id, "content_index": 0, "summary_index": 0, key: value}));
        };
        add("output_item.added".into(), "item", item.clone());
        if let Some((part_events, kind, _)) = part {
            add(
                format!("{part_events}.added"),
                "part",
                json!({"type": kind, "text": ""}),
            );
        }
        for piece in pieces {
            add(format!("{text_events}.delta"), "delta", json!(piece));
        }
        add(
            format!("{text_events}.done"),
            if part.is_some() { "text" } else { "arguments" },
            json!(whole),
        );
        match part {
            Some((part_events, kind, list)) => {
                item[list] = json!([{"type": kind, "text": whole}]);
                add(format!("{part_events}.done"), "part", item[list][0].clone());
            }
            None => item["arguments"] = whole.into(),
        }
        add("output_item.done".into(), "item", item.clone());
        output.push(item);
    }
    let usage = json!({"input_tokens": 7, "output_tokens": 3, "total_tokens": 10});
    events.push(json!({"type": "response.completed", "response": {"id": id, "status": "completed", "output": output, "usage": usage}}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

fn messages(blocks: &Blocks<'_>, has_calls: bool) -> Vec<Value> {
    let message = json!({"id": "msg_1", "type": "message", "role": "assistant", "content": [], "usage": {"input_tokens": 7, "output_tokens": 1}});
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, pieces)) in blocks.iter().enumerate() {
        let (start, kind, key) = match block {
            Block::Reasoning => (
                json!({"type": "thinking", "thinking": "", "signature": ""}),
                "thinking_delta",
                "thinking",
            ),
            Block::Text => (text(""), "text_delta", "text"),
            Block::Call(name) => (
                json!({"type": "tool_use", "id": name, "name": name, "input": {}}),
                "input_json_delta",
                "partial_json",
            ),
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        let signature = matches!(block, Block::Reasoning)
            .then(|| json!({"type": "signature_delta", "signature": "signed"}));
        let deltas = pieces
            .iter()
            .map(|piece| json!({"type": kind, key: piece}))
            .chain(signature);
        events.extend(
            deltas.map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = if has_calls { "tool_use" } else { "end_turn" };
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 3}}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn gemini(blocks: &Blocks<'_>) -> Vec<Value> {
    let mut parts = Vec::new();
    for (block, pieces) in blocks {
        match block {
            Block::Reasoning => parts.extend(pieces.iter().map(|piece| json!({"text": piece, "thought": true}))),
            Block::Text => parts.extend(pieces.iter().map(|piece| json!({"text": piece}))),
            Block::Call(name) => parts.push(json!({"functionCall": {"name": name, "args": pieces.concat().parse::<Value>().unwrap()}})),
        }
    }
    let chunk = |part: Value| json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}], "responseId": "gem-1"});
    let mut last = chunk(json!({"text": ""}));
    last["candidates"][0]["finishReason"] = "STOP".into();
    last["usageMetadata"] =
        json!({"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10});
    parts.into_iter().map(chunk).chain([last]).collect()
}

fn converse(blocks: &Blocks<'_>, has_calls: bool) -> Vec<Value> {
    let mut events = vec![json!({"messageStart": {"role": "assistant"}})];
    for (index, (block, pieces)) in blocks.iter().enumerate() {
        if let Block::Call(name) = block {
            events.push(json!({"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": {"toolUseId": name, "name": name}}}}));
        }
        for piece in pieces {
            let delta = match block {
                Block::Reasoning => json!({"reasoningContent": {"text": piece}}),
                Block::Text => json!({"text": piece}),
                Block::Call(_) => json!({"toolUse": {"input": piece}}),
            };
            events.push(json!({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}));
        }
        events.push(json!({"contentBlockStop": {"contentBlockIndex": index}}));
    }
    events.push(
        json!({"messageStop": {"stopReason": if has_calls { "tool_use" } else { "end_turn" }}}),
    );
    events.push(json!({"metadata": {"usage": {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}, "metrics": {"latencyMs": 1}}}));
    events
}
