//! The way back, from the provider's format to the caller's.

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::HeaderValue;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};

use crate::call::response::{Classified, ModelResponse};
use crate::call::state::Completion;
use crate::dialect::errors::body::error_body;
use crate::dialect::formats::format::Format;
use crate::dialect::stream::editor::{EventEditor, EventWriter, StreamEvent};
use crate::dialect::stream::framing::Framing;
use crate::dialect::translation::{AnswerContext, AnswerTranslator, restream};
use crate::types::body::Body;
use crate::types::error::ModelError;
use crate::types::facts::Stage;

pub(super) async fn translate(
    mut response: ModelResponse,
    context: AnswerContext,
) -> Result<ModelResponse, ModelError> {
    let format = context.callers;
    let wants_stream = context.answer_options.stream;
    let translator = AnswerTranslator::new(context);
    let Some(framing) = Framing::of(response.headers()) else {
        let body = response.body_mut().bytes().await?;
        let translated = translator.whole(&body, response.usage())?;
        return Ok(labelled(
            response.map_body(|_| translated.into()),
            format,
            wants_stream,
        ));
    };

    let completion = response.info().completion();
    let has_ended = completion.get().is_some();
    let editor = StreamTranslator {
        translator: Some(translator),
        completion,
    };
    let mut response = response.reframe_events(framing, format.framing(), editor);
    // An answer that is all here and cannot be translated fails its attempt, and can be sampled again.
    if has_ended || !wants_stream {
        let translated = response.body_mut().bytes().await?;
        response = response.map_body(|_| translated.into());
    } else if let Some(Some(first)) = response.body_mut().next().now_or_never() {
        // So does a stream that fails before the caller has had any of it.
        let first = stream::iter([Ok(first?)]);
        response = response.map_body(|rest| Body::from_stream(first.chain(rest)));
    }
    Ok(labelled(response, format, wants_stream))
}

/// Some servers answer a request for a stream with a whole answer, which the caller's client could not read.
pub(super) async fn as_stream(
    mut response: ModelResponse,
    format: Format,
) -> Result<ModelResponse, ModelError> {
    let is_whole = matches!(response.info().completion(), Completion::Whole(_));
    let is_readable = response.status() == http::StatusCode::OK
        && !response.headers().contains_key(CONTENT_ENCODING);
    if response.is_stream() || !is_whole || !is_readable {
        return Ok(response);
    }
    let body = response.body_mut().bytes().await?;
    Ok(match restream(&body, format) {
        Some(events) => labelled(response.map_body(|_| events.into()), format, true),
        // A format of the application's own stays as it is.
        None => response.map_body(|_| body.into()),
    })
}

fn media_type(format: Format, is_stream: bool) -> HeaderValue {
    HeaderValue::from_static(if is_stream {
        format.framing().media_type()
    } else {
        "application/json"
    })
}

fn labelled(mut response: ModelResponse, format: Format, is_stream: bool) -> ModelResponse {
    response
        .headers_mut()
        .insert(CONTENT_TYPE, media_type(format, is_stream));
    response.extensions_mut().insert(format);
    response
}

/// Puts the provider's response in an error into the caller's format.
pub(super) fn translate_error(error: ModelError, context: AnswerContext) -> ModelError {
    let Some(mut response) = error.response().cloned() else {
        return error;
    };
    let format = context.callers;
    let status = response.status();
    let is_stream = context.answer_options.stream;
    let is_filtered_answer = error.stage() == Stage::Filtered;
    let answer = is_filtered_answer
        .then(|| filtered_answer(response.body(), context))
        .flatten();

    let headers = response.headers_mut();
    headers.remove(CONTENT_LENGTH);
    match answer {
        Some(answer) => {
            headers.insert(CONTENT_TYPE, media_type(format, is_stream));
            *response.body_mut() = answer;
        }
        None => *response.body_mut() = error_body(&error, status, format, headers),
    }
    error.with_response(response)
}

fn filtered_answer(body: &[u8], context: AnswerContext) -> Option<Bytes> {
    let mut translator = AnswerTranslator::new(context);
    translator.mark_refused();
    translator.whole(body, None).ok()
}

struct StreamTranslator {
    /// `None` once the answer has ended.
    translator: Option<AnswerTranslator>,
    /// Classify has read the usage by the time that it passes on the last event.
    completion: Completion,
}

impl EventEditor for StreamTranslator {
    fn event(&mut self, event: StreamEvent, out: &mut EventWriter) -> Result<(), ModelError> {
        let Some(translator) = &mut self.translator else {
            return Ok(());
        };
        translator.read_event(&event, out)?;
        if translator.has_ended() {
            self.end(out)
        } else {
            Ok(())
        }
    }

    fn end(&mut self, out: &mut EventWriter) -> Result<(), ModelError> {
        match self.translator.take() {
            Some(translator) => translator.finish(self.completion.get().flatten(), out),
            None => Ok(()),
        }
    }
}
