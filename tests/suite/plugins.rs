//! What a user's own layers and services can count on.

use llm_tower::budget::Budget;
use llm_tower::call::{Ending, Resume};
use llm_tower::decision::Decider;
use llm_tower::dialect::{EventWriter, StreamEvent};
use tower::layer::layer_fn;
use tower::util::{AndThenLayer, MapRequestLayer};

use crate::common::*;

/// Keeps what `pick` makes of each event.
fn recorder<T: Send + 'static>(
    pick: fn(&Event<'_>) -> Option<T>,
) -> (impl Observer, Arc<Mutex<Vec<T>>>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let writer = heard.clone();
    (
        move |event: &Event<'_>| writer.lock().unwrap().extend(pick(event)),
        heard,
    )
}

fn served(event: &Event<'_>) -> Option<Option<Target>> {
    match event {
        Event::CallEnded { served_by, .. } => Some(served_by.cloned()),
        _ => None,
    }
}

/// Fails the first `count` requests for `a` with this error, without sending them.
fn refusing(
    count: usize,
    error: ModelError,
) -> impl Layer<ModelClient, Service = ModelClient> + Send + Sync {
    let left = Arc::new(Mutex::new(0..count));
    layer_fn(move |inner: ModelClient| {
        let (left, error) = (left.clone(), error.clone());
        ModelClient::new(service_fn(move |request: ModelRequest| {
            let refuses = request.target().model() == "a" && left.lock().unwrap().next().is_some();
            let (inner, error) = (inner.clone(), error.clone());
            async move {
                if refuses {
                    Err(error)
                } else {
                    inner.oneshot(request).await
                }
            }
        }))
    })
}

