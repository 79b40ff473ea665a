//! Translation between the five formats. `tests/vendors` checks the requests against the vendors' own SDKs.

mod answers;
mod bedrock;
mod caching;
mod changes;
mod codex;
mod conversations;
mod effort;
mod keeping;
mod properties;
mod requests;
mod restreaming;
mod resuming;
mod samples;
mod stream_faults;

use crate::common::*;

const OPENAI: &str = "/chat/completions";
const RESPONSES: &str = "/responses";
const ANTHROPIC: &str = "/messages";
const GEMINI: &str = "/models/chat:generateContent";
const BEDROCK: &str = "/model/chat/converse";
const FORMATS: [&str; 5] = [OPENAI, RESPONSES, ANTHROPIC, GEMINI, BEDROCK];

fn speaking(format: &str) -> Provider {
    let api = match format {
        OPENAI => Api::OpenAiChat,
        RESPONSES => Api::OpenAiResponses,
        ANTHROPIC => Api::Anthropic,
        GEMINI => Api::Gemini,
        _ => Api::Bedrock,
    };
    Provider::new("acme", "https://acme.example/v1")
        .unwrap()
        .api(api)
}

/// A request for a stream, if `body` has `stream`.
fn request_in(format: &str, mut body: Value) -> ModelRequest {
    let fields = body.as_object_mut().unwrap();
    let path = match format {
        GEMINI if fields.remove("stream").is_some() => "/models/chat:streamGenerateContent?alt=sse",
        BEDROCK if fields.remove("stream").is_some() => "/model/chat/converse-stream",
        GEMINI | BEDROCK => format,
        _ => {
            fields.insert("model".into(), "chat".into());
            format
        }
    };
    ModelRequest::json(path, &body).unwrap()
}

/// Asks in one format a route whose `a` speaks the other, and whose `b` speaks the same.
async fn ask_across(from: &str, to: &str, body: Value, provider: &ScriptedProvider) -> Outcome {
    let route = Route::new([speaking(to).model("a"), speaking(from).model("b")]);
    send(
        &StackLayer::new(route).layer(provider.clone()),
        request_in(from, body),
    )
    .await
}

/// The other of Chat Completions and Messages.
fn other(format: &str) -> &'static str {
    if format == OPENAI { ANTHROPIC } else { OPENAI }
}

async fn ask(format: &str, body: Value, provider: &ScriptedProvider) -> Outcome {
    ask_across(format, other(format), body, provider).await
}

/// The request that the provider gets.
async fn translated_to(from: &str, to: &str, body: Value) -> Value {
    let provider = primary([status(400)]);
    _ = ask_across(from, to, body, &provider).await;
    sent_json(&provider, "a")
}

async fn translated(format: &str, body: Value) -> Value {
    translated_to(format, other(format), body).await
}

/// The answer that a caller of one format gets from a provider of the other.
async fn answered_by(
    to: &str,
    from: &str,
    body: Value,
    answer: Answer,
) -> Result<Vec<u8>, ModelError> {
    let client = StackLayer::new(Route::new([speaking(to).model("a")])).layer(primary([answer]));
    let mut response = send(&client, request_in(from, body).with_max_attempts(1)).await?;
    Ok(response.body_mut().bytes().await?.into())
}

async fn answered(format: &str, is_stream: bool, answer: Answer) -> String {
    let body = if is_stream {
        json!({"stream": true})
    } else {
        json!({})
    };
    String::from_utf8(
        answered_by(other(format), format, body, answer)
            .await
            .unwrap(),
    )
    .unwrap()
}

/// A request in this format with one question, and these fields beside it.
fn question(format: &str, fields: Value) -> Value {
    let mut body = match format {
        RESPONSES => json!({"input": "Hi"}),
        GEMINI => json!({"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}),
        BEDROCK => json!({"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
        _ => json!({"messages": [{"role": "user", "content": "Hi"}]}),
    };
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    body
}

fn streamed_question(format: &str) -> ModelRequest {
    request_in(format, question(format, json!({"stream": true})))
}

/// A whole answer in this format.
fn saying(format: &str, words: &str) -> Answer {
    let body = match format {
        OPENAI => return Answer::text(words),
        RESPONSES => json!({"id": "resp_1", "status": "completed", "output": [
            {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": words}]},
        ]}),
        ANTHROPIC => {
            json!({"type": "message", "content": [text(words)], "stop_reason": "end_turn"})
        }
        GEMINI => {
            json!({"candidates": [{"content": {"parts": [{"text": words}]}, "finishReason": "STOP"}]})
        }
        _ => {
            json!({"output": {"message": {"content": [{"text": words}]}}, "stopReason": "end_turn"})
        }
    };
    Answer::raw(200, body.to_string())
}

/// A whole answer of Chat Completions that makes one call.
fn calling(id: &str, name: &str, arguments: Value) -> Answer {
    let call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
    let choice = json!({"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"});
    Answer::raw(200, json!({"choices": [choice]}).to_string())
}

/// A stack whose one target, `a`, is at this provider.
fn only(provider: &Provider, answers: &ScriptedProvider) -> ModelClient {
    StackLayer::new(Route::new([provider.model("a")])).layer(answers.clone())
}

async fn answer_json(client: &ModelClient, format: &str, body: Value) -> Value {
    let mut response = send(client, request_in(format, body)).await.unwrap();
    body_json(&mut response).await
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn awkward(random: &mut fastrand::Rng) -> String {
    (0..random.usize(..12))
        .map(|_| {
            random
                .choice(['a', ' ', '"', '\\', '\n', 'é', '🦀', '{', '\u{1}'])
                .unwrap()
        })
        .chain(['.'])
        .collect()
}
