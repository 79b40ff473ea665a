//! A provider in memory, which costs next to nothing. A model's name says how it behaves.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;

use crate::inputs::Exchange;
use crate::support::*;

#[derive(Clone)]
pub struct InMemory {
    exchange: Arc<Exchange>,
    has_just_failed: Arc<AtomicBool>,
}

impl InMemory {
    pub fn new(exchange: &Exchange) -> Self {
        Self {
            exchange: Arc::new(exchange.clone()),
            has_just_failed: Arc::default(),
        }
    }

    pub fn answer(&self) -> http::Response<Body> {
        self.first_chunks(self.exchange.answer.len())
    }

    fn first_chunks(&self, count: usize) -> http::Response<Body> {
        let exchange = self.exchange.clone();
        let chunks = (0..count).map(move |index| Ok(exchange.answer[index].clone()));
        http::Response::builder()
            .header("content-type", &self.exchange.media_type)
            .body(Body::from_stream(futures_util::stream::iter(chunks)))
            .unwrap()
    }

    fn respond(&self, model: &str, body: &Bytes) -> http::Response<Body> {
        let tokens = body.len() / 4;
        let window = self.exchange.request.len() / 5;
        match model {
            "flaky" if !self.has_just_failed.fetch_not(Ordering::Relaxed) => {
                refusal(503, "The server is busy.")
            }
            "breaking" if !self.has_just_failed.fetch_not(Ordering::Relaxed) => {
                self.first_chunks(self.exchange.answer.len() / 2)
            }
            "refusing" => refusal(
                400,
                &format!("Invalid input: {}", String::from_utf8_lossy(&body[..400])),
            ),
            "short" if tokens > window => {
                let message = format!(
                    "This model's maximum context length is {window} tokens. However, you requested {tokens} tokens."
                );
                refusal(400, &message)
            }
            "picky" if memchr::memmem::find(body, b"\"temperature\"").is_some() => refusal(
                400,
                "Unsupported parameter: 'temperature' is not supported with this model.",
            ),
            _ => self.answer(),
        }
    }
}

fn refusal(status: u16, message: &str) -> http::Response<Body> {
    let body = Bytes::from(json!({"error": {"message": message}}).to_string());
    // A second's wait earns the retry budget one more retry.
    let head = http::Response::builder()
        .status(status)
        .header("retry-after", 1);
    head.body(body.into()).unwrap()
}

impl Service<ModelRequest> for InMemory {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: ModelRequest) -> Self::Future {
        ready(Ok(
            self.respond(request.target().model(), request.payload().body())
        ))
    }
}

#[async_trait::async_trait]
impl reqwest_middleware::Middleware for InMemory {
    async fn handle(
        &self,
        _: reqwest::Request,
        _: &mut http::Extensions,
        _: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        Ok(self.answer().map(reqwest::Body::wrap).into())
    }
}
