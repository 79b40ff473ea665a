use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use tower::BoxError;

use super::script::{self, Piece};
use crate::dialect::formats::format::Format;

/// The body of the kit's responses.
pub type ScriptedBody = UnsyncBoxBody<Bytes, BoxError>;

/// What a [`ScriptedProvider`](super::ScriptedProvider) does with one request.
///
/// Texts, tool calls and streams go out in whichever of the five formats the request has. Bytes and events that you give
/// go out as they are.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::testing::Answer;
///
/// let throttle = Answer::error(429, "Slow down").header("retry-after", "2");
/// let late = Answer::text("Hello").after(Duration::from_secs(5));
/// let broken = Answer::partial_stream(["Hel"]).then_reset();
/// let call = Answer::tool_call("weather", serde_json::json!({"city": "Oslo"})).usage(1_200, 30);
/// ```
#[derive(Clone, Debug)]
pub struct Answer {
    delay: Duration,
    /// `None` if no response comes at all.
    status: Option<StatusCode>,
    headers: HeaderMap,
    pieces: Vec<Piece>,
    end: End,
}

#[derive(Clone, Copy, Debug)]
enum End {
    Clean,
    Reset,
    Hang,
}

fn chunk(delta: &Value, finish: Option<&str>) -> Value {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
    json!({"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted", "choices": [choice]})
}

fn call(index: usize, name: &str, arguments: &Value) -> Value {
    let function = json!({"name": name, "arguments": arguments.to_string()});
    json!({"index": index, "id": format!("call_{index}"), "type": "function", "function": function})
}

fn usage(input: u32, output: u32) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": u64::from(input) + u64::from(output)})
}

impl Answer {
    /// Any status and body, labelled as JSON.
    ///
    /// # Panics
    /// If `status` is not from 100 to 999.
    pub fn raw(status: u16, body: impl Into<Bytes>) -> Self {
        let status = Some(StatusCode::from_u16(status).expect("a status has three digits"));
        let answer = Self {
            delay: Duration::ZERO,
            status,
            headers: HeaderMap::new(),
            pieces: Vec::new(),
            end: End::Clean,
        };
        answer
            .header("content-type", "application/json")
            .chunk(Duration::ZERO, body)
    }

    /// A whole answer, which reports 10 input and 5 output tokens.
    pub fn text(text: &str) -> Self {
        Self::whole(&json!({"role": "assistant", "content": text}), "stop")
    }

    fn whole(message: &Value, finish: &str) -> Self {
        let choice = json!({"index": 0, "message": message, "finish_reason": finish});
        let body = json!({"id": "scripted", "object": "chat.completion", "created": 0, "model": "scripted", "choices": [choice], "usage": usage(10, 5)});
        Self::raw(200, "").with(Piece::whole(body))
    }

    /// The same for an answer that calls a tool.
    pub fn tool_call(name: &str, arguments: Value) -> Self {
        Self::whole(
            &json!({"role": "assistant", "content": null, "tool_calls": [call(0, name, &arguments)]}),
            "tool_calls",
        )
    }

    /// An error in OpenAI's envelope.
    pub fn error(status: u16, message: &str) -> Self {
        Self::raw(
            status,
            json!({"error": {"message": message, "type": null, "param": null, "code": null}})
                .to_string(),
        )
    }

    /// An SSE stream with no events yet: add them with [`event`](Self::event).
    pub fn events() -> Self {
        Self::raw(200, "").header("content-type", "text/event-stream")
    }

    /// A stream of these pieces that stops with no finish reason.
    pub fn partial_stream<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Self {
        let opening = Self::events().with(Piece::event(
            Duration::ZERO,
            chunk(&json!({"role": "assistant", "content": ""}), None),
        ));
        pieces
            .into_iter()
            .fold(opening, |answer, piece| answer.token(Duration::ZERO, piece))
    }

    /// A complete stream of these pieces.
    pub fn stream<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Self {
        Self::partial_stream(pieces).finish().event("[DONE]")
    }

    /// A connection that is reset before any response.
    pub fn reset() -> Self {
        Self {
            status: None,
            ..Self::raw(200, "").then_reset()
        }
    }

    /// A connection on which nothing ever comes.
    pub fn silence() -> Self {
        Self {
            status: None,
            ..Self::raw(200, "").then_hang()
        }
    }

