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

/// The body of the kit's responses.
pub type ScriptedBody = UnsyncBoxBody<Bytes, BoxError>;

/// What a [`ScriptedProvider`](super::ScriptedProvider) does with one request.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::testing::Answer;
///
/// let throttle = Answer::error(429, "Slow down").header("retry-after", "2");
/// let late = Answer::text("Hello").after(Duration::from_secs(5));
/// let broken = Answer::partial_stream(["Hel"]).then_reset();
/// ```
#[derive(Clone, Debug)]
pub struct Answer {
    delay: Duration,
    /// `None` if no response comes at all.
    status: Option<StatusCode>,
    headers: HeaderMap,
    pieces: Vec<(Duration, Bytes)>,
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

fn usage() -> Value {
    json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15})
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

    /// A whole chat completion, which reports 10 input and 5 output tokens.
    pub fn text(text: &str) -> Self {
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"});
        let body = json!({"id": "scripted", "object": "chat.completion", "created": 0, "model": "scripted", "choices": [choice], "usage": usage()});
        Self::raw(200, body.to_string())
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

    /// A chat stream of these pieces that stops with no finish reason.
    pub fn partial_stream<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Self {
        let opening =
            Self::events().event(chunk(&json!({"role": "assistant", "content": ""}), None));
        pieces
            .into_iter()
            .fold(opening, |answer, piece| answer.token(Duration::ZERO, piece))
    }

    /// A complete chat stream of these pieces.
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
    pub fn chunk(mut self, delay: Duration, bytes: impl Into<Bytes>) -> Self {
        self.pieces.extend(
            Some((delay, bytes.into()))
                .filter(|(delay, bytes)| !delay.is_zero() || !bytes.is_empty()),
        );
        self
    }

    /// Adds an SSE event with one line of data.
    #[must_use]
    pub fn event(self, data: impl std::fmt::Display) -> Self {
        self.chunk(Duration::ZERO, format!("data: {data}\n\n"))
    }

    /// Adds a chat chunk with this text, after a delay.
    #[must_use]
    pub fn token(self, delay: Duration, text: &str) -> Self {
        self.chunk(
            delay,
            format!("data: {}\n\n", chunk(&json!({"content": text}), None)),
        )
    }

    /// Adds the chat chunk with the finish reason and the usage.
    #[must_use]
    pub fn finish(self) -> Self {
        let mut last = chunk(&json!({}), Some("stop"));
        last["usage"] = usage();
        self.event(last)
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
        let pieces = stream::iter(self.pieces).then(|(delay, bytes)| async move {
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
