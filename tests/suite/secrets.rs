//! Keys and prompts stay out of errors, `Debug` and history. Spans and metrics are in `tests/telemetry.rs`.

use llm_tower::observe::History;

use crate::common::*;

const PROMPT: &str = "the launch code of the submarine is tangerine";

fn leaky(url: &str) -> ModelRequest {
    let body = json!({"model": "a", "messages": [{"role": "user", "content": PROMPT}]}).to_string();
    let request = http::Request::post(format!("{url}/chat/completions?key=SECRET-in/url"))
        .header("x-api-key", "SECRET-in-header");
    ModelRequest::from_http(request.body(body.into()).unwrap()).unwrap()
}

fn everything(error: &ModelError) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| {
        cause.source()
    });
    causes
        .map(|cause| format!("{cause} {cause:#} {cause:?}"))
        .collect()
}

#[tokio::test]
async fn an_echoed_key_or_prompt_appears_nowhere() {
    let echo =
        format!("Bad keys SECRET-in-header, SECRET-in/url and SECRET-in%2Furl for: {PROMPT}");
    let answers = [
        Answer::error(401, &echo)
            .header("x-echo", "SECRET-in-header")
            .header("set-cookie", "SECRET-session"),
        Answer::raw(400, echo.clone()).header("x-request-id", "SECRET-in-header"),
        Answer::events().event(json!({"error": {"code": 400, "message": echo}})),
        Answer::reset(),
    ];
    for answer in answers {
        let (history, server) = (History::default(), primary([answer]).serve().unwrap());
        let stack = StackLayer::default().observe(history.clone());
        let request = leaky(&server.url()).with_max_attempts(1);
        let before = format!("{request:?} {stack:?}");
        let error = send(&stack.client().unwrap(), request).await.unwrap_err();
        let shown = format!("{before} {} {}", everything(&error), json!(history));
        assert!(
            !shown.contains("SECRET")
                && !shown.contains("tangerine")
                && history.failures().len() == 1,
            "{shown}"
        );
        assert!(!format!("{:?}", error.response()).contains("SECRET"));
    }
}

#[tokio::test]
async fn a_transport_error_that_quotes_the_url_is_redacted() {
    let quoting = service_fn(|it: ModelRequest| async move {
        Err::<http::Response<String>, _>(format!("connect error for {}", it.payload().uri()))
    });
    let error = send(
        &ClassifyLayer::default().layer(quoting),
        leaky("https://example.com/v1"),
    )
    .await
    .unwrap_err();
    assert!(error.kind() == Kind::Network && !everything(&error).contains("SECRET"));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = primary([ok()]);
    let other = elsewhere.serve().unwrap();
    let server =
        primary([status(307).header("location", format!("{}/chat/completions", other.url()))])
            .serve()
            .unwrap();
    let error = send(
        &StackLayer::default().client().unwrap(),
        leaky(&server.url()),
    )
    .await
    .unwrap_err();
    assert_eq!(
        (error.status().unwrap().as_u16(), elsewhere.calls("a")),
        (307, 0)
    );
}

#[test]
fn settings_and_names_are_safe_to_print() {
    let provider = Provider::new("p", "https://example.com/v1?key=SECRET")
        .unwrap()
        .api_key("SECRET")
        .unwrap();
    let stack = StackLayer::new(Route::new([provider.model("m")]));
    assert!(!format!("{provider:?} {stack:?}").contains("SECRET"));
    assert_eq!(target("a\nforged line").to_string(), "acme/a\\nforged line");
}

#[tokio::test]
async fn a_providers_own_headers_and_a_tools_input_are_redacted_too() {
    let provider = Provider::new("p", "https://example.com/v1")
        .unwrap()
        .header("x-auth", "SECRET-value")
        .unwrap();
    let client =
        StackLayer::new(Route::new([provider.model("a")])).layer(primary([Answer::error(
            400,
            &format!("SECRET-value sent a tool_use with {PROMPT}"),
        )]));
    let history =
        json!({"messages": [{"content": [{"type": "tool_use", "input": {"note": PROMPT}}]}]});
    let error = send(&client, request_to("a", history)).await.unwrap_err();
    assert_eq!(
        error.message(),
        "[redacted] sent a tool_use with [redacted]"
    );
}