    /// Delays the response's headers.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sets a header.
    ///
    /// # Panics
    /// If the name or the value is not valid in HTTP.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        let name: http::HeaderName = name.parse().expect("a valid header name");
        self.headers.insert(
            name,
            HeaderValue::try_from(value.to_string()).expect("a valid header value"),
        );
        self
    }

    /// Adds bytes to the body, after a delay.
    #[must_use]
    pub fn chunk(self, delay: Duration, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        if delay.is_zero() && bytes.is_empty() {
            return self;
        }
        self.with(Piece {
            delay,
            bytes,
            chat: None,
        })
    }

    fn with(mut self, piece: Piece) -> Self {
        self.pieces.push(piece);
        self
    }

    /// Adds an SSE event with one line of data.
    #[must_use]
    pub fn event(self, data: impl std::fmt::Display) -> Self {
        self.chunk(Duration::ZERO, format!("data: {data}\n\n"))
    }

    /// Adds this text to a stream, after a delay.
    #[must_use]
    pub fn token(self, delay: Duration, text: &str) -> Self {
        self.with(Piece::event(delay, chunk(&json!({"content": text}), None)))
    }

    /// Adds a tool call to a stream.
    #[must_use]
    pub fn call(self, name: &str, arguments: Value) -> Self {
        let delta = json!({"tool_calls": [call(self.calls(), name, &arguments)]});
        self.with(Piece::event(Duration::ZERO, chunk(&delta, None)))
    }

    fn calls(&self) -> usize {
        let events = self.pieces.iter().filter_map(|piece| piece.chat.as_deref());
        events
            .filter(|event| event["choices"][0]["delta"]["tool_calls"].is_array())
            .count()
    }

    /// Ends a stream with its finish reason and its usage.
    #[must_use]
    pub fn finish(self) -> Self {
        let mut last = chunk(
            &json!({}),
            Some(if self.calls() > 0 {
                "tool_calls"
            } else {
                "stop"
            }),
        );
        last["usage"] = usage(10, 5);
        self.with(Piece::event(Duration::ZERO, last))
    }

    /// Sets the usage of a whole answer, or of a stream that has its finish.
    #[must_use]
    pub fn usage(self, input: u32, output: u32) -> Self {
        self.with_ending(|ending| ending["usage"] = usage(input, output))
    }

    /// Has the same end as one does that reaches its output cap.
    #[must_use]
    pub fn at_output_cap(self) -> Self {
        self.with_ending(|ending| ending["choices"][0]["finish_reason"] = "length".into())
    }

    fn with_ending(mut self, change: impl Fn(&mut Value)) -> Self {
        for piece in self
            .pieces
            .iter_mut()
            .filter(|piece| piece.usage().is_some())
        {
            piece.edit(&change);
        }
        self
    }

    /// Resets the connection after the body so far.
    #[must_use]
    pub fn then_reset(self) -> Self {
        Self {
            end: End::Reset,
            ..self
        }
    }

    /// Goes silent after the body so far.
    #[must_use]
    pub fn then_hang(self) -> Self {
        Self {
            end: End::Hang,
            ..self
        }
    }

    /// The same answer for a request of this format.
    pub(super) fn in_format(mut self, format: Option<Format>) -> Self {
        let is_scripted = self.pieces.iter().any(|piece| piece.chat.is_some());
        let Some(format) = format.filter(|&format| is_scripted && format != Format::Chat) else {
            return self;
        };
        let is_stream = self.pieces.iter().any(Piece::is_event);
        self.pieces = script::translate(self.pieces, format, is_stream);
        if is_stream {
            self.header("content-type", format.framing().media_type())
        } else {
            self
        }
    }

    pub(super) fn hangs(&self) -> bool {
        matches!(self.end, End::Hang)
    }

    /// `alive` is dropped when the response is over or abandoned.
    pub(super) async fn play(
        self,
        alive: impl Send + 'static,
    ) -> Result<http::Response<ScriptedBody>, BoxError> {
        let ending = async move {
            let _alive = alive;
            match self.end {
                End::Clean => Ok(()),
                End::Hang => std::future::pending().await,
                End::Reset => {
                    // Lets a server flush what came before.
                    tokio::task::yield_now().await;
                    Err(BoxError::from(io::Error::from(
                        io::ErrorKind::ConnectionReset,
                    )))
                }
            }
        };
        pause(self.delay).await;
        let Some(status) = self.status else {
            return ending.await.and(Err("the script has no response".into()));
        };
        let pieces = stream::iter(self.pieces).then(|Piece { delay, bytes, .. }| async move {
            pause(delay).await;
            Ok(Frame::data(bytes))
        });
        let ending = stream::once(ending).filter_map(|end| std::future::ready(end.err().map(Err)));
        let mut response =
            http::Response::new(StreamBody::new(pieces.chain(ending)).boxed_unsync());
        *response.status_mut() = status;
        *response.headers_mut() = self.headers;
        Ok(response)
    }
}

async fn pause(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}
