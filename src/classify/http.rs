//! Classifies HTTP responses, whole and streamed.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use tokio::time::{Duration, Instant, timeout_at};
use tower::BoxError;

use super::Adapter;
use super::exchange::{Asked, Exchange};
use super::watched::{Inspect, MAX_BUFFERED_BYTES, Progress, Watched};
use crate::model::time::later;
use crate::wire::answer::{Fault, Sign};
use crate::wire::framing::{Frame, Framing};
use crate::wire::{header, rate_headers};
use crate::{Body, Kind, ModelError, ModelResponse, Reply, Verdict};

const MAX_ERROR_BYTES: usize = 256 << 10;
const MAX_ERROR_TIME: Duration = Duration::from_secs(5);

type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;
type Answer = Result<ModelResponse, ModelError>;

/// The default [`Adapter`]: for services that return an `http::Response`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Http;

impl<B> Adapter<http::Response<B>> for Http
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Answer = http::Response<Body>;
    type Future = BoxFuture<'static, Answer>;

    fn read(&self, response: http::Response<B>, exchange: Exchange) -> Self::Future {
        let (head, body) = response.into_parts();
        Box::pin(read(head, body.into_data_stream().map_err(Into::into).boxed(), exchange))
    }
}

async fn read(mut head: Parts, chunks: Chunks, exchange: Exchange) -> Answer {
    let report = rate_headers::read(&head.headers);
    let is_encoded = header(&head.headers, CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
    let media_type = header(&head.headers, CONTENT_TYPE);
    let is_document = media_type.is_some_and(|it| it.contains("json") || it.contains("html"));
    let is_whole = match exchange.asked {
        // Some servers answer a request for a stream with one document, or with one error.
        Asked { stream: true, generates, .. } => generates && is_document,
        Asked { generates, .. } => generates || is_document || media_type.is_none(),
    };
    let result = match Framing::of(&head.headers) {
        // A compressed error cannot be read or redacted, so it is judged by its head.
        _ if !head.status.is_success() && is_encoded => {
            head.headers.remove(CONTENT_ENCODING);
            read_error(head, stream::empty().boxed(), exchange).await
        }
        _ if !head.status.is_success() => read_error(head, chunks, exchange).await,
        _ if is_encoded => pass_through(head, chunks, exchange).await,
        Some(framing) => {
            let events = Events { framing, status: head.status, headers: head.headers.clone() };
            commit(head, chunks, events, exchange).await
        }
        None if is_whole => read_whole(head, chunks, exchange).await,
        None => pass_through(head, chunks, exchange).await,
    };
    match result {
        Ok(mut response) => {
            if report.is_some() {
                response.meta.extras().report = report;
            }
            Ok(response)
        }
        Err(mut error) => {
            error.0.report = report;
            Err(error)
        }
    }
}

async fn commit(head: Parts, chunks: Chunks, inspector: impl Inspect<Bytes> + 'static, exchange: Exchange) -> Answer {
    let response = Watched::commit(chunks, inspector, exchange).await?;
    Ok(response.map(|stream| http::Response::from_parts(head, Body::watched(stream))))
}

async fn pass_through(head: Parts, chunks: Chunks, exchange: Exchange) -> Answer {
    commit(head, chunks, Opaque, exchange).await
}

/// Collects a body. Returns false if it stopped at the cap, with more to come.
async fn collect(chunks: &mut Chunks, parts: &mut Vec<Bytes>, cap: usize) -> Result<bool, BoxError> {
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
    if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat().into() }
}

async fn read_error(head: Parts, mut chunks: Chunks, exchange: Exchange) -> Answer {
    let mut parts = Vec::new();
    let due = later(Instant::now(), MAX_ERROR_TIME).min(exchange.due(exchange.asked.stream));
    // The status already tells of a failure, so a body that breaks or never ends is judged as far as it came.
    let _ = timeout_at(due, collect(&mut chunks, &mut parts, 2 * MAX_ERROR_BYTES)).await;
    let mut body = join(parts);
    body.truncate(MAX_ERROR_BYTES);
    let reply = Reply::http(&exchange.target, head.status, &head.headers, &body);
    // Elsewhere a bare 404 is about a file or an endpoint, and must not set the model aside.
    let is_other_404 = head.status == StatusCode::NOT_FOUND && !exchange.asked.is_chat;
    let missing = is_other_404.then(|| Verdict::builtin(&reply)).flatten().filter(|verdict| verdict.rule == "status");
    let found = missing.map(|verdict| (Verdict { kind: Some(Kind::InvalidRequest), ..verdict }, None));
    exchange.judge(&reply, found).map_err(|error| exchange.fail(error))?;
    Ok(exchange.deliver(http::Response::from_parts(head, Body::from(body)), None))
}

