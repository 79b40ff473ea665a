//! Classifies a typed client's own responses and streams.

use std::fmt;
use std::future::{Ready, ready};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, TryStream, TryStreamExt};
use tower::BoxError;

use super::adapter::{Adapter, AnswerForm};
use super::exchange::Exchange;
use super::reply::Reply;
use super::stream::progress::Progress;
use super::stream::read_ahead::ReadAhead;
use super::stream::watched::{Inspect, Watched};
use crate::call::response::ModelResponse;
use crate::dialect::answer::reader::Reading;
use crate::types::error::ModelError;
use crate::types::usage::Usage;

/// How a [`StackLayer`](crate::StackLayer) reads whole answers of the type `R`.
pub type Whole<R> = Typed<fn(&R) -> Option<Usage>>;

/// How a [`StackLayer`](crate::StackLayer) reads streams of items of the type `T`.
pub type Streamed<T> = TypedStream<fn(&T) -> Item>;

impl<R: Send + 'static> AnswerForm for Whole<R> {
    type Answer = R;
}

impl<T: Send + 'static> AnswerForm for Streamed<T> {
    type Answer = Items<T>;
}

/// The [`Adapter`] of [`ClassifyLayer::typed`](crate::ClassifyLayer::typed).
#[derive(Clone, Copy, Debug)]
pub struct Typed<F>(pub(super) F);

impl<R: 'static, F: Fn(&R) -> Option<Usage> + Clone> Adapter<R> for Typed<F> {
    type Answer = R;
    type Future = Ready<Result<ModelResponse<R>, ModelError>>;

    fn read(&self, answer: R, exchange: Exchange) -> Self::Future {
        let usage = self.0(&answer);
        ready(match check(&answer, &exchange) {
            Ok(()) => Ok(exchange.deliver(answer, usage)),
            Err(error) => Err(exchange.fail_after_answer(error, usage)),
        })
    }
}

fn check<T: 'static>(answer: &T, exchange: &Exchange) -> Result<(), ModelError> {
    if exchange.settings.classifiers.is_empty() {
        return Ok(());
    }
    let mut reply = Reply::new(exchange.target());
    reply.answer = Some(answer);
    exchange.judge(&reply, None)
}

/// What one item of a typed stream is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    /// An opening, a keep-alive or anything else that is not part of the answer.
    Other,
    /// Text, reasoning or a tool call.
    Content,
    /// The proper end, with the usage if it is known. A stream that stops without one has failed.
    End(Option<Usage>),
}

/// The [`Adapter`] of [`ClassifyLayer::typed_stream`](crate::ClassifyLayer::typed_stream).
#[derive(Clone, Copy, Debug)]
pub struct TypedStream<F>(pub(super) F);

impl<S, F> Adapter<S> for TypedStream<F>
where
    S: TryStream<Ok: Send + 'static, Error: Into<BoxError>> + Send + 'static,
    F: Fn(&S::Ok) -> Item + Clone + Send + 'static,
{
    type Answer = Items<S::Ok>;
    type Future = BoxFuture<'static, Result<ModelResponse<Self::Answer>, ModelError>>;
    const STREAMS: bool = true;

    fn read(&self, items: S, exchange: Exchange) -> Self::Future {
        let committed = Watched::commit(items.map_err(Into::into).boxed(), self.clone(), exchange);
        Box::pin(async { Ok(committed.await?.map(|stream| Items(ReadAhead::new(stream)))) })
    }
}

impl<T: 'static, F: Fn(&T) -> Item + Send> Inspect<T> for TypedStream<F> {
    fn item(
        &mut self,
        slot: &mut Option<T>,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<(), ModelError> {
        let Some(item) = slot.take() else {
            return Ok(());
        };
        check(&item, exchange)?;
        let reading = match self.0(slot.insert(item)) {
            Item::Other => Reading::default(),
            Item::Content => Reading::default().content(),
            Item::End(usage) => Reading::default().usage(usage).end(),
        };
        progress.add(&reading.into(), exchange);
        Ok(())
    }

    fn end(
        &mut self,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<Option<T>, ModelError> {
        progress.is_known_format = true;
        progress.check_end(exchange).map(|()| None)
    }

    /// What an item owns is out of sight, so each counts as a typical event.
    fn size(&self, _: &T) -> usize {
        size_of::<T>().max(256)
    }
}

/// A typed client's stream, classified: a break or a stall yields a [`ModelError`].
pub struct Items<T>(ReadAhead<T>);

impl<T> Stream for Items<T> {
    type Item = Result<T, ModelError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").finish_non_exhaustive()
    }
}
