use crate::common::*;

#[derive(Debug)]
struct Wrapped(BoxError);

impl std::fmt::Display for Wrapped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the client failed")
    }
}

impl std::error::Error for Wrapped {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0)
    }
}

fn hosted(name: &str) -> Provider {
    Provider::new(name, &format!("https://{name}.example/v1")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_refused_connection_that_is_wrapped_twice_is_network_and_the_backup_answers() {
    let provider = primary([]);
    let transport = service_fn(move |request: ModelRequest| {
        let provider = provider.clone();
        async move {
            let refused = std::io::Error::new(std::io::ErrorKind::ConnectionRefused, "no");
            match request.target().model() {
                "a" => Err(Wrapped(Wrapped(refused.into()).into()).into()),
                _ => provider.oneshot(request).await,
            }
        }
    });
    let response = call(&stack("ab").layer(transport)).await.unwrap();
    assert_eq!(
        (response.attempts()[0].kind, response.target().model()),
        (Kind::Network, "b")
    );
}

#[tokio::test(start_paused = true)]
async fn targets_that_name_each_other_are_each_tried_once() {
    let provider = primary([status(401)]).script("b", [overflow()]);
    let circle = route("aba")
        .on(Kind::Authentication, [target("b")])
        .on(Kind::ContextLength, [target("a")]);
    assert_eq!(circle.next_after(&target("b")), None);
    call(&StackLayer::new(circle).layer(provider.clone()))
        .await
        .unwrap_err();
    assert_eq!((provider.calls("a"), provider.calls("b")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn every_attempt_is_listed_in_order_with_its_kind_time_and_decision() {
    let failing = |last: Answer| {
        let provider = primary([status(503).after(secs(1))])
            .script("b", [status(401).after(secs(2))])
            .script("c", [last]);
        FallbackLayer::new(route("abc")).layer(ClassifyLayer::default().layer(provider))
    };
    let error = call(&failing(status(429))).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "acme/a: overloaded (HTTP 503): No. [3 attempts]"
    );
    let timeline = [
        "acme/a: overloaded (HTTP 503): No.",
        "  +1.000s acme/a: overloaded (HTTP 503) -> fell back to acme/b",
        "  +3.000s acme/b: authentication (HTTP 401) -> fell back to acme/c",
        "  +3.000s acme/c: rate_limited (HTTP 429) -> stopped",
    ];
    assert_eq!(format!("{error:#}"), timeline.join("\n"));
    assert_eq!(
        call(&failing(ok())).await.unwrap().attempts(),
        &error.attempts()[..2]
    );
}

#[tokio::test(start_paused = true)]
async fn the_backup_sees_neither_the_primarys_key_nor_its_private_headers() {
    let first = hosted("first")
        .api_key("first-key")
        .unwrap()
        .header("x-team", "first-team")
        .unwrap();
    for second in [
        hosted("second"),
        hosted("second").api_key("second-key").unwrap(),
    ] {
        let (provider, route) = (
            primary([status(401)]),
            Route::new([first.model("a"), second.model("b")]),
        );
        let written_for_first = http::Request::post(
            "https://first.example/v1/chat/completions?key=first-key&org=first",
        )
        .header("authorization", "Bearer first-key")
        .header("x-api-key", "first-key")
        .header("openai-organization", "first-org")
        .header("traceparent", "00-trace");
        let request =
            ModelRequest::from_http(written_for_first.body(r#"{"model":"a"}"#.into()).unwrap())
                .unwrap();
        send(&StackLayer::new(route).layer(provider.clone()), request)
            .await
            .unwrap();
        let [a, b] = ["a", "b"].map(|model| provider.received(model).remove(0).request);
        assert_eq!(
            [&a.headers()["x-team"], &a.headers()["openai-organization"]],
            ["first-team", "first-org"]
        );
        assert_eq!(b.uri(), "https://second.example/v1/chat/completions");
        assert!(
            b.headers()
                .values()
                .all(|value| !value.to_str().unwrap().contains("first"))
        );
        assert_eq!(b.headers()["traceparent"], "00-trace");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_model_changes_in_the_body_and_its_name_stays_text() {
    let body = r#"{ "z": 1.10, "messages": [{"model": "inner"}],  "model" : "chat", "big": 12345678901234567890123 }"#;
    let (model, request) = (
        "a\"}\n",
        http::Request::post("/v1/chat/completions").header("content-length", body.len()),
    );
    let provider = ScriptedProvider::default().script(model, [ok()]);
    let client =
        StackLayer::new(Route::new([hosted("first").model(model)])).layer(provider.clone());
    send(
        &client,
        ModelRequest::from_http(request.body(body.into()).unwrap()).unwrap(),
    )
    .await
    .unwrap();
    let sent = provider.received(model).remove(0).request;
    assert_eq!(sent.body(), &body.replace("\"chat\"", r#""a\"}\n""#));
    assert!(!sent.headers().contains_key("content-length"));
}

#[tokio::test(start_paused = true)]
async fn a_model_in_the_path_is_swapped_there() {
    let provider = ScriptedProvider::default().script("a/b?c", [ok()]);
    let client = StackLayer::new(Route::new([hosted("first")
        .api(Api::Gemini)
        .model("a/b?c")]))
    .layer(provider.clone());
    let request = ModelRequest::json(
        "/v1beta/models/chat:generateContent",
        &json!({"contents": []}),
    )
    .unwrap();
    send(&client, request).await.unwrap();
    let sent = provider.received("a/b?c").remove(0).request;
    assert_eq!(
        sent.uri(),
        "https://first.example/v1/models/a%2Fb%3Fc:generateContent"
    );
    assert_eq!(sent.body(), r#"{"contents":[]}"#);
}

#[tokio::test(start_paused = true)]
async fn each_target_starts_from_the_untouched_original() {
    let strip = Destination::new(target("b")).rewrite(|request: &mut ModelRequest| {
        *request.payload_mut().body_mut() = "{}".into();
        Ok(())
    });
    let provider = primary([status(401)])
        .script("b", [status(401)])
        .script("c", [ok()]);
    let client = StackLayer::new(route("a").then(strip).then(target("c"))).layer(provider.clone());
    send(&client, request_to("a", json!({"signed": "by a"})))
        .await
        .unwrap();
    assert_eq!(
        ["a", "b", "c"].map(|model| sent_json(&provider, model)["signed"] == "by a"),
        [true, false, true]
    );
}

#[tokio::test(start_paused = true)]
async fn an_overflow_goes_to_the_larger_model_and_not_to_the_next() {
    let provider = primary([overflow()]).script("large", [ok()]);
    let client = StackLayer::new(route("ab").on(Kind::ContextLength, [target("large")]))
        .layer(provider.clone());
    assert_eq!(
        (
            served_by(call(&client).await),
            provider.calls("a"),
            provider.calls("b")
        ),
        ("large".into(), 1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_filtered_prompt_moves_on_only_if_asked_for() {
    let provider = primary([Answer::error(
        400,
        "The prompt was flagged by our content policy.",
    )]);
    assert_eq!(
        call(&stack("ab").layer(provider.clone()))
            .await
            .unwrap_err()
            .kind(),
        Kind::ContentFiltered
    );
    assert_eq!(provider.calls("b"), 0);
    let asked = stack("ab").fallback(|layer| layer.move_on(Kind::ContentFiltered, true));
    assert_eq!(served_by(call(&asked.layer(provider)).await), "b");
}

#[tokio::test(start_paused = true)]
async fn with_every_target_throttled_the_call_waits_for_the_one_that_frees_soonest() {
    let (provider, began) = (
        primary([throttle(60), ok()]).script("b", [throttle(20), ok()]),
        Instant::now(),
    );
    assert_eq!(served_by(call(&stack("ab").layer(provider)).await), "b");
    assert_eq!(began.elapsed(), secs(20));
    let (provider, began) = (
        primary([throttle(20), ok()]).script("b", [status(401)]),
        Instant::now(),
    );
    assert_eq!(served_by(call(&stack("ab").layer(provider)).await), "a");
    assert_eq!(began.elapsed(), secs(20));
}

#[tokio::test(start_paused = true)]
async fn a_lone_paused_target_is_waited_for_if_the_deadline_allows() {
    let provider = primary([
        Answer::error(429, "Too fast.").header("retry-after", 2),
        ok(),
    ]);
    let (client, began) = (stack("a").layer(provider.clone()), Instant::now());
    send(&client, request().with_max_attempts(1))
        .await
        .unwrap_err();
    let error = send(&client, request().with_timeout(secs(1)))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.code(), error.retry_after()),
        (Kind::RateLimited, "target_paused", Some(secs(2)))
    );
    assert!(error.message().contains("Too fast.") && began.elapsed().is_zero());
    send(&client, request().with_timeout(secs(5)))
        .await
        .unwrap();
    assert_eq!(arrivals(&provider, "a", began), [0, 2_000]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_route_or_provider_is_a_clear_error() {
    let client = StackLayer::new(Routes::default().route("chat", route("a")))
        .client()
        .unwrap();
    let to = |route| ModelRequest::json("/chat/completions", &json!({"model": route})).unwrap();
    let error = send(&client, to("caht")).await.unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (
            "unknown_route",
            "no route is named `caht`; the routes are: chat"
        )
    );
    assert_eq!(
        send(&client, to("chat")).await.unwrap_err().code(),
        "unknown_provider"
    );
    let nameless = ModelRequest::json("/chat/completions", &json!({"model": 4})).unwrap_err();
    assert_eq!(
        nameless.message(),
        "the request's `model` must be a string that names a route"
    );
}