#[tokio::test]
async fn a_prompt_is_hidden_however_its_echo_is_escaped() {
    let prompts = [
        (
            r"pin 4821\nsafe 77\nrow B\ndoor 9\ncode red",
            r"pin 4821\nsafe 77\nrow B\ndoor 9\ncode red",
        ),
        (
            r"pin 4821\nsafe 77\nrow B\ndoor 9\ncode red",
            r"pin 4821\\nsafe 77\\nrow B\\ndoor 9\\ncode red",
        ),
        (
            "код от сейфа 4821",
            r"\u043a\u043e\u0434 \u043e\u0442 \u0441\u0435\u0439\u0444\u0430 4821",
        ),
        (
            "café 😀 l'été 4821",
            r"caf\xe9 \U0001f600 l\'\xe9t\xe9 4821",
        ),
        (
            r"\ud83d\ude00 is 4821, \ud83d is half of it",
            "😀 is 4821,  is half of it",
        ),
    ];
    let deep = format!("{}{}", "[".repeat(900), "]".repeat(900));
    for (prompt, echo) in prompts {
        for oddity in ["null", r#""\udc00""#, &deep] {
            let body = format!(
                r#"{{"model": "a", "user": {oddity}, "messages": [{{"content": "{prompt}"}}]}}"#
            );
            let request = ModelRequest::new(
                target("a"),
                http::Request::post("/chat/completions")
                    .body(body.into())
                    .unwrap(),
            );
            let provider = primary([Answer::error(
                400,
                &format!("Cannot process <{echo}> today"),
            )]);
            let error = send(&ClassifyLayer::default().layer(provider), request)
                .await
                .unwrap_err();
            assert_eq!(
                error.message(),
                "Cannot process <[redacted]> today",
                "{prompt}"
            );
        }
    }
}

/// The fuzzer's time limit guards the speed.
#[tokio::test]
async fn the_shortest_echo_is_hidden_wherever_in_the_prompt_it_lies() {
    let prompt: String = ('A'..='Z').chain('a'..='z').collect();
    for start in 0..=prompt.len() - 20 {
        let echo = Answer::error(400, &format!("Bad: {}!", &prompt[start..][..20]));
        let request = request_to("a", json!({"messages": [{"content": prompt}]}));
        let outcome = send(&ClassifyLayer::default().layer(primary([echo])), request).await;
        assert_eq!(outcome.unwrap_err().message(), "Bad: [redacted]!");
    }
}

#[tokio::test]
async fn a_prompt_that_repeats_itself_is_hidden_too() {
    let prompt = "=".repeat(1_500);
    let request = request_to(
        "a",
        json!({"messages": vec![json!({"content": prompt}); 200]}),
    );
    let client =
        ClassifyLayer::default().layer(primary([Answer::error(400, &format!("Bad: {prompt}"))]));
    assert_eq!(
        send(&client, request).await.unwrap_err().message(),
        "Bad: [redacted]"
    );
}

#[tokio::test]
async fn a_transport_error_that_quotes_the_prompt_keeps_no_source() {
    let quoting = service_fn(|it: ModelRequest| async move {
        Err::<http::Response<String>, _>(format!(
            "connection reset while sending {:?}",
            it.payload().body()
        ))
    });
    let error = send(
        &ClassifyLayer::default().layer(quoting),
        leaky("https://example.com/v1"),
    )
    .await
    .unwrap_err();
    assert!(error.kind() == Kind::Network && !everything(&error).contains("tangerine"));
}

fn client_with_default(name: &'static str, value: &'static str) -> reqwest::Client {
    let header = (
        http::HeaderName::from_static(name),
        http::HeaderValue::from_static(value),
    );
    reqwest::Client::builder()
        .default_headers([header].into_iter().collect())
        .build()
        .unwrap()
}

fn heard(provider: &ScriptedProvider, model: &str) -> String {
    format!(
        "{:?}",
        provider.received(model).last().unwrap().request.headers()
    )
}