async fn read_whole(head: Parts, mut chunks: Chunks, exchange: Exchange) -> Answer {
    let mut parts = Vec::new();
    match timeout_at(exchange.due(exchange.asked.stream), collect(&mut chunks, &mut parts, MAX_BUFFERED_BYTES)).await {
        Ok(Ok(true)) => {}
        Ok(Ok(false)) => return pass_through(head, stream::iter(parts).map(Ok).chain(chunks).boxed(), exchange).await,
        Ok(Err(error)) => return Err(exchange.fail(exchange.transport_error(error))),
        Err(_) => return Err(exchange.fail(exchange.overdue(exchange.asked.stream))),
    }
    let body = join(parts);
    let read = Sign::read(&body, exchange.asked.generates);
    let is_cut = read.as_ref().is_err_and(serde_json::Error::is_eof);
    let sign = read.unwrap_or_default();
    let failure = |kind, rule, message: &str| Some((Verdict::new(kind, rule), Some(message.to_owned())));
    let found = match body.trim_ascii() {
        _ if !exchange.asked.generates || head.status != StatusCode::OK => None,
        _ if sign.fault.is_some() => finish_failure(&sign),
        b"" | b"{}" | b"[]" | b"null" => failure(Kind::EmptyResponse, "body.empty", "the response has no body"),
        [b'{', ..] if is_cut => failure(Kind::Network, "body.cut", "the response's JSON is cut short"),
        [b'<', ..] => failure(Kind::ServerError, "body.html", "the response is a web page, not an answer"),
        _ if sign.content || sign.may_be_empty || exchange.asked.has_stop && sign.finished != 0 => None,
        _ if sign.known => failure(Kind::EmptyResponse, "answer.empty", "the response holds no answer"),
        _ => None,
    };
    let mut reply = Reply::http(&exchange.target, head.status, &head.headers, &body);
    reply.holds_error = matches!(sign.fault, Some(Fault::Error));
    let usage = sign.counts.usage();
    if let Err(mut error) = exchange.judge(&reply, found) {
        error.0.usage = usage;
        return Err(exchange.fail(error));
    }
    Ok(exchange.deliver(http::Response::from_parts(head, Body::from(body)), usage))
}

fn finish_failure(sign: &Sign) -> Option<(Verdict, Option<String>)> {
    let Some(Fault::Finish((rule, kind), reason)) = &sign.fault else { return None };
    Some((Verdict::new(*kind, *rule), Some(format!("the answer ended with the reason `{reason}`"))))
}

/// A body that we cannot read, such as audio.
struct Opaque;

impl Inspect<Bytes> for Opaque {
    fn item(&mut self, _: &mut Option<Bytes>, progress: &mut Progress, _: &Exchange) -> Result<(), ModelError> {
        progress.content = true;
        Ok(())
    }

    fn size(&self, chunk: &Bytes) -> usize {
        chunk.len() + size_of::<Bytes>()
    }
}

struct Events {
    framing: Framing,
    status: StatusCode,
    headers: HeaderMap,
}

impl Events {
    fn frame(&self, frame: Frame, progress: &mut Progress, exchange: &Exchange) -> Result<(), ModelError> {
        let Frame::Event { data, is_error } = frame else {
            progress.content = true;
            return Ok(());
        };
        if data.trim_ascii() == b"[DONE]" {
            progress.last = true;
            return Ok(());
        }
        if data.trim_ascii().is_empty() && !is_error {
            return Ok(());
        }
        let sign = Sign::read(&data, true).unwrap_or_default();
        let mut reply = Reply::http(&exchange.target, self.status, &self.headers, &data);
        (reply.is_event, reply.holds_error) = (true, is_error || matches!(sign.fault, Some(Fault::Error)));
        let verdict = exchange.judge(&reply, finish_failure(&sign));
        // A failing event does not commit the stream, even if it carries text.
        let had_content = progress.content;
        progress.add(&sign);
        progress.content &= had_content || verdict.is_ok();
        verdict
    }
}

impl Inspect<Bytes> for Events {
    fn item(
        &mut self,
        item: &mut Option<Bytes>,
        progress: &mut Progress,
        exchange: &Exchange,
    ) -> Result<(), ModelError> {
        let Some(chunk) = item else { return Ok(()) };
        let mut rest = &chunk[..];
        while !progress.last
            && let Some(frame) = self.framing.next(&mut rest)
        {
            if let Err(error) = self.frame(frame, progress, exchange) {
                // Ending with the failing event gives the same bytes however the stream was split.
                chunk.truncate(chunk.len() - rest.len());
                return Err(error);
            }
        }
        if progress.last
            && let Err(error) = exchange.check_end(progress)
        {
            // Clients stop reading at `[DONE]`, so one that ends half an answer is left incomplete.
            chunk.truncate((chunk.len() - rest.len()).saturating_sub(1));
            return Err(error);
        }
        Ok(())
    }

    fn end(&mut self, progress: &mut Progress, exchange: &Exchange) -> Result<(), ModelError> {
        match self.framing.flush() {
            // Half an event is the mark of a cut, not of a foreign format.
            Some(Frame::Event { data, .. })
                if !progress.content && Sign::read(&data, true).is_err_and(|it| it.is_eof()) =>
            {
                progress.known = true;
                Ok(())
            }
            Some(frame) => self.frame(frame, progress, exchange),
            None => Ok(()),
        }
    }

    fn size(&self, chunk: &Bytes) -> usize {
        Opaque.size(chunk)
    }
}
