//! What must hold for any input to each parser. The fuzzer and the test suite both run these.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use llm_tower::compact::{Compactor, DropOldest};
use llm_tower::testing::{Answer, ScriptedProvider};
use llm_tower::translate::TranslateLayer;
use llm_tower::{
    Api, ClassifyLayer, Facts, FallbackLayer, Kind, ModelError, ModelRequest, Provider,
    RateLimitLayer, Reply, Route, Target, Verdict,
};
use serde_json::Value;
use tower::{Layer, ServiceBuilder, ServiceExt};

pub type Check = fn(&[u8]);

pub const ALL: [(&str, Check); 7] = [
    ("errors", errors),
    ("waits", waits),
    ("limits", limits),
    ("streams", streams),
    ("bodies", bodies),
    ("echoes", echoes),
    ("translation", translation),
];

const KEY: &str = "k3y-0f-th3-fuzz3r";

const PUMPED_BYTES: usize = 128 << 10;

/// Makes a long input from a short one, in one of the two ways that hurt a parser.
///
/// It repeats a random piece. Or it puts a JSON object inside itself again and again, in the place of
/// one of its own values, which nests deeply and stays valid.
pub fn pump(input: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut open = Vec::new();
    let mut nested = Vec::new();
    for (at, byte) in input.iter().enumerate() {
        match byte {
            b'{' | b'[' => open.push((at, None)),
            b'}' | b']' => {
                let Some((start, child)) = open.pop() else {
                    continue;
                };
                nested.extend(
                    child.map(|(inner_start, inner_end)| [start, inner_start, inner_end, at + 1]),
                );
                if let Some((_, child)) = open
                    .last_mut()
                    .filter(|(_, child)| child.is_none() || random.bool())
                {
                    *child = Some((start, at + 1));
                }
            }
            _ => {}
        }
    }
    let [a, b, c, d] = random
        .choice(nested)
        .filter(|_| random.bool())
        .unwrap_or_else(|| {
            let start = random.usize(..=input.len());
            let longest = if random.bool() { 3 } else { 300 };
            let end = input.len().min(start + random.usize(1..=longest));
            [start, end, end, end]
        });
    let times = PUMPED_BYTES / (b - a + d - c).max(1);
    [
        &input[..a],
        &input[a..b].repeat(times),
        &input[b..c],
        &input[c..d].repeat(times),
        &input[d..],
    ]
    .concat()
}

/// Runs a check on half the stack of a tokio worker. Recursion that follows a pumped input overflows it.
pub fn on_small_stack(check: Check, input: &[u8]) {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(1 << 20)
            .spawn_scoped(scope, || check(input))
            .unwrap();
    });
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(future)
}

fn post(url: &str, body: &[u8]) -> http::Request<Bytes> {
    http::Request::post(url)
        .header("authorization", format!("Bearer {KEY}"))
        .body(body.to_vec().into())
        .unwrap()
}