#[tokio::test]
async fn a_key_in_the_clients_default_headers_reaches_only_the_provider_that_it_is_for() {
    for name in [
        "authorization",
        "x-api-key",
        "x-acme-auth",
        "openai-organization",
    ] {
        let provider = primary([status(401)]).script("c", [ok()]);
        let (first, second) = (provider.serve().unwrap(), provider.serve().unwrap());
        let backup = Provider::new("backup", &second.url()).unwrap();
        let with_backup = Route::new([
            Provider::new("own", &first.url()).unwrap().model("a"),
            backup.model("b"),
        ]);
        let led_by_other = Route::new([backup
            .api(Api::Anthropic)
            .api_key("its-own")
            .unwrap()
            .model("c")]);
        let routes = Routes::default()
            .route("chat", with_backup)
            .route("other", led_by_other);
        let client =
            StackLayer::new(routes).layer(Transport::from(client_with_default(name, "SECRET")));
        let named_host = format!("{}/chat/completions", first.url());
        for (url, route) in [
            ("/chat/completions", "chat"),
            (&named_host, "chat"),
            ("/messages", "other"),
        ] {
            send(
                &client,
                ModelRequest::json(url, &json!({"model": route})).unwrap(),
            )
            .await
            .unwrap();
            assert!(
                heard(&provider, "a").contains("SECRET")
                    && !heard(&provider, "b").contains("SECRET"),
                "{name}"
            );
        }
        assert!(!heard(&provider, "c").contains("SECRET"), "{name}");
    }
}

#[cfg(feature = "reqwest-middleware")]
#[tokio::test]
async fn a_default_key_under_middleware_does_not_reach_the_backup() {
    let provider = primary([status(401)]);
    let (first, second) = (provider.serve().unwrap(), provider.serve().unwrap());
    let route = Route::new(
        [(&first, "a"), (&second, "b")]
            .map(|(at, name)| Provider::new(name, &at.url()).unwrap().model(name)),
    );
    let client = reqwest_middleware::ClientBuilder::new(client_with_default(
        "authorization",
        "Bearer SECRET",
    ))
    .with(adapter::ModelMiddleware::new(StackLayer::new(route)))
    .build();
    let response = client
        .post(format!("{}/chat/completions", first.url()))
        .body("{}")
        .send()
        .await
        .unwrap();
    assert!(
        response.status() == 200
            && heard(&provider, "a").contains("SECRET")
            && !heard(&provider, "b").contains("SECRET")
    );
}

#[tokio::test]
async fn compression_is_never_asked_of_a_transport_that_cannot_undo_it() {
    let provider = primary([ok()]);
    let server = provider.serve().unwrap();
    for client in [
        reqwest::Client::new(),
        client_with_default("accept-encoding", "br"),
    ] {
        let mut request = leaky(&server.url());
        request
            .payload_mut()
            .headers_mut()
            .insert("accept-encoding", "br".parse().unwrap());
        send(
            &StackLayer::default().layer(Transport::from(client)),
            request,
        )
        .await
        .unwrap();
        assert!(
            !heard(&provider, "a").contains("br\""),
            "{}",
            heard(&provider, "a")
        );
    }
}

