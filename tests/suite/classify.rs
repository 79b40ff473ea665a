//! The chain of classifiers, unruly bodies, transport errors and typed clients.

use llm_tower::classify::Rule;
use tokio::io::AsyncWriteExt;

use crate::common::*;

async fn through(layer: ClassifyLayer, answer: Answer) -> Outcome {
    call(&layer.layer(primary([answer]))).await
}

#[tokio::test]
async fn the_first_rule_with_an_answer_wins_and_users_rules_come_first() {
    let layer = ClassifyLayer::default()
        .classifier(Rule::new("elsewhere", Kind::Timeout).provider("other"))
        .classifier(
            Rule::new("nap", Kind::Overloaded)
                .provider("acme")
                .status(402)
                .phrase("NAPPING"),
        )
        .classifier(|reply: &Reply<'_>| {
            (reply.status()? == 402).then(|| Verdict::new(Kind::Network, "closure"))
        });
    let napping = through(
        layer.clone(),
        Answer::error(402, "Napping; try again in 3s"),
    )
    .await
    .unwrap_err();
    assert_eq!(
        (napping.kind(), napping.rule(), napping.retry_after()),
        (Kind::Overloaded, Some("nap"), Some(secs(3)))
    );
    assert_eq!(
        through(layer.clone(), status(402))
            .await
            .unwrap_err()
            .rule(),
        Some("closure")
    );
    assert_eq!(
        through(layer.clone(), status(401))
            .await
            .unwrap_err()
            .rule(),
        Some("status")
    );
    through(layer, Answer::text("napping")).await.unwrap();
}

