//! Passes on together the chunks that arrived together, so that a server needs one write for them.
//!
//! An HTTP client hands over one chunk each time that its connection's task runs, even when it has read hundreds.
//! So before chunks go out, other tasks get turns until one brings nothing new. On a busy thread every turn
//! can bring something, so the turns also end once the first chunk has waited for [`MAX_DELAY`].

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use tokio::time::Instant;

use crate::types::body::Body;
use crate::types::error::ModelError;

const MAX_BYTES: usize = 64 << 10;
const MAX_DELAY: Duration = Duration::from_millis(5);

pub(super) struct Gathered {
    /// `None` once it has ended.
    source: Option<Body>,
    bytes: Vec<u8>,
    /// When the first of those bytes came.
    held_since: Instant,
    /// Whether a chunk has come since the turn began.
    has_news: bool,
    /// Set while we yield to other tasks. A server can poll us twice in a row, which would end a plain
    /// `yield_now` early. This set polls it only once the scheduler has woken it.
    turn: FuturesUnordered<BoxFuture<'static, ()>>,
    /// Given after the bytes that came before it.
    failure: Option<ModelError>,
}

impl Gathered {
    pub(super) fn new(source: Body) -> Self {
        Self {
            source: Some(source),
            bytes: Vec::new(),
            held_since: Instant::now(),
            has_news: false,
            turn: FuturesUnordered::new(),
            failure: None,
        }
    }

    /// Ready when there is something to pass on, or nothing more to come.
    fn poll_gather(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(source) = self
            .source
            .as_mut()
            .filter(|_| self.bytes.len() < MAX_BYTES)
        {
            match source.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(chunk))) => {
                    if self.bytes.is_empty() {
                        self.held_since = Instant::now();
                    }
                    self.bytes.extend_from_slice(&chunk);
                    self.has_news = true;
                }
                Poll::Ready(end) => {
                    self.failure = end.and_then(Result::err);
                    self.source = None;
                }
                Poll::Pending if self.bytes.is_empty() => return Poll::Pending,
                Poll::Pending => {
                    ready!(self.turn.poll_next_unpin(cx));
                    let has_news = std::mem::take(&mut self.has_news);
                    if !has_news || self.held_since.elapsed() >= MAX_DELAY {
                        break;
                    }
                    self.turn.push(Box::pin(tokio::task::yield_now()));
                }
            }
        }
        Poll::Ready(())
    }
}

impl Stream for Gathered {
    type Item = Result<Bytes, ModelError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        ready!(this.poll_gather(cx));
        if this.bytes.is_empty() {
            return Poll::Ready(this.failure.take().map(Err));
        }
        Poll::Ready(Some(Ok(std::mem::take(&mut this.bytes).into())))
    }
}