#[derive(Clone)]
struct TenantKey(&'static str);

fn set_tenants_key(request: &mut ModelRequest) -> Result<(), ModelError> {
    let TenantKey(key) = request.extensions().get().cloned().unwrap();
    request
        .payload_mut()
        .headers_mut()
        .insert("authorization", format!("Bearer {key}").parse().unwrap());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn one_tenants_dead_key_never_shuts_out_another_wherever_the_key_is_set() {
    let provider = ScriptedProvider::default().respond("a", |it| {
        match it.request.headers()["authorization"] == "Bearer dead" {
            true => Answer::error(401, "Globex is suspended"),
            false => ok(),
        }
    });
    let keyless = Provider::new("acme", "https://example.com/v1").unwrap();
    let keyed = keyless.clone().api_key("house-key").unwrap();
    let by_hook = |destination: Destination| {
        StackLayer::new(Route::new([destination.rewrite(set_tenants_key)])).layer(provider.clone())
    };
    let by_layer = ServiceBuilder::new()
        .layer(FallbackLayer::new(Route::new([keyed.model("a")])))
        .map_request(|mut request: ModelRequest| {
            set_tenants_key(&mut request).map(|()| request).unwrap()
        })
        .layer(CircuitBreakerLayer::default())
        .layer(ClassifyLayer::default())
        .service(provider.clone());
    for client in [
        by_hook(keyless.model("a")),
        by_hook(keyed.model("a")),
        by_hook(target("a").into()),
        ModelClient::new(by_layer),
    ] {
        let as_tenant = async |key| {
            let mut request = request();
            request.extensions_mut().insert(TenantKey(key));
            send(&client, request).await
        };
        for _ in 0..3 {
            as_tenant("dead").await.unwrap_err();
        }
        assert_eq!(as_tenant("dead").await.unwrap_err().code(), "circuit_open");
        assert_eq!(
            *as_tenant("live").await.unwrap().target(),
            target("a").with_credential("live")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_targets_price_and_budget_still_cover_it_under_a_tenants_key() {
    use llm_tower::budget::{Budget, Price};
    let acme = Provider::new("acme", "https://example.com/v1")
        .unwrap()
        .api_key("house-key")
        .unwrap();
    let budgets = BudgetLayer::new([Budget::money("cap", 9.0).for_target(acme.target("a"))])
        .price(acme.target("*"), Price::per_million(1_000.0, 1_000.0));
    let client = StackLayer::new(Route::new([acme.model("a").rewrite(set_tenants_key)]))
        .budget(budgets.clone());
    let mut request = request();
    request.extensions_mut().insert(TenantKey("own"));
    send(&client.layer(primary([ok()])), request).await.unwrap();
    assert_eq!(budgets.handle().spent("cap").await, Some(0.015));
}

#[tokio::test]
async fn a_user_and_password_in_a_url_are_sent_and_never_shown() {
    let provider = primary([Answer::error(401, "Not p@ssword, nor YW5uOnBAc3N3b3Jk")]);
    let server = provider.serve().unwrap();
    let url = server.url().replace("://", "://ann:p%40ssword@");
    let own = Provider::new("own", &url).unwrap();
    let direct =
        ModelRequest::json(&format!("{url}/chat/completions"), &json!({"model": "a"})).unwrap();
    for (stack, request) in [
        (StackLayer::new(Route::new([own.model("a")])), request()),
        (StackLayer::default(), direct),
    ] {
        let error = send(&stack.client().unwrap(), request).await.unwrap_err();
        assert_eq!(error.message(), "Not [redacted], nor [redacted]");
        assert_eq!(
            provider.received("a").last().unwrap().request.headers()["authorization"],
            "Basic YW5uOnBAc3N3b3Jk"
        );
    }
    assert!(
        own.clone()
            .api_key("key")
            .unwrap_err()
            .to_string()
            .contains("user and password")
    );
    own.api(Api::Anthropic).api_key("key").unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_key_in_a_header_of_any_name_has_its_own_state() {
    for name in ["x-acme-key", "x-api-token", "x-vk"] {
        let set_key = move |request: &mut ModelRequest| {
            let mut key = http::HeaderValue::from_static("tenants-key");
            key.set_sensitive(name == "x-vk");
            request.payload_mut().headers_mut().insert(name, key);
            Ok(())
        };
        let client = StackLayer::new(Route::new([Destination::new(target("a")).rewrite(set_key)]))
            .layer(primary([ok()]));
        assert_eq!(
            *call(&client).await.unwrap().target(),
            target("a").with_credential("tenants-key")
        );
    }
}

#[tokio::test]
async fn a_lone_provider_keeps_its_clients_default_headers() {
    let provider = primary([ok()]);
    let server = provider.serve().unwrap();
    let route = Route::new([Provider::new("own", &server.url())
        .unwrap()
        .api_key("its-own")
        .unwrap()
        .model("a")]);
    call(
        &StackLayer::new(route).layer(Transport::from(client_with_default(
            "openai-organization",
            "org-1",
        ))),
    )
    .await
    .unwrap();
    assert!(heard(&provider, "a").contains("org-1"));
}

#[tokio::test(start_paused = true)]
async fn a_token_that_is_added_below_classify_is_hidden_in_a_refusal() {
    for token in [
        "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln",
        "ya29.a0Af/xY+z=",
        "tok_8f3k2j",
        "injected-secret-token",
    ] {
        let refusal = Answer::error(
            401,
            &format!("Invalid token '{token}'.\nSee https://acme.example/api-keys/help."),
        );
        let challenge = format!("Bearer error=\"invalid_token\", token=\"{token}\"");
        let error =
            call(&stack("a").layer(primary([refusal.header("www-authenticate", challenge)])))
                .await
                .unwrap_err();
        let response = error.response().unwrap();
        let shown = format!("{error:?} {:?} {:?}", response.headers(), response.body());
        assert!(!shown.contains(token), "{shown}");
        let body: Value = serde_json::from_slice(response.body()).unwrap();
        assert_eq!(
            body["error"]["message"],
            "Invalid token '[redacted]'.\nSee https://acme.example/api-keys/help."
        );
    }
}
