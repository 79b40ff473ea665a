//! Calls of several shapes, in Chat Completions. Each has a `scale`, and ten times that makes it ten times as large.

use bytes::Bytes;

use crate::support::workloads::{
    agent_request, answer_events, call_events, small_request, text, whole_answer,
};
use crate::support::*;

/// A request, and the answer that it gets.
#[derive(Clone)]
pub struct Exchange {
    pub path: String,
    pub request: Bytes,
    pub media_type: http::HeaderValue,
    /// A stream has a chunk for each event.
    pub answer: Vec<Bytes>,
}

impl Exchange {
    fn new(mut request: Value, answer: Vec<String>) -> Self {
        request["temperature"] = 0.2.into();
        let media_type = match request["stream"].is_null() {
            true => "application/json",
            false => "text/event-stream",
        };
        Self {
            path: "/chat/completions".to_owned(),
            request: request.to_string().into(),
            media_type: http::HeaderValue::from_static(media_type),
            answer: answer.into_iter().map(Bytes::from).collect(),
        }
    }
}

pub fn small() -> Exchange {
    Exchange::new(small_request(), vec![whole_answer(650)])
}

/// 200 KB of turns and tools, and a stream of 500 events.
pub fn agent(scale: usize) -> Exchange {
    Exchange::new(agent_request(100 * scale), answer_events(500 * scale))
}

/// 1,000 short turns in Japanese, escaped as Python writes them, and a whole answer of 20 KB.
pub fn chatty(scale: usize) -> Exchange {
    let turn = |number: usize| {
        let words = json!([{"type": "text", "text": "明日の天気はどうですか 🌧"}]);
        json!({"role": (["user", "assistant"][number % 2]), "content": words})
    };
    let turns: Value = (0..=1_000 * scale).map(turn).collect();
    let request = json!({"model": "chat", "messages": turns});
    let mut exchange = Exchange::new(request, vec![whole_answer(20_000 * scale)]);
    exchange.request = in_ascii(str::from_utf8(&exchange.request).unwrap()).into();
    exchange
}

fn in_ascii(json: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(spell).collect()
}

/// Four screenshots of 250 KB, and a tool call that streams in 500 pieces.
pub fn screens(scale: usize) -> Exchange {
    let screenshot = |_| {
        let pixels: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(250_000)
            .collect();
        let image = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,iVBORw0KGgoA{pixels}")}});
        [
            json!({"role": "assistant", "content": text(100)}),
            json!({"role": "user", "content": [{"type": "text", "text": text(100)}, image]}),
        ]
    };
    let mut request = agent_request(0);
    let turns = request["messages"].as_array_mut().unwrap();
    turns.extend((0..4 * scale).flat_map(screenshot));
    Exchange::new(request, call_events(500 * scale))
}
