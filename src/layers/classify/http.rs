//! Reads an HTTP response as what it is: an error, a whole answer or a stream.

use std::future::poll_fn;
use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, select};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderValue, StatusCode};
use http_body_util::BodyExt;
use tokio::time::{Duration, Instant, timeout_at};
use tower::BoxError;

use super::adapter::Adapter;
use super::exchange::Exchange;
use super::failure::Failure;
use super::reply::Reply;
use super::stream::events::Events;
use super::stream::gzip::gunzipped;
use super::stream::opaque::{JsonArray, Opaque};
use super::stream::read_ahead::ReadAhead;
use super::stream::watched::{Inspect, MAX_BUFFERED_BYTES, MAX_PREAMBLE_BYTES, Watched};
use super::usage_requests::UsageRequest;
use super::verdict::Verdict;
use super::whole;
use crate::call::response::ModelResponse;
use crate::dialect::answer::events::SeveralChoices;
use crate::dialect::answer::summary::Summary;
use crate::dialect::errors::{judge, rate_headers};
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::formats::format::Format;
use crate::dialect::stream::framing::Framing;
use crate::types::body::Body;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::usage::Usage;
use crate::util::text::header;
use crate::util::time::{Alarm, later};

const MAX_ERROR_BYTES: usize = 256 << 10;
const MAX_ERROR_TIME: Duration = Duration::from_secs(5);
/// What a line of SSE begins with.
const SSE_OPENINGS: [&[u8]; 5] = [b"data:", b"event:", b"id:", b"retry:", b":"];
const OPENING_BYTES: usize = 9;

type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;
type Answer = Result<ModelResponse, ModelError>;

/// The default [`Adapter`]: for services that return an `http::Response`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Http;

/// An `http::Response` whose body we can read. It is a trait so that the compiler can name the wrong `ClassifyLayer`.
#[diagnostic::on_unimplemented(
    message = "`ClassifyLayer::default()` reads an `http::Response`, and your service returns `{Self}`",
    note = "for a client's own types, use `ClassifyLayer::typed` or `ClassifyLayer::typed_stream`"
)]
pub trait HttpResponse {
    /// Its head, and its body as a stream of bytes.
    fn into_head_and_chunks(self) -> (Parts, Chunks);
}

impl<B> HttpResponse for http::Response<B>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn into_head_and_chunks(self) -> (Parts, Chunks) {
        let (head, body) = self.into_parts();
        (head, body.into_data_stream().map_err(Into::into).boxed())
    }
}

impl<R: HttpResponse> Adapter<R> for Http {
    type Answer = http::Response<Body>;
    type Future = BoxFuture<'static, Answer>;

    fn read(&self, response: R, exchange: Exchange) -> Self::Future {
        let (head, chunks) = response.into_head_and_chunks();
        Box::pin(read(head, chunks, exchange))
    }
}

async fn read(head: Parts, chunks: Chunks, exchange: Exchange) -> Answer {
    if let Some(quota) = rate_headers::read(&head.headers) {
        exchange.sending.report_quota(quota);
    }
    if head.status.is_success() {
        read_success(head, chunks, exchange).await
    } else {
        read_error(head, chunks, exchange).await
    }
}

fn is_compressed(head: &Parts) -> bool {
    header(&head.headers, CONTENT_ENCODING).is_some_and(|coding| !matches!(coding, "" | "identity"))
}

async fn read_success(mut head: Parts, mut chunks: Chunks, exchange: Exchange) -> Answer {
    let is_gzipped = header(&head.headers, CONTENT_ENCODING)
        .is_some_and(|coding| coding.eq_ignore_ascii_case("gzip"));
    if is_gzipped && exchange.asked.endpoint != Endpoint::Other {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
        chunks = gunzipped(chunks);
    }
    if is_compressed(&head) {
        return commit(head, chunks, Opaque, exchange).await;
    }
    if exchange.asked.endpoint.generates() {
        return read_answer(head, chunks, exchange).await;
    }
    let is_document = header(&head.headers, CONTENT_TYPE)
        .is_none_or(|it| it.contains("json") || it.contains("html"));
    match Framing::of(&head.headers) {
        Some(framing) => read_events(head, chunks, framing, exchange).await,
        None if exchange.asked.endpoint == Endpoint::Embeddings
            || is_document && !exchange.asked.stream =>
        {
            read_whole(head, chunks, exchange).await
        }
        None if exchange.asked.is_array => {
            commit(head, chunks, JsonArray::default(), exchange).await
        }
        None => commit(head, chunks, Opaque, exchange).await,
    }
}

