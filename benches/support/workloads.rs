//! Requests and answers of the sizes that real callers have, in Chat Completions.

use super::*;

/// Prose and code, with the escapes that they bring.
pub fn text(bytes: usize) -> String {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "the", "build", "fails", "when", "a", "file", "is", "missing,", "so", "we", "check", "it", "first.\n", "let", "path",
        "=", "\"src/main.rs\";\n", "if", "error", "{", "}\n", "return", "value", "of", "reasoning", "café", "and", "test",
    ];
    let mut text = String::new();
    while text.len() < bytes {
        text += WORDS[fastrand::usize(..WORDS.len())];
        text += " ";
    }
    text
}

pub fn small_request() -> Value {
    json!({"model": "chat", "messages": [{"role": "system", "content": text(200)}, {"role": "user", "content": text(650)}]})
}

/// 100 messages and 20 tools make 200 KB.
pub fn agent_request(messages: usize) -> Value {
    let message = |number: usize| match number % 4 {
        0 => json!({"role": "user", "content": text(600)}),
        1 => {
            let function =
                json!({"name": "tool_1", "arguments": json!({"path": text(40)}).to_string()});
            json!({"role": "assistant", "content": text(300), "tool_calls": [{"id": format!("call_{number}"), "type": "function", "function": function}]})
        }
        2 => {
            json!({"role": "tool", "tool_call_id": format!("call_{}", number - 1), "content": text(4_400)})
        }
        _ => json!({"role": "assistant", "content": text(900)}),
    };
    let tool = |number: usize| {
        let field = || json!({"type": "string", "description": text(120)});
        let parameters = json!({"type": "object", "properties": {"path": field(), "pattern": field(), "mode": field()}, "required": ["path"]});
        json!({"type": "function", "function": {"name": format!("tool_{number}"), "description": text(500), "parameters": parameters}})
    };
    let messages: Vec<Value> = (0..=messages).map(message).collect();
    json!({"model": "chat", "stream": true, "messages": messages, "tools": (0..20).map(tool).collect::<Value>()})
}

fn envelope(object: &str, choice: Value) -> Value {
    json!({"id": "chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT", "object": object, "created": 1_741_569_952, "model": "large-2026-08-06", "system_fingerprint": "fp_fc9f1d7035", "choices": [choice]})
}

fn usage() -> Value {
    json!({"prompt_tokens": 250, "completion_tokens": 180, "total_tokens": 430, "prompt_tokens_details": {"cached_tokens": 0}})
}

pub fn whole_answer(bytes: usize) -> String {
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": text(bytes)}, "finish_reason": "stop"});
    let mut answer = envelope("chat.completion", choice);
    answer["usage"] = usage();
    answer.to_string()
}

/// A stream of text in `count` events.
pub fn answer_events(count: usize) -> Vec<String> {
    let opening = json!({"role": "assistant", "content": ""});
    let words = (2..count).map(|_| json!({"content": text(1)}));
    stream_of([opening].into_iter().chain(words), "stop")
}

/// A stream in which the model calls a tool of the agent's, in `count` pieces.
pub fn call_events(count: usize) -> Vec<String> {
    let piece = |arguments: &str| json!({"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]});
    let mut opening = piece(r#"{"path":""#);
    opening["tool_calls"][0]["id"] = "call_next".into();
    opening["tool_calls"][0]["function"]["name"] = "tool_1".into();
    let words = (3..count).map(|_| piece(&text(1).replace('"', "'").replace('\n', "\\n")));
    stream_of(
        [opening].into_iter().chain(words).chain([piece(r#" "}"#)]),
        "tool_calls",
    )
}

/// Each event, with its line ends. As OpenAI does, each has padding of a random length.
fn stream_of(deltas: impl Iterator<Item = Value>, finish: &str) -> Vec<String> {
    let chunk = |delta: Value, finish: Value| {
        let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish});
        let mut chunk = envelope("chat.completion.chunk", choice);
        let padding = std::iter::repeat_with(fastrand::alphanumeric).take(fastrand::usize(..12));
        chunk["obfuscation"] = padding.collect::<String>().into();
        chunk
    };
    let mut last = chunk(json!({}), finish.into());
    last["usage"] = usage();
    deltas
        .map(|delta| chunk(delta, Value::Null))
        .chain([last])
        .map(|chunk| format!("data: {chunk}\n\n"))
        .chain(["data: [DONE]\n\n".to_owned()])
        .collect()
}
