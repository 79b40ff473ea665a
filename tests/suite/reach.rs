//! A healthy target answers, the best one first, and a request that acts is sent once.

use futures_util::FutureExt;
use llm_tower::budget::{Budget, Price};
use llm_tower::decision::Decider;
use tokio::sync::Semaphore;

use crate::common::*;

fn healthy() -> Answer {
    ok().after(usual_latency())
}

/// `a` hangs for this long from now, and `b` is healthy.
fn hung_for(time: Duration) -> ScriptedProvider {
    let until = Instant::now() + time;
    let answer = move |it: &testing::Received| {
        if it.at < until {
            Answer::silence()
        } else {
            healthy()
        }
    };
    primary([]).respond("a", answer).respond("b", |_| healthy())
}

fn with_keys(keys: &[Target], answer: &Answer) -> ScriptedProvider {
    let script =
        |provider: ScriptedProvider, key: &Target| provider.script(key.model(), [answer.clone()]);
    keys.iter().fold(primary([]), script)
}

fn with_mcp() -> ModelRequest {
    request_to(
        "a",
        json!({"tools": [{"type": "mcp", "server_label": "mail"}]}),
    )
}

#[tokio::test(start_paused = true)]
async fn a_backup_answers_within_seconds_behind_a_failing_pool_of_any_size() {
    for (count, error_time) in [(3, 0), (20, 0), (20, 2)] {
        for cap in [None, Some(4)] {
            let provider = with_keys(&keys(count), &status(503).after(secs(error_time)));
            let route = Route::default().pool(keys(count)).then(target("b"));
            let client = StackLayer::new(route).layer(provider);
            let request = cap
                .into_iter()
                .fold(request(), ModelRequest::with_max_attempts);
            let began = Instant::now();
            assert_eq!(served_by(send(&client, request).await), "b");
            assert!(began.elapsed() <= secs(8), "{:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_one_healthy_member_of_a_large_pool_is_reached() {
    let provider = with_keys(&keys(20), &status(500).after(secs(1))).script("c", [status(401)]);
    let last = Destination::new(target("b")).weight(0);
    let members = keys(20).into_iter().map(Destination::new).chain([last]);
    let client = StackLayer::new(Route::default().pool(members).then(target("c"))).layer(provider);
    assert_eq!(served_by(call(&client).await), "b");
}

#[tokio::test(start_paused = true)]
async fn a_brief_outage_fails_no_call_whose_backup_is_down_for_good() {
    for backup in [status(401), status(503), status(500)] {
        let until = Instant::now() + secs(4);
        let answer = move |it: &testing::Received| if it.at < until { status(503) } else { ok() };
        let provider = primary([]).respond("a", answer).script("b", [backup]);
        let outcome = send(
            &stack("ab").layer(provider),
            request().with_timeout(secs(15)),
        )
        .await;
        assert_eq!(served_by(outcome), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_every_target_is_waited_out_for_about_a_minute_in_all() {
    let provider = primary([status(503)]).script("b", [status(503)]);
    let began = Instant::now();
    let error = call(&stack("ab").layer(provider)).await.unwrap_err();
    assert_eq!(error.target(), Some(&target("a")));
    assert!((60..75).contains(&began.elapsed().as_secs()), "{error:#}");
}

fn typed_client(
    route: Route<u32>,
    provider: ScriptedProvider,
) -> tower::util::BoxCloneService<ModelRequest<u32>, ModelResponse<()>, ModelError> {
    let sdk = service_fn(move |typed: ModelRequest<u32>| {
        let request = typed.map_payload(|number| numbered(number).into_payload());
        provider
            .clone()
            .oneshot(request)
            .map(|answer| answer.map(drop))
    });
    ServiceBuilder::new()
        .boxed_clone()
        .layer(FallbackLayer::new(route))
        .layer(RetryLayer::default())
        .layer(CircuitBreakerLayer::default())
        .layer(RateLimitLayer::default())
        .layer(ClassifyLayer::typed(|(): &()| None))
        .service(sdk)
}

fn typed_route() -> Route<u32> {
    Route::new(["a", "b"].map(target))
}

#[tokio::test(start_paused = true)]
async fn typed_calls_with_a_deadline_get_past_a_hang() {
    for (races, least) in [(true, 0.99), (false, 0.94)] {
        let client = typed_client(typed_route().race(races), hung_for(secs(300)));
        let send = |number| {
            let request = ModelRequest::new(Target::route("chat"), number).with_timeout(secs(8));
            client
                .clone()
                .oneshot(request)
                .map(|outcome| outcome.is_ok())
        };
        let served = success_rate(&at_intervals(ms(200), 1_500, send).await);
        assert!(served >= least, "{served}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_typed_payload_is_probed_only_if_its_route_says_how() {
    for (route, seconds) in [
        (typed_route().probe_with(|_| 0), 35..40),
        (typed_route(), 600..605),
    ] {
        let client = typed_client(route, hung_for(secs(9_000)));
        let began = Instant::now();
        let request = ModelRequest::new(Target::route("chat"), 1);
        assert_eq!(client.oneshot(request).await.unwrap().target().model(), "b");
        assert!(seconds.contains(&began.elapsed().as_secs()));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_must_not_overlap_get_past_a_hang_too() {
    let cases = [
        (route("ab").race(false), json!({})),
        (route("ab"), json!({"web_search_options": {}})),
        (route("ab").race(false).probe(false), json!({})),
    ];
    for (route, mut fields) in cases {
        let client = StackLayer::new(route).layer(hung_for(secs(300)));
        let fields = Mutex::new(fields.take());
        let send = |number: u32| {
            let mut fields = fields.lock().unwrap();
            fields["seed"] = number.into();
            is_served(
                &client,
                request_to("a", fields.clone()).with_timeout(secs(8)),
            )
        };
        let served = success_rate(&at_intervals(ms(200), 1_500, send).await);
        assert!(served >= 0.94, "{served}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fresh_process_pays_for_a_hang_once_and_returns_when_it_is_over() {
    for races in [true, false] {
        let stack = StackLayer::new(route("ab").race(races));
        let client = stack.layer(hung_for(secs(900)));
        for allowed in [40, 3, 3, 3] {
            let began = Instant::now();
            assert_eq!(served_by(call(&client).await), "b");
            assert!(began.elapsed() <= secs(allowed));
            sleep(secs(200)).await;
        }
        assert!(stack.health().await.targets[0].is_silent);
        sleep(secs(100)).await;
        assert_eq!(served_by(call(&client).await), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn rare_hangs_cost_seconds_and_no_call_goes_to_the_backup() {
    fastrand::seed(1);
    let provider = primary([]).respond("a", |_| match fastrand::u8(..20) {
        0 => Answer::silence(),
        _ => healthy(),
    });
    let calls = steady_load(&stack("ab").layer(provider.clone()), 5, 3_000).await;
    assert!(quantile(calls.iter().map(|took| took.unwrap()), 0.99) < 10.0);
    assert_eq!(provider.calls("b"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_slow_and_healthy_target_keeps_its_calls_and_answers_each_once() {
    for (takes, deadline) in [
        (300, None),
        (13 * 60, None),
        (13 * 60, Some(3_600)),
        (50 * 60, None),
    ] {
        for route in [route("ab"), route("a"), route("ab").race(false)] {
            let provider = primary([ok().after(secs(takes))]);
            let client = StackLayer::new(route).layer(provider.clone());
            let request = deadline
                .map(secs)
                .into_iter()
                .fold(request(), ModelRequest::with_timeout);
            assert_eq!(served_by(send(&client, request).await), "a");
            assert_eq!((provider.calls("a"), provider.calls("b")), (1, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_covers_answer_is_held_while_the_first_target_may_make_it() {
    let provider = primary([ok().after(secs(40))]);
    let outcome = send(
        &stack("ab").layer(provider.clone()),
        request().with_timeout(secs(60)),
    )
    .await;
    assert_eq!((served_by(outcome), provider.calls("b")), ("a".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_goes_from_easy_requests_to_hard_ones_stays_on_its_target() {
    let provider = primary([]).respond("a", |it| {
        ok().after(usual_latency() * if it.number < 300 { 5 } else { 100 })
    });
    let client = stack("ab").layer(provider.clone());
    let calls = futures_util::stream::iter(0..900).map(|number| send(&client, numbered(number)));
    let served: Vec<_> = calls.buffer_unordered(30).map(served_by).collect().await;
    assert!(served.iter().all(|model| model == "a"));
    assert!(provider.calls("a") <= 960, "{}", provider.calls("a"));
}

#[tokio::test(start_paused = true)]
async fn a_target_that_answers_only_probes_is_left_after_an_hour() {
    let provider = primary([ok().after(secs(9_000))]);
    let began = Instant::now();
    assert_eq!(served_by(call(&stack("ab").layer(provider)).await), "b");
    assert_eq!(began.elapsed(), secs(3_600));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_the_user_sets_holds_whoever_else_is_answered() {
    let timeouts = classify::Timeouts::default().first_token(secs(100));
    let stack = stack("ab").classify(|layer| layer.timeouts(timeouts));
    let client = stack.layer(primary([ok().after(secs(101))]));
    assert_eq!(
        served_by(send(&client, request().with_timeout(secs(900))).await),
        "b"
    );
}

/// A server that works on this many requests at a time, probes included, and queues the rest.
fn queueing(stack: &StackLayer, slots: usize, takes: Duration) -> ModelClient {
    let slots = Arc::new(Semaphore::new(slots));
    let provider = primary([ok()]);
    stack.layer(service_fn(move |request: ModelRequest| {
        let slots = slots.clone();
        let provider = provider.clone();
        async move {
            if request.target().model() == "a" {
                let _slot = slots.acquire().await?;
                sleep(if request.is_probe() { ms(300) } else { takes }).await;
            }
            provider.oneshot(request).await
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_server_that_queues_a_burst_for_22_minutes_serves_all_of_it() {
    for stack in [stack("ab"), stack("a"), StackLayer::default()] {
        let client = queueing(&stack, 16, secs(7));
        let calls = (0..3_000).map(|number| tokio::spawn(client.clone().oneshot(numbered(number))));
        for outcome in join_all(calls).await {
            assert_eq!(served_by(outcome.unwrap()), "a");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_with_one_slot_is_taken_for_silent_only_once() {
    let client = queueing(&stack("ab"), 1, secs(60));
    let mut served = String::new();
    for number in 0..10 {
        served += &served_by(send(&client, numbered(number)).await);
        sleep(secs(1)).await;
    }
    assert_eq!(served, "baaaaaaaaa");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_acts_is_sent_once_and_its_error_says_that_it_may_have_run() {
    let post = |path: &str, body: Value| {
        let mut request =
            ModelRequest::json(&format!("https://acme.example/v1{path}"), &body).unwrap();
        request.set_target(target("a"));
        request
    };
    let in_container = json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]});
    let in_earlier_container = json!({
        "previous_response_id": "resp_1",
        "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}],
    });
    let acting = [
        with_mcp(),
        request().acting(true),
        post("/batches", json!({"endpoint": "/v1/chat/completions"})),
        post("/messages/batches", json!({"requests": []})),
        post("/fine_tuning/jobs", json!({})),
        post("/videos", json!({"prompt": "A cat"})),
        post("/responses", json!({"background": true})),
        post("/responses", json!({"conversation": {"id": "conv_1"}})),
        post("/responses", in_container),
        post("/responses", in_earlier_container),
        post(
            "/responses",
            json!({"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}),
        ),
        post("/messages", json!({"mcp_servers": [{"name": "mail"}]})),
        post(
            "/models/a:generateContent",
            json!({"tools": [{"mcpServers": [{"name": "mail"}]}]}),
        ),
    ];
    let overloaded_midway = Answer::events().event(json!({"error": {"message": "Overloaded"}}));
    for request in acting {
        for failure in [
            status(504),
            status(500),
            Answer::reset(),
            Answer::silence(),
            overloaded_midway.clone(),
        ] {
            let provider = primary([failure]);
            let error = send(&stack("ab").layer(provider.clone()), request.clone())
                .await
                .unwrap_err();
            assert_eq!(
                (provider.calls("a"), provider.calls("b")),
                (1, 0),
                "{error}"
            );
            assert!(error.to_string().contains("may have run"), "{error}");
            assert_eq!(error.to_http().headers()["x-should-retry"], "false");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_acts_says_that_it_may_have_run_at_its_deadline_too() {
    let client = stack("ab").layer(primary([Answer::silence()]));
    let error = send(&client, with_mcp().with_timeout(secs(60)))
        .await
        .unwrap_err();
    assert_eq!(
        (error.code(), error.may_have_run()),
        ("deadline_exceeded", true)
    );
}

#[tokio::test(start_paused = true)]
async fn what_does_not_act_or_was_turned_away_is_sent_again() {
    let search = request_to("a", json!({"tools": [{"type": "web_search"}]}));
    let image = request_to("a", json!({"background": "transparent"}));
    let cases = [
        (with_mcp(), status(429)),
        (with_mcp(), status(503)),
        (with_mcp(), status(529)),
        (with_mcp().acting(false), status(500)),
        (search, status(500)),
        (image, status(500)),
    ];
    for (request, failure) in cases {
        let client = stack("ab").layer(primary([failure, ok()]));
        assert_eq!(served_by(send(&client, request).await), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn each_layer_alone_sends_a_request_that_acts_once() {
    let provider = primary([status(504)]);
    let classified = ClassifyLayer::default().layer(provider.clone());
    let retrying = RetryLayer::default().layer(classified.clone());
    assert!(
        send(&retrying, with_mcp())
            .await
            .unwrap_err()
            .may_have_run()
    );
    let routed = FallbackLayer::new(route("ab")).layer(classified.clone());
    assert!(send(&routed, with_mcp()).await.unwrap_err().may_have_run());
    assert_eq!((provider.calls("a"), provider.calls("b")), (2, 0));

    let decider = Decider::new(
        RetryPolicy::default(),
        FallbackLayer::new(route("ab")),
        "chat",
    );
    let by_stack = call_once(&StackLayer::default().layer(provider), &decider).await;
    let stored: ModelError = serde_json::from_value(json!(by_stack)).unwrap();
    let decision = decider.decide(&stored, &target("a"), &[], 0.5);
    assert_eq!((decision.retry, decision.fallback), (false, None));

    let by_other_client = call_once(&classified, &decider).await;
    let decision = decider.decide(&by_other_client, &target("a"), &[], 0.5);
    assert!(decider.apply(&decision, &with_mcp()).is_none());
    assert!(decider.apply(&decision, &request()).is_some());
}

async fn call_once<S>(client: &S, decider: &Decider) -> ModelError
where
    S: Service<ModelRequest, Response = ModelResponse, Error = ModelError> + Clone,
{
    let request = decider.first(&with_mcp(), 0.5).unwrap();
    send(client, request).await.unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn the_caller_gets_the_overflow_that_it_can_act_on() {
    let provider = primary([status(503)]).script("b", [overflow()]);
    let began = Instant::now();
    let error = call(&stack("ab").layer(provider)).await.unwrap_err();
    assert_eq!(error.kind(), Kind::ContextLength);
    assert!(began.elapsed() < secs(5));
}

#[tokio::test(start_paused = true)]
async fn patience_says_how_long_a_call_waits_for_a_better_target() {
    let cases = [
        (route("ab"), 8, "b"),
        (route("ab").patience(secs(20)), 8, "a"),
        (route("ab").patience(Duration::ZERO), 1, "b"),
    ];
    for (route, wait, winner) in cases {
        let client = StackLayer::new(route).layer(primary([throttle(wait), ok()]));
        assert_eq!(served_by(call(&client).await), winner);
    }
}

#[tokio::test(start_paused = true)]
async fn the_file_sets_patience_and_turns_probes_off() {
    let file = r#"
        [providers.acme]
        base_url = "http://acme.example/v1"

        [routes.chat]
        targets = ["acme/a", "acme/b"]
        patience = "20s"
        probe = false
    "#;
    let provider = primary([throttle(8), ok(), Answer::silence()]);
    let client = file
        .parse::<Config>()
        .unwrap()
        .stack()
        .layer(provider.clone());
    let request = || ModelRequest::json("/chat/completions", &json!({"model": "chat"})).unwrap();
    assert_eq!(served_by(send(&client, request()).await), "a");
    assert_eq!(served_by(send(&client, request()).await), "b");
    assert_eq!(provider.probes("a"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_conversation_waits_briefly_for_the_key_that_has_its_cache() {
    let sometimes_busy = |it: &testing::Received| match it.number % 10 {
        9 => throttle(1),
        _ => healthy(),
    };
    let provider = primary([])
        .respond("a", sometimes_busy)
        .respond("b", sometimes_busy);
    let client = StackLayer::new(Route::default().pool(["a", "b"].map(target))).layer(provider);
    let mut served = Vec::new();
    for number in 0..100 {
        served.push(served_by(
            send(&client, numbered(number).with_affinity("one")).await,
        ));
    }
    served.dedup();
    assert_eq!(served.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_backups_old_times_are_forgotten() {
    let today = Instant::now() + secs(86_400);
    let provider = primary([])
        .respond("a", move |it| {
            if it.at < today {
                status(400)
            } else {
                Answer::silence()
            }
        })
        .respond("b", move |it| {
            ok().after(ms(if it.at < today { 300 } else { 2_000 }))
        });
    let client = stack("ab").layer(provider);
    steady_load(&client, 5, 500).await;
    sleep(secs(86_400)).await;
    assert_eq!(
        served_by(send(&client, request().with_timeout(secs(8))).await),
        "b"
    );
}

fn adding_search(destination: Destination) -> Destination {
    destination.rewrite(|request: &mut ModelRequest| {
        let mut body: Value = serde_json::from_slice(request.payload().body()).unwrap();
        body["tools"] = json!([{"type": "web_search"}]);
        *request.payload_mut().body_mut() = body.to_string().into();
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn whether_to_overlap_is_decided_for_each_target() {
    let route = Route::new([adding_search(target("a").into())])
        .then(target("b"))
        .then(target("c"));
    let provider = primary([status(401).after(secs(5))])
        .script("b", [Answer::silence()])
        .script("c", [ok()]);
    let client = StackLayer::new(route).layer(provider);
    assert_eq!(
        served_by(send(&client, request().with_timeout(secs(8))).await),
        "c"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lone_server_behind_a_proxy_is_waited_for_while_it_loads() {
    for gateway in [502, 503] {
        let loaded = Instant::now() + secs(30);
        let answer = move |it: &testing::Received| {
            if it.at < loaded {
                status(gateway)
            } else {
                ok()
            }
        };
        let client = stack("a").layer(primary([]).respond("a", answer));
        assert_eq!(success_rate(&steady_load(&client, 1, 20).await), 1.0);
    }
}

/// The probes that a hung provider gets for this request.
async fn probes_for(destination: Destination, request: ModelRequest) -> Vec<HttpRequest> {
    let probes = Arc::new(Mutex::new(Vec::new()));
    let seen = probes.clone();
    let route = Route::new([destination]).then(target("b"));
    let provider = primary([Answer::silence()]);
    let client = StackLayer::new(route).layer(service_fn(move |request: ModelRequest| {
        if request.is_probe() {
            seen.lock().unwrap().push(request.payload().clone());
        }
        provider.clone().oneshot(request)
    }));
    _ = timeout(secs(60), client.oneshot(request)).await;
    probes.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn a_probe_has_the_path_model_and_key_of_its_target_and_nothing_of_the_callers() {
    let private = json!({
        "model": "chat",
        "messages": [{"role": "user", "content": "private"}],
        "service_tier": "priority",
        "reasoning_effort": "high",
        "max_tokens": 9_000,
    });
    let apis = [
        (Api::OpenAi, "/v1/chat/completions"),
        (Api::OpenAiResponses, "/v1/responses"),
        (Api::Anthropic, "/v1/messages"),
        (Api::Gemini, "/v1/models/a:generateContent"),
        (Api::Bedrock, "/v1/model/a/converse"),
    ];
    for (api, path) in apis {
        let provider = Provider::new("acme", "https://acme.example/v1")
            .unwrap()
            .api(api);
        let mut destination = provider.api_key("sk-ours").unwrap().model("a");
        if api == Api::OpenAi {
            destination = adding_search(destination);
        }
        let request = ModelRequest::json("/chat/completions", &private).unwrap();
        let probe = probes_for(destination, request).await.remove(0);
        assert_eq!(probe.uri().path(), path);
        let has_key = |value: &http::HeaderValue| value.to_str().unwrap().ends_with("sk-ours");
        assert!(probe.headers().values().any(has_key));
        let body = String::from_utf8_lossy(probe.body());
        assert!(body.contains(":16"), "{body}");
        for word in ["private", "priority", "high", "web_search", "chat"] {
            assert!(!body.contains(word), "{body}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_server_is_asked_for_its_models_and_an_unknown_endpoint_is_not_probed() {
    let local = Provider::preset("llamacpp", None).unwrap();
    let probe = probes_for(local.model("a"), request()).await.remove(0);
    assert_eq!(
        (probe.method().as_str(), probe.uri().path()),
        ("GET", "/v1/models")
    );

    let rerank = ModelRequest::json("/rerank", &json!({"model": "chat"})).unwrap();
    assert!(probes_for(local.model("a"), rerank).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn probes_are_paid_for_and_observers_hear_only_of_their_cost() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let heard = events.clone();
    let budget = BudgetLayer::new([Budget::money("cap", 5.0).per_tenant()])
        .price(target("*"), Price::per_million(1e3, 1e3));
    let stack = stack("ab")
        .budget(budget)
        .observe(move |event: &Event<'_>| {
            heard.lock().unwrap().push(match event {
                Event::AttemptEnded {
                    is_probe: true,
                    tenant,
                    cost,
                    ..
                } => format!("probe {tenant:?} {cost:?}"),
                Event::Succeeded { .. } => "succeeded".to_owned(),
                Event::CallEnded { .. } => "ended".to_owned(),
                _ => return,
            });
        });
    let client = stack.layer(primary([ok().after(secs(40))]));
    send(&client, costing(10).with_tenant("acme"))
        .await
        .unwrap();
    assert_eq!(
        *events.lock().unwrap(),
        ["probe Some(\"acme\") Some(0.015)", "succeeded", "ended"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_refused_proves_nothing() {
    let provider = primary([ok().after(secs(200))]);
    let rejecting = provider.clone();
    let client = stack("ab").layer(service_fn(move |request: ModelRequest| {
        let scripted = if request.is_probe() {
            primary([status(400)])
        } else {
            rejecting.clone()
        };
        scripted.oneshot(numbered(0).map_payload(|_| HttpRequest::default()))
    }));
    assert_eq!(served_by(call(&client).await), "a");

    let one_at_a_time = Limits::default().concurrency(1);
    let limited = stack("ab").limiter(|layer| layer.limit(target("a"), one_at_a_time));
    assert_eq!(served_by(call(&limited.layer(provider)).await), "a");
}
