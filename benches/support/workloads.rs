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

/// Each event of a stream, with its line ends. As OpenAI does, each has padding of a random length.
pub fn answer_events(count: usize) -> Vec<String> {
    let chunk = |delta: Value, finish: Value| {
        let mut chunk = envelope(
            "chat.completion.chunk",
            json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish}),
        );
        chunk["obfuscation"] = std::iter::repeat_with(fastrand::alphanumeric)
            .take(fastrand::usize(..12))
            .collect::<String>()
            .into();
        chunk
    };
    let mut last = chunk(json!({}), json!("stop"));
    last["usage"] = usage();
    let words = (2..count).map(|_| chunk(json!({"content": text(1)}), Value::Null));
    let chunks = [chunk(
        json!({"role": "assistant", "content": ""}),
        Value::Null,
    )]
    .into_iter()
    .chain(words)
    .chain([last]);
    chunks
        .map(|chunk| format!("data: {chunk}\n\n"))
        .chain(["data: [DONE]\n\n".to_owned()])
        .collect()
}