/// Servers label streams as JSON, and errors as streams. So the body's opening decides what it is,
/// and a wrong label is put right.
async fn read_answer(mut head: Parts, mut chunks: Chunks, exchange: Exchange) -> Answer {
    let mut parts = Vec::new();
    let opening = in_time(&exchange, read_opening(&mut chunks, &mut parts)).await?;
    let chunks = put_back(parts, chunks);
    let labelled = Framing::of(&head.headers);
    let is_ollama_stream = exchange.asked.endpoint == Endpoint::Ollama && exchange.asked.stream;
    let framing = match opening
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&opening)
    {
        opening if SSE_OPENINGS.iter().any(|field| opening.starts_with(field)) => {
            Some(Framing::Sse)
        }
        [b'{', ..] if is_ollama_stream || labelled == Some(Framing::Lines) => Some(Framing::Lines),
        [b'{' | b'[' | b'<', ..] => None,
        [0, ..]
            if exchange
                .asked
                .wire()
                .is_some_and(|wire| wire.framing == Framing::Aws) =>
        {
            Some(Framing::Aws)
        }
        _ => labelled,
    };
    if framing != labelled {
        let media_type = framing.map_or("application/json", Framing::media_type);
        head.headers
            .insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    }
    match framing {
        Some(framing) => read_events(head, chunks, framing, exchange).await,
        None => read_whole(head, chunks, exchange).await,
    }
}

/// The body's first few bytes after any white space. What was read to find them goes into `parts`.
async fn read_opening(chunks: &mut Chunks, parts: &mut Vec<Bytes>) -> Result<Vec<u8>, BoxError> {
    let mut opening = Vec::with_capacity(OPENING_BYTES);
    // Keep-alives of white space are joined, so that only their bytes count against the limit.
    let mut padding = Vec::new();
    while opening.len() < OPENING_BYTES && padding.len() <= MAX_PREAMBLE_BYTES {
        let Some(chunk) = chunks.try_next().await? else {
            // A stream that has ended must not be polled again.
            *chunks = stream::empty().boxed();
            break;
        };
        let fresh = if opening.is_empty() {
            chunk.trim_ascii_start()
        } else {
            &chunk
        };
        if opening.is_empty() && fresh.is_empty() {
            padding.extend_from_slice(&chunk);
        } else if !chunk.is_empty() {
            opening.extend(fresh.iter().take(OPENING_BYTES - opening.len()));
            parts.push(chunk);
        }
        tokio::task::consume_budget().await;
    }
    if !padding.is_empty() {
        parts.insert(0, padding.into());
    }
    Ok(opening)
}

fn put_back(parts: Vec<Bytes>, chunks: Chunks) -> Chunks {
    stream::iter(parts).map(Ok).chain(chunks).boxed()
}