fn chat() -> ModelRequest {
    ModelRequest::from_http(post("http://host/v1/chat/completions", br#"{"model":"m"}"#)).unwrap()
}

fn provider(answer: Answer) -> ScriptedProvider {
    ScriptedProvider::default().script("m", [answer])
}

/// Splits an input at its first NUL.
fn halves(input: &[u8]) -> (&[u8], &[u8]) {
    input
        .iter()
        .position(|&byte| byte == 0)
        .map_or((input, &[]), |at| (&input[..at], &input[at + 1..]))
}

fn headers(lines: &[u8]) -> http::HeaderMap {
    let header = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        Some((
            name.parse::<http::HeaderName>().ok()?,
            value.parse::<http::HeaderValue>().ok()?,
        ))
    };
    String::from_utf8_lossy(lines)
        .lines()
        .filter_map(header)
        .collect()
}

/// A digit that picks the status, then the body.
fn errors(input: &[u8]) {
    let Some((pick, body)) = input.split_first() else {
        return;
    };
    let status = [200, 400, 402, 403, 404, 429, 500, 503][usize::from(pick % 8)];
    let service = ClassifyLayer::default().layer(provider(Answer::raw(status, body.to_vec())));
    match block_on(service.oneshot(chat())) {
        Ok(mut response) => {
            assert_eq!(status, 200);
            assert_eq!(block_on(response.body_mut().bytes()).unwrap(), body);
        }
        Err(error) => {
            let kept = error
                .response()
                .map(|kept| String::from_utf8_lossy(kept.body()))
                .unwrap_or_default();
            assert!(!format!("{error:#} {error:?} {kept}").contains(KEY));
            assert!(!error.to_string().contains('\n') && error.rule().is_some());
        }
    }
}

/// Header lines, a NUL, then the body of a 429.
fn waits(input: &[u8]) {
    let ((lines, body), target) = (halves(input), Target::new("p", "m"));
    let headers = headers(lines);
    let verdict = Verdict::builtin(&Reply::http(
        &target,
        http::StatusCode::TOO_MANY_REQUESTS,
        &headers,
        body,
    ))
    .unwrap();
    let ten_years = Duration::from_secs(3_650 * 86_400);
    assert!(
        verdict
            .facts
            .retry_after
            .is_none_or(|wait| !wait.is_zero() && wait <= ten_years)
    );
}

/// The header lines of a good answer.
fn limits(input: &[u8]) {
    let add = |answer: Answer, (name, value): (&http::HeaderName, &http::HeaderValue)| match value
        .to_str()
    {
        Ok(value) if name.as_str().contains("ratelimit") || name == "date" => {
            answer.header(name.as_str(), value)
        }
        _ => answer,
    };
    let (limiter, answer) = (
        RateLimitLayer::default(),
        headers(input).iter().fold(Answer::text("Hi"), add),
    );
    let service = limiter.layer(ClassifyLayer::default().layer(provider(answer)));
    block_on(async {
        service.clone().oneshot(chat()).await.unwrap();
        assert!(
            service
                .oneshot(chat())
                .await
                .err()
                .is_none_or(|error| error.is_refusal())
        );
        let left = limiter.handle().status(chat().target());
        let balances = [
            left.requests,
            left.tokens,
            left.input_tokens,
            left.output_tokens,
        ];
        assert!(
            balances.into_iter().flatten().all(f64::is_finite)
                && left.in_flight + left.queued as u32 == 0
        );
    });
}

/// A byte that picks the framing and a chunk size, then the stream.
fn streams(input: &[u8]) {
    let Some((pick, stream)) = input.split_first() else {
        return;
    };
    let read = |size: usize| {
        let head = Answer::events().header(
            "content-type",
            ["text/event-stream", "application/x-ndjson"][usize::from(pick % 2)],
        );
        let answer = stream.chunks(size).fold(head, |answer, chunk| {
            answer.chunk(Duration::ZERO, chunk.to_vec())
        });
        block_on(async {
            let mut bytes = Vec::new();
            let mut response = match ClassifyLayer::default()
                .layer(provider(answer))
                .oneshot(chat())
                .await
            {
                Ok(response) => response,
                Err(error) => return (None, Some(error.kind())),
            };
            while let Some(chunk) = response.body_mut().next().await {
                match chunk {
                    Ok(chunk) => bytes.extend(chunk),
                    // Where a blank line ends is up to the split.
                    Err(error) => {
                        return (
                            Some(bytes.trim_ascii_end().to_vec()),
                            Some::<Kind>(error.kind()),
                        );
                    }
                }
            }
            assert_eq!(bytes, stream);
            (Some(bytes), None)
        })
    };
    // Each chunk that is held counts against the limit on a preamble, so very many would commit the stream.
    let size = usize::from(pick / 2 % 16) + 1 + stream.len() / 65_536;
    assert_eq!(read(usize::MAX), read(size));
}

/// A byte that picks a preset or none, then a request's body.
fn bodies(input: &[u8]) {
    let Some((pick, body)) = input.split_first() else {
        return;
    };
    let preset = [
        None,
        Some("openai"),
        Some("gemini"),
        Some("mistral"),
        Some("deepseek"),
    ][usize::from(pick % 5)];
    let home = preset
        .map_or(Provider::new("p", "http://host/v1"), |name| {
            Provider::preset(name, None)
        })
        .unwrap();
    let (provider, request) = (
        provider(Answer::text("Hi")),
        ModelRequest::new(Target::route("r"), post("/chat/completions", body)),
    );
    if let Ok(Some(smaller)) = block_on(DropOldest.compact(&request, &Facts::default())) {
        assert!(smaller.body().len() < body.len());
    }
    let service = ServiceBuilder::new().layer(FallbackLayer::new(Route::new([
        home.model("m"),
        home.named("other").model("m"),
    ])));
    let service = service
        .layer(RateLimitLayer::default())
        .layer(ClassifyLayer::default())
        .service(provider.clone());
    if let Err(error) = block_on(service.oneshot(request)) {
        return assert_eq!(
            (error.kind(), provider.calls("m")),
            (Kind::InvalidRequest, 0)
        );
    }
    let Ok(Value::Object(mut expected)) = serde_json::from_slice(body) else {
        return;
    };
    let sent: Value = serde_json::from_slice(provider.received("m")[0].request.body()).unwrap();
    assert_eq!(sent["model"], "m");
    expected.insert("model".to_owned(), "m".into());
    assert!(preset.is_some() || sent == Value::Object(expected));
}

/// A prompt, a NUL, then more of the request. The provider echoes the prompt in an error, as JSON.
fn echoes(input: &[u8]) {
    const SECRET: &str = "th3 s3cr3t 0f th3 fuzz3r";
    let (prompt, rest) = halves(input);
    let prompt = Value::from(format!("{} {SECRET}", String::from_utf8_lossy(prompt)));
    let body = [
        format!(r#"{{"messages": [{{"content": {prompt}}}], "more": "#).as_bytes(),
        rest,
        b"}",
    ]
    .concat();
    let service = ClassifyLayer::default().layer(provider(Answer::error(
        400,
        &format!("Cannot take {prompt}"),
    )));
    let request = ModelRequest::new(Target::new("p", "m"), post("/chat/completions", &body));
    let error = block_on(service.oneshot(request)).unwrap_err();
    assert!(!format!("{error:#} {error:?}").contains(SECRET));
}

/// A byte that picks the direction and whether the answer streams, a request, a NUL, then the answer.
/// A fuzzer cannot guess checksums. So each line of `name data` becomes a frame, and other lines stay as they are.
fn as_aws_frames(lines: &[u8]) -> Vec<u8> {
    use aws_smithy_types::event_stream::{Header, HeaderValue, Message};

    let mut bytes = Vec::new();
    for line in lines.split(|&byte| byte == b'\n') {
        let Some((name, data)) = str::from_utf8(line)
            .ok()
            .and_then(|line| line.split_once(' '))
        else {
            bytes.extend(line);
            continue;
        };
        let key = if name.ends_with("Exception") {
            ":exception-type"
        } else {
            ":event-type"
        };
        let header = Header::new(key, HeaderValue::String(name.to_owned().into()));
        _ = aws_smithy_eventstream::frame::write_message_to(
            &Message::new_from_parts(vec![header], data.to_owned()),
            &mut bytes,
        );
    }
    bytes
}

fn translation(input: &[u8]) {
    let Some((pick, rest)) = input.split_first() else {
        return;
    };
    let (request, answer) = halves(rest);
    let paths = [
        "/chat/completions",
        "/messages",
        "/responses",
        "/models/m:generateContent",
        "/model/m/converse",
    ];
    let apis = [
        Api::OpenAiChat,
        Api::Anthropic,
        Api::OpenAiResponses,
        Api::Gemini,
        Api::Bedrock,
    ];
    let (callers, pick) = (usize::from(pick % 5), usize::from(pick / 5));
    let providers = (callers + 1 + pick % 4) % 5;
    let api = apis[providers];
    let streams = pick / 4 % 2 == 1;
    let head = if streams {
        Answer::events()
    } else {
        Answer::raw(200, "")
    };
    let answer = if streams && api == Api::Bedrock {
        as_aws_frames(answer)
    } else {
        answer.to_vec()
    };
    let is_whole = answer.starts_with(b"{");
    let answer = head.chunk(Duration::ZERO, answer);
    let written = translated(post(paths[callers], request), api, answer.clone());
    if let Some((false, whole)) = written {
        assert!(is_json(&whole));
    }
    // A whole answer to a request for a stream becomes a stream in its own format.
    if is_whole {
        let path = paths[providers]
            .replace(":generateContent", ":streamGenerateContent?alt=sse")
            .replace("/converse", "/converse-stream");
        translated(post(&path, br#"{"stream":true}"#), api, answer);
    }
}

fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<&serde_json::value::RawValue>(text).is_ok()
}

/// Checks the request that is sent and the events that come back. Gives whether the answer is SSE, and its bytes.
fn translated(request: http::Request<Bytes>, api: Api, answer: Answer) -> Option<(bool, Bytes)> {
    let provider = provider(answer);
    let route = Route::new([Provider::new("p", "http://host/v1")
        .unwrap()
        .api(api)
        .model("m")]);
    let service = ServiceBuilder::new()
        .layer(FallbackLayer::new(route))
        .layer(TranslateLayer);
    let service = service
        .layer(ClassifyLayer::default())
        .service(provider.clone());
    let request = ModelRequest::new(Target::route("r"), request);
    let written = block_on(async {
        let mut response = service.oneshot(request).await?;
        // The body's opening, and not its label, decides what it is.
        let is_stream = response.headers()["content-type"] == "text/event-stream";
        Ok::<_, ModelError>((is_stream, response.body_mut().bytes().await?))
    });
    assert!(
        provider
            .received("m")
            .iter()
            .all(|sent| is_json(sent.request.body()))
    );
    match &written {
        Ok((true, events)) => {
            let lines = events.split(|byte| b"\r\n".contains(byte));
            for line in lines.filter(|line| {
                !line.is_empty() && !line.starts_with(b"event: ") && !line.starts_with(b":")
            }) {
                assert!(
                    line.strip_prefix(b"data: ")
                        .is_some_and(|data| data == b"[DONE]" || is_json(data))
                );
            }
        }
        Ok((false, _)) => {}
        Err(error) => assert_ne!(error.kind(), Kind::Local),
    }
    written.ok()
}