#[tokio::test(start_paused = true)]
async fn a_users_refusal_is_not_sent_not_charged_and_not_held_against_the_target() {
    for kind in [Kind::RateLimited, Kind::Overloaded] {
        for error in [
            ModelError::refusal(kind, "shut", ""),
            ModelError::new(kind, ""),
        ] {
            let stack = stack("ab").per_attempt(refusing(99, error));
            let stack = stack.budget(BudgetLayer::new([Budget::tokens("all", 1 << 20)]));
            let client = stack.layer(primary([ok()]));
            for _ in 0..10 {
                let response = send(&client, request().with_max_attempts(1)).await.unwrap();
                assert!(!response.attempts()[0].sent);
            }
            assert_eq!(stack.circuits().status(&target("a")).longest_streak, 0);
            assert_eq!(stack.balances().status(&target("a")).paused_for, None);
            assert_eq!(stack.accounts().unwrap().spent("all").await, Some(150.0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_says_when_to_resume_is_retried_then() {
    let refusal =
        ModelError::refusal(Kind::Overloaded, "warming", "").with_resume(Resume::After(secs(2)));
    let client = stack("ab")
        .per_attempt(refusing(1, refusal))
        .layer(primary([ok()]));
    let began = Instant::now();
    assert_eq!(served_by(call(&client).await), "a");
    assert_eq!(began.elapsed().as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn towers_load_shedding_is_a_refusal_above_and_below_classify() {
    let shedding = || ServiceBuilder::new().load_shed().concurrency_limit(1);
    let slow = || primary([ok().after(secs(5))]);
    let (above, below) = (stack("ab").per_attempt(shedding()), stack("ab"));
    for (client, stack) in [
        (above.layer(slow()), &above),
        (below.layer(shedding().service(slow())), &below),
    ] {
        let first = start(&client, request()).await;
        for _ in 0..10 {
            let error = call(&client).await.unwrap_err();
            let attempts: Vec<_> = error
                .attempts()
                .iter()
                .map(|it| (it.target.model(), &*it.code, it.sent))
                .collect();
            assert_eq!(
                attempts,
                [("a", "load_shed", false), ("b", "load_shed", false)]
            );
        }
        assert_eq!(stack.circuits().status(&target("a")).longest_streak, 0);
        assert_eq!(served_by(first.await.unwrap()), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_is_served_by_the_target_whose_answer_the_caller_got() {
    for (rejected, expected) in [("a", Some(target("b"))), ("ab", None)] {
        let judge = AndThenLayer::new(move |response: ModelResponse| async move {
            match rejected.contains(response.target().model()) {
                true => Err(ModelError::new(Kind::Unknown, "not good enough")),
                false => Ok(response),
            }
        });
        let (observer, heard) = recorder(served);
        let client = stack("ab")
            .per_attempt(judge)
            .observe(observer)
            .layer(primary([ok()]));
        let attempts = call(&client)
            .await
            .map_or_else(|it| it.attempts().to_vec(), |it| it.attempts().to_vec());
        assert!(attempts[0].sent && attempts.len() == rejected.len());
        assert_eq!(*heard.lock().unwrap(), [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_editor_can_add_to_a_stream_and_fail_its_call() {
    let edit = AndThenLayer::new(|response: ModelResponse| async {
        Ok::<_, ModelError>(
            response.edit_events(|event: StreamEvent, out: &mut EventWriter| {
                if String::from_utf8_lossy(&event.data).contains("bad") {
                    out.write(&StreamEvent::new("one\n\ndata: two"));
                    return Err(ModelError::new(Kind::ContentFiltered, "a bad word"));
                }
                out.write(&event);
                Ok(())
            }),
        )
    });
    let (observer, heard) = recorder(served);
    let provider = primary([Answer::stream(["good", "bad", "more"])]);
    let client = stack("ab")
        .per_call(edit)
        .observe(observer)
        .layer(provider.clone());
    let (text, error) = drain(send(&client, stream_request()).await.unwrap().body_mut()).await;
    assert_eq!(
        (streamed_text(&text), error.unwrap().attempts().len()),
        ("good".into(), 1)
    );
    assert!(
        text.ends_with("data: one\ndata: \ndata: data: two\n\n"),
        "{text}"
    );
    assert_eq!(
        (heard.lock().unwrap().clone(), provider.open_calls()),
        (vec![None], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn the_slots_see_each_call_and_each_attempt_with_all_that_the_caller_set() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let deadline = Instant::now() + secs(70);
    let spy = |name: &'static str| {
        let seen = seen.clone();
        MapRequestLayer::new(move |request: ModelRequest| {
            assert_eq!(
                (request.tenant(), request.priority()),
                (Some("alice"), Priority::Low)
            );
            assert_eq!(
                (request.deadline(), request.estimate().output_cap),
                (Some(deadline), Some(9))
            );
            assert!(request.scope().is_some());
            seen.lock()
                .unwrap()
                .push(format!("{name} {}", request.target().model()));
            request
        })
    };
    let file = "providers.acme.base_url = 'http://acme.example'\nroutes.chat.targets = ['acme/a', 'acme/b']";
    let config = file
        .parse::<Config>()
        .unwrap()
        .per_attempt(spy("attempt"))
        .per_call(spy("outer"))
        .per_call(spy("inner"));
    let request = request_to("chat", json!({"max_tokens": 9}))
        .with_tenant("alice")
        .with_priority(Priority::Low);
    let request = request.with_deadline(deadline).with_scope(&Scope::new());
    send(&config.stack().layer(primary([status(500)])), request)
        .await
        .unwrap();
    assert_eq!(
        *seen.lock().unwrap(),
        [
            "outer chat",
            "inner chat",
            "attempt a",
            "attempt a",
            "attempt b"
        ]
    );
}

#[tokio::test]
async fn an_edited_body_goes_out_with_its_own_length() {
    let lengthen = || {
        MapRequestLayer::new(|mut request: ModelRequest| {
            *request.payload_mut().body_mut() = r#"{"model": "a", "longer": true}"#.into();
            request
        })
    };
    let provider = primary([ok()]);
    let server = provider.serve().unwrap();
    let transport = || Transport::reqwest(secs(5)).unwrap();
    for client in [
        StackLayer::default()
            .per_call(lengthen())
            .layer(transport()),
        StackLayer::default()
            .per_attempt(lengthen())
            .layer(transport()),
        StackLayer::default().layer(lengthen().layer(transport())),
    ] {
        let http =
            http::Request::post(server.url() + "/chat/completions").header("content-length", 14);
        let request =
            ModelRequest::from_http(http.body(r#"{"model": "a"}"#.into()).unwrap()).unwrap();
        assert_eq!(send(&client, request).await.unwrap().attempts(), []);
        assert_eq!(sent_json(&provider, "a")["longer"], true);
    }
}

#[tokio::test(start_paused = true)]
async fn every_request_has_one_ending_with_its_calls_id() {
    let (observer, heard) = recorder(|event| match *event {
        Event::AttemptEnded {
            call_id,
            tenant,
            target,
            ending,
            ..
        } => {
            assert_eq!(tenant, Some("alice"));
            Some((call_id, target.model().to_owned(), ending))
        }
        _ => None,
    });
    let script = [
        status(500),
        Answer::silence(),
        Answer::partial_stream(["Hi"]).then_hang(),
    ];
    let client = stack("ab")
        .hedge(HedgeLayer::after(secs(5)))
        .observe(observer)
        .layer(primary(script));
    for _ in 0..2 {
        drop(send(&client, request().with_tenant("alice")).await);
    }
    let heard = heard.lock().unwrap();
    let endings: Vec<_> = heard
        .iter()
        .map(|(id, model, ending)| (*id == heard[0].0, &**model, *ending))
        .collect();
    let expected = [
        (true, "a", Ending::Rejected),
        (
            true,
            "b",
            Ending::Finished {
                usage: Some(Usage::new(10, 5)),
                output_seen: 0,
            },
        ),
        (
            true,
            "a",
            Ending::CutShort {
                stated: None,
                output_seen: 0,
            },
        ),
        (
            false,
            "a",
            Ending::CutShort {
                stated: None,
                output_seen: 1,
            },
        ),
    ];
    assert_eq!(endings, expected);
}

#[tokio::test(start_paused = true)]
async fn a_service_with_no_classify_is_held_to_caps_and_budgets() {
    let calls = Arc::new(Mutex::new(0));
    let counter = calls.clone();
    let service = service_fn(move |request: ModelRequest| {
        *counter.lock().unwrap() += 1;
        std::future::ready(match request.target().model() {
            "a" => Err(ModelError::new(Kind::Network, "")),
            _ => Ok(ModelResponse::new(
                request.target().clone(),
                (),
                Some(Usage::new(3, 4)),
            )),
        })
    });
    let budget = BudgetLayer::new([Budget::tokens("all", 1_000)]);
    let client = ServiceBuilder::new()
        .layer(FallbackLayer::new(route("ab")))
        .layer(RetryLayer::default())
        .layer(budget.clone())
        .service(service);
    let response = send(&client, costing(100).with_max_attempts(3))
        .await
        .unwrap();
    assert_eq!((response.attempts().len(), *calls.lock().unwrap()), (2, 3));
    assert_eq!(budget.handle().spent("all").await, Some(207.0));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_a_scope_and_an_observer_take_effect_from_any_depth() {
    let scope = Scope::new();
    let (observer, heard) = recorder(served);
    let observer: Arc<dyn Observer> = Arc::new(observer);
    let inner_scope = scope.clone();
    let add = MapRequestLayer::new(move |request: ModelRequest| {
        request
            .with_timeout(secs(3))
            .with_scope(&inner_scope)
            .with_observer(observer.clone())
    });
    let provider = primary([status(500), Answer::silence()]);
    let slotted = stack("a").per_attempt(add.clone()).layer(provider.clone());
    let at_bottom = stack("a").layer(add.layer(provider));
    for client in [&slotted, &at_bottom] {
        let began = Instant::now();
        assert_eq!(call(client).await.unwrap_err().code(), "deadline_exceeded");
        assert_eq!(began.elapsed(), secs(3));
    }
    let running = start(&slotted, request()).await;
    scope.cancel();
    assert_eq!(running.await.unwrap().unwrap_err().code(), "cancelled");
    assert_eq!(heard.lock().unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_running_scope_reaches_a_stack_behind_towers_buffer() {
    let stack = stack("a").budget(BudgetLayer::new([Budget::tokens("run", 1 << 20).per_run()]));
    let client = ServiceBuilder::new()
        .buffer(8)
        .service(stack.layer(primary([ok(), Answer::silence()])));
    let scope = Scope::new();
    scope.run(async { call(&client).await.unwrap() }).await;
    assert_eq!(
        stack.accounts().unwrap().spent_by_run("run", &scope).await,
        Some(15.0)
    );

    let cancel = async {
        sleep(secs(1)).await;
        scope.cancel();
    };
    let (outcome, ()) = tokio::join!(scope.run(call(&client)), cancel);
    assert_eq!(
        ModelError::recover(outcome.unwrap_err()).code(),
        "cancelled"
    );
}

#[tokio::test(start_paused = true)]
async fn a_limiter_above_fallback_limits_the_route_or_says_why_it_cannot() {
    let once = Limits::default().requests(Rate::per_minute(1));
    let provider = primary([ok()]);
    let routed =
        FallbackLayer::new(route("ab")).layer(ClassifyLayer::default().layer(provider.clone()));
    let ask = || {
        ModelRequest::json("/chat/completions", &json!({"model": "chat"}))
            .unwrap()
            .with_timeout(secs(9))
    };

    let for_target = RateLimitLayer::default()
        .limit(target("a"), once)
        .layer(routed.clone());
    let error = send(&for_target, ask()).await.unwrap_err();
    assert!(error.code() == "misplaced_layer" && error.message().contains("put it below"));

    let for_route = RateLimitLayer::new(once).layer(routed);
    join_all((0..20).map(|_| send(&for_route, ask()))).await;
    assert_eq!(provider.calls("a"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_filter_ends_a_race_unless_it_may_move_on() {
    let filtered =
        Answer::raw(200, r#"{"choices": [{"finish_reason": "content_filter"}]}"#).after(secs(2));
    for (moves_on, expected) in [
        (true, Ok("b".to_owned())),
        (false, Err(Kind::ContentFiltered)),
    ] {
        let provider = primary([filtered.clone()]).script("b", [ok().after(secs(3))]);
        let stack = stack("ab").hedge(HedgeLayer::after(secs(1)));
        let client = stack
            .fallback(|it| it.move_on(Kind::ContentFiltered, moves_on))
            .layer(provider);
        let outcome = call(&client).await;
        assert_eq!(
            outcome
                .map(|it| it.target().model().to_owned())
                .map_err(|it| it.kind()),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_decider_takes_a_call_through_a_pool_as_the_layers_do() {
    let listed_order = |_: &mut [fallback::Member<'_>]| {};
    let route = || {
        Route::default()
            .pool_with(["a", "b"].map(target), listed_order)
            .then(target("c"))
            // The decider does not know how long each attempt took.
            .patience(secs(60))
    };
    for (kind, answer) in [
        (Kind::ServerError, status(500)),
        (Kind::Network, Answer::reset().after(secs(1))),
    ] {
        let provider = ["a", "b", "c"]
            .iter()
            .fold(primary([]), |it, model| it.script(model, [answer.clone()]));
        let stack = StackLayer::new(route()).breaker(|it| it.failures(99));
        let error = call(&stack.layer(provider)).await.unwrap_err();
        let by_layers: Vec<&Target> = error
            .attempts()
            .iter()
            .map(|attempt| &attempt.target)
            .collect();

        let decider: Decider =
            Decider::new(RetryPolicy::default(), FallbackLayer::new(route()), "chat");
        let mut attempts = Vec::new();
        let mut next = Some(target("a"));
        while let Some(target) = next {
            let decision = decider.decide(&ModelError::new(kind, ""), &target, &attempts, 0.5);
            next = if decision.retry {
                Some(target)
            } else {
                decision.fallback
            };
            attempts.push(decision.attempt);
        }
        assert_eq!(
            attempts
                .iter()
                .map(|attempt| &attempt.target)
                .collect::<Vec<_>>(),
            by_layers
        );
        assert_eq!(by_layers[..2], [&target("a"), &target("b")]);
    }
}

#[tokio::test]
async fn an_http_client_gets_part_of_the_stack_and_every_failure_as_a_response() {
    let provider = primary([status(503), ok(), status(401)]);
    let server = provider.serve().unwrap();
    let hyper = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
        .build_http();
    let part = ServiceBuilder::new()
        .layer(RetryLayer::default().without_sleeping())
        .layer(ClassifyLayer::default());
    let client = HttpLayer::new(part).layer(hyper);
    let ask = async |url: String| {
        let body = http_body_util::Full::<bytes::Bytes>::from(r#"{"model": "a"}"#);
        let request = http::Request::post(url + "/chat/completions")
            .body(body)
            .unwrap();
        let result: Result<_, hyper_util::client::legacy::Error> =
            client.clone().oneshot(request).await;
        let response = result.unwrap();
        (
            response.status().as_u16(),
            response
                .extensions()
                .get::<ModelError>()
                .map(ModelError::kind),
        )
    };
    assert_eq!(ask(server.url()).await, (200, None));
    assert_eq!(ask(server.url()).await, (401, Some(Kind::Authentication)));
    assert_eq!(
        ask(format!("http://127.0.0.1:{}", process::free_port())).await,
        (502, Some(Kind::Network))
    );
}

#[tokio::test(start_paused = true)]
async fn an_axum_router_gets_the_stack_and_keeps_its_other_routes() {
    use axum::routing::{get, post};

    let calls = Arc::new(Mutex::new(0..));
    let chat = move || async move {
        match calls.lock().unwrap().next() {
            Some(0) => (http::StatusCode::SERVICE_UNAVAILABLE, ""),
            _ => (
                http::StatusCode::OK,
                r#"{"choices": [{"message": {"content": "A"}}]}"#,
            ),
        }
    };
    let app: axum::Router = axum::Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/health", get("well"))
        .layer(HttpLayer::new(StackLayer::default()));
    let chat = http::Request::post("/v1/chat/completions").body(r#"{"model": "a"}"#.to_owned());
    let health = http::Request::get("/health").body(String::new());
    for (request, expected) in [(chat, "choices"), (health, "well")] {
        let response = app.clone().oneshot(request.unwrap()).await.unwrap();
        let body = axum::body::to_bytes(response.into_body(), 999)
            .await
            .unwrap();
        assert!(String::from_utf8_lossy(&body).contains(expected));
    }
}