/// Runs a step of reading within the attempt's time, and lists its failure.
async fn in_time<T>(
    exchange: &Exchange,
    reading: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, ModelError> {
    let is_stream = exchange.asked.stream;
    let mut alarm = Alarm::default();
    let overdue = poll_fn(|cx| alarm.poll_at(exchange.due(is_stream), cx));
    match select(pin!(reading), overdue).await {
        Either::Left((Ok(value), _)) => Ok(value),
        Either::Left((Err(error), _)) => Err(exchange.fail(exchange.broken_body(error))),
        Either::Right(_) => Err(exchange.fail(exchange.overdue(is_stream))),
    }
}

async fn read_events(
    mut head: Parts,
    chunks: Chunks,
    framing: Framing,
    exchange: Exchange,
) -> Answer {
    if exchange.asked.usage == UsageRequest::Added {
        head.headers.remove(CONTENT_LENGTH);
    }
    if let Some(format) = exchange.asked.endpoint.format() {
        // Whoever reports a later failure as an event must know its format.
        head.extensions.insert(format);
    }
    if exchange.asked.may_have_several_choices() {
        head.extensions.insert(SeveralChoices);
    }
    let events = Events::new(framing, &head, &exchange);
    commit(head, chunks, events, exchange).await
}

async fn commit(
    head: Parts,
    chunks: Chunks,
    inspector: impl Inspect<Bytes> + 'static,
    exchange: Exchange,
) -> Answer {
    let response = Watched::commit(chunks, inspector, exchange).await?;
    Ok(response
        .map(|stream| http::Response::from_parts(head, Body::from_stream(ReadAhead::new(stream)))))
}

/// Collects a body. Returns false if it stopped at the cap, with more to come.
async fn collect(
    chunks: &mut Chunks,
    parts: &mut Vec<Bytes>,
    cap: usize,
) -> Result<bool, BoxError> {
    let mut total = 0;
    while let Some(chunk) = chunks.try_next().await? {
        total += chunk.len() + size_of::<Bytes>();
        parts.push(chunk);
        if total > cap {
            return Ok(false);
        }
        tokio::task::consume_budget().await;
    }
    Ok(true)
}

fn join(mut parts: Vec<Bytes>) -> Bytes {
    if parts.len() == 1 {
        parts.swap_remove(0)
    } else {
        parts.concat().into()
    }
}

async fn read_error(mut head: Parts, mut chunks: Chunks, exchange: Exchange) -> Answer {
    let mut parts = Vec::new();
    if is_compressed(&head) {
        // It cannot be read or redacted, so it is judged by its head.
        head.headers.remove(CONTENT_ENCODING);
    } else {
        let due = later(Instant::now(), MAX_ERROR_TIME).min(exchange.due(exchange.asked.stream));
        // The status already tells of a failure, so a body that breaks or never ends is judged as far as it came.
        let _ = timeout_at(due, collect(&mut chunks, &mut parts, 2 * MAX_ERROR_BYTES)).await;
    }
    let mut body = join(parts);
    body.truncate(MAX_ERROR_BYTES);
    let reply = Reply::http(exchange.target(), head.status, &head.headers, &body);
    exchange
        .judge(&reply, missing_resource(&reply, &exchange))
        .map_err(|error| exchange.fail_after_answer(error, usage_of_error(&body)))?;
    Ok(exchange.deliver(http::Response::from_parts(head, Body::from(body)), None))
}

/// Some errors are billed, such as an answer that a filter stopped, and then say what they used.
fn usage_of_error(body: &[u8]) -> Option<Usage> {
    memchr::memmem::find(body, b"\"usage")?;
    Summary::read(body, "").ok()?.counts.usage()
}

/// Off the chat endpoints a bare 404 is about a file or a path, and must not set the model aside.
fn missing_resource(reply: &Reply<'_>, exchange: &Exchange) -> Option<Failure> {
    let is_chat = matches!(
        exchange.asked.endpoint,
        Endpoint::Answer(Format::Chat | Format::Messages) | Endpoint::Custom
    );
    if is_chat
        || reply.status() != Some(StatusCode::NOT_FOUND)
        || judge::recognises(404, reply.headers(), reply.body())
    {
        return None;
    }
    let verdict = Verdict::builtin(reply)?;
    Some(Failure::from(Verdict {
        kind: Some(Kind::InvalidRequest),
        ..verdict
    }))
}

async fn read_whole(head: Parts, mut chunks: Chunks, exchange: Exchange) -> Answer {
    let mut parts = Vec::new();
    let is_whole = in_time(
        &exchange,
        collect(&mut chunks, &mut parts, MAX_BUFFERED_BYTES),
    )
    .await?;
    if !is_whole {
        return commit(head, put_back(parts, chunks), Opaque, exchange).await;
    }
    let body = join(parts);
    let usage = whole::judge(&head, &body, &exchange)?;
    exchange.note_names(&body);
    Ok(exchange.deliver(http::Response::from_parts(head, Body::from(body)), usage))
}

impl super::adapter::AnswerForm for Http {
    type Answer = http::Response<Body>;
}