#[tokio::test]
async fn a_rule_can_accept_what_the_built_in_rules_would_fail() {
    let lenient =
        ClassifyLayer::default().classifier(|_: &Reply<'_>| Some(Verdict::accept("lenient")));
    assert_eq!(
        through(lenient, Answer::raw(404, "gone"))
            .await
            .unwrap()
            .body_mut()
            .bytes()
            .await
            .unwrap(),
        "gone"
    );
}

#[tokio::test(start_paused = true)]
async fn a_check_can_reject_a_200_for_a_bounded_resample() {
    let check = |reply: &Reply<'_>| {
        String::from_utf8_lossy(reply.body())
            .contains("bad arguments")
            .then(|| Verdict::new(Kind::ToolCall, "schema"))
    };
    let checked = stack("a").classify(|layer| layer.classifier(check));
    let response = call(&checked.layer(primary([Answer::text("bad arguments"), ok()])))
        .await
        .unwrap();
    assert_eq!(response.attempts()[0].kind, Kind::ToolCall);
    let error = call(&checked.layer(primary([Answer::text("bad arguments")])))
        .await
        .unwrap_err();
    assert_eq!(
        (
            error.attempts().len(),
            checked.circuits().status(&target("a")).failure_streak
        ),
        (2, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn unruly_error_bodies_end_in_a_sensible_kind() {
    let cases = [
        (
            502,
            b"<html><title>502 Bad Gateway</title></html>".to_vec(),
            Kind::ServerError,
        ),
        (500, b"upstream is overloaded".to_vec(), Kind::Overloaded),
        (429, b"\xff\xfe\x00\xc3".to_vec(), Kind::RateLimited),
        (
            400,
            br#"{"error": {"message": "Your credit balance is too l"#.to_vec(),
            Kind::QuotaExhausted,
        ),
        (
            500,
            "{\"error\":".repeat(50_000).into_bytes(),
            Kind::ServerError,
        ),
        (400, "[".repeat(100_000).into_bytes(), Kind::InvalidRequest),
        (
            400,
            "\u{feff}{\"error\":\"prompt is too long\"}".into(),
            Kind::ContextLength,
        ),
    ];
    for (code, body, kind) in cases {
        assert_eq!(
            through(ClassifyLayer::default(), Answer::raw(code, body))
                .await
                .unwrap_err()
                .kind(),
            kind
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_error_body_is_cut_by_bytes_or_by_time() {
    let began = Instant::now();
    let hanging = through(ClassifyLayer::default(), status(503).then_hang())
        .await
        .unwrap_err();
    assert_eq!(
        (hanging.kind(), hanging.message(), began.elapsed()),
        (Kind::Overloaded, "No.", secs(5))
    );
    let flood = service_fn(|_: ModelRequest| async {
        let chunk = || {
            Ok::<_, BoxError>(http_body::Frame::data(bytes::Bytes::from(vec![
                b'x';
                4_096
            ])))
        };
        http::Response::builder()
            .status(500)
            .body(http_body_util::StreamBody::new(
                futures_util::stream::repeat_with(chunk),
            ))
    });
    let error = call(&ClassifyLayer::default().layer(flood))
        .await
        .unwrap_err();
    assert_eq!(
        (
            error.response().unwrap().body().len(),
            error.message().len()
        ),
        (256 << 10, 500)
    );
}

#[tokio::test]
async fn a_good_response_past_the_cap_is_not_cut() {
    let megabyte = bytes::Bytes::from(vec![b'x'; 1 << 20]);
    let opening = Answer::raw(200, r#"{"choices": [{"message": {"content": ""#);
    let answer = (0..70).fold(opening, |answer, _| {
        answer.chunk(Duration::ZERO, megabyte.clone())
    });
    let mut response = through(
        ClassifyLayer::default(),
        answer.chunk(Duration::ZERO, "\"}}]}"),
    )
    .await
    .unwrap();
    let body = response.body_mut().bytes().await.unwrap();
    assert!(body.len() > 70 << 20 && body.ends_with(b"x\"}}]}"));
}

#[tokio::test]
async fn other_endpoints_and_the_callers_own_stop_sequence_never_fail() {
    let cases = [
        (
            "/embeddings",
            json!({}),
            Answer::raw(200, r#"{"results": [{"lexical_weights": {"hi": 0.3}}]}"#),
        ),
        (
            "/audio/speech",
            json!({}),
            Answer::raw(200, &b"\xff\xfb"[..]).header("content-type", "audio/mpeg"),
        ),
        ("/files/1", json!({}), Answer::raw(200, "")),
        (
            "/batches/1",
            json!({}),
            Answer::raw(
                200,
                r#"{"id": "1", "error": {"message": "The job failed."}}"#,
            ),
        ),
        (
            "/chat/completions",
            json!({"stop": ["\n"]}),
            Answer::text(""),
        ),
    ];
    for (path, body, answer) in cases {
        let mut request =
            ModelRequest::json(&format!("https://example.com/v1{path}"), &body).unwrap();
        request.set_target(target("a"));
        let mut response = send(&ClassifyLayer::default().layer(primary([answer])), request)
            .await
            .unwrap();
        assert!(response.body_mut().bytes().await.is_ok(), "{path}");
    }
}

#[tokio::test]
async fn usage_is_read_in_every_dialect() {
    let cases = [
        json!({"usage": {"prompt_tokens": 10, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 4}}}),
        json!({"usage": {"input_tokens": 5, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 1, "output_tokens": 5}}),
        json!({"usageMetadata": {"promptTokenCount": 10, "cachedContentTokenCount": 4, "candidatesTokenCount": 2, "totalTokenCount": 15}}),
    ];
    for mut body in cases {
        body["choices"] = json!([{"text": "A"}]);
        let usage = through(ClassifyLayer::default(), Answer::raw(200, body.to_string()))
            .await
            .unwrap()
            .usage()
            .unwrap();
        assert_eq!(
            (usage.input, usage.cached_input, usage.output),
            (10, 4, 5),
            "{body}"
        );
    }
}

#[tokio::test]
async fn real_refusals_resets_and_tls_failures_are_network() {
    let listen = async || tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (unbound, plain) = (tokio::net::TcpSocket::new_v4().unwrap(), listen().await);
    unbound.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let resetting = primary([Answer::reset(), Answer::raw(200, "{\"choi").then_reset()])
        .serve()
        .unwrap();
    let urls = [
        format!("http://{}", unbound.local_addr().unwrap()),
        format!("https://{}", plain.local_addr().unwrap()),
        resetting.url(),
        resetting.url(),
    ];
    tokio::spawn(async move {
        plain
            .accept()
            .await
            .unwrap()
            .0
            .write_all(b"this is not TLS")
            .await
    });
    let client = ClassifyLayer::default().layer(Transport::reqwest(secs(5)).unwrap());
    for url in urls {
        let request =
            ModelRequest::json(&format!("{url}/chat/completions"), &json!({"model": "a"})).unwrap();
        let error = send(&client, request).await.unwrap_err();
        assert_eq!(error.kind(), Kind::Network, "{url}: {error}");
    }
}

#[tokio::test]
async fn errors_that_lost_their_type_are_known_by_their_words() {
    let cases = [
        (
            "dns error: failed to lookup address information",
            Kind::Network,
        ),
        ("invalid peer certificate: UnknownIssuer", Kind::Network),
        ("connection closed before message completed", Kind::Network),
        ("operation timed out", Kind::Timeout),
        (
            r#"API error: {"error": {"code": "insufficient_quota"}}"#,
            Kind::QuotaExhausted,
        ),
        ("something else", Kind::Unknown),
    ];
    for (text, kind) in cases {
        let failing = service_fn(|_: ModelRequest| async {
            Err::<http::Response<String>, _>(BoxError::from(text))
        });
        assert_eq!(
            call(&ClassifyLayer::default().layer(failing))
                .await
                .unwrap_err()
                .kind(),
            kind,
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_typed_client_is_classified_by_its_own_types() {
    let sdk = service_fn(|request: ModelRequest<&'static str>| async move {
        match request.target().model() {
            "a" => Err("x".parse::<u8>().unwrap_err()),
            "b" => Ok(String::new()),
            _ => Ok(request.payload().to_uppercase()),
        }
    });
    let layer = ClassifyLayer::typed(|text: &String| Some(Usage::new(1, text.len() as u32)))
        .classifier(|reply: &Reply<'_>| {
            reply
                .error::<std::num::ParseIntError>()
                .map(|_| Verdict::new(Kind::Timeout, "int"))
        })
        .classifier(|reply: &Reply<'_>| {
            reply
                .answer::<String>()?
                .is_empty()
                .then(|| Verdict::new(Kind::EmptyResponse, "blank"))
        });
    let client =
        FallbackLayer::new(Route::new(["a", "b", "c"].map(target))).layer(layer.layer(sdk));
    let response = client
        .oneshot(ModelRequest::new(Target::route("chat"), "hi"))
        .await
        .unwrap();
    assert_eq!(
        response
            .attempts()
            .iter()
            .map(|it| it.kind)
            .collect::<Vec<_>>(),
        [Kind::Timeout, Kind::EmptyResponse]
    );
    assert_eq!(
        (response.usage(), response.into_inner()),
        (Some(Usage::new(1, 2)), "HI".to_owned())
    );
}

#[tokio::test]
async fn classes_follow_the_kind_and_a_providers_timeout_is_its_ill_health() {
    let cases = [
        (429, "rate_limited"),
        (402, "rate_limited_non_retryable"),
        (504, "upstream_unhealthy"),
        (400, "non_retryable"),
    ];
    for (code, class) in cases {
        assert_eq!(
            through(ClassifyLayer::default(), status(code))
                .await
                .unwrap_err()
                .class()
                .label(),
            class
        );
    }
    assert_eq!(
        ModelError::new(Kind::Timeout, "ours").class(),
        Class::Retryable
    );
}

#[tokio::test]
async fn a_missing_file_or_endpoint_is_not_a_missing_model() {
    let cases = [
        (status(404), Kind::InvalidRequest),
        (Answer::error(404, "No such model."), Kind::ModelUnavailable),
    ];
    for (answer, kind) in cases {
        let request =
            ModelRequest::json("https://example.com/v1/responses", &json!({"model": "a"})).unwrap();
        assert_eq!(
            send(&ClassifyLayer::default().layer(primary([answer])), request)
                .await
                .unwrap_err()
                .kind(),
            kind
        );
    }
}
