//! The layers among tower's own, and in servers.

use tower::util::BoxCloneSyncService;

use crate::common::*;

type Loose = BoxCloneSyncService<ModelRequest, ModelResponse, BoxError>;

/// Classify under nothing, and under each of tower's layers that hide an error or hold a permit.
fn undersides(provider: impl Fn() -> ScriptedProvider) -> [Loose; 5] {
    let classified = || ClassifyLayer::default().layer(provider());
    let tower = ServiceBuilder::new;
    [
        Loose::new(classified().map_err(BoxError::from)),
        Loose::new(tower().timeout(secs(60)).service(classified())),
        Loose::new(tower().buffer(1).service(classified())),
        Loose::new(
            tower()
                .concurrency_limit(1)
                .service(classified())
                .map_err(BoxError::from),
        ),
        Loose::new(
            tower()
                .timeout(secs(60))
                .buffer(1)
                .concurrency_limit(1)
                .service(classified()),
        ),
    ]
}

#[tokio::test(start_paused = true)]
async fn retry_works_alone() {
    for inner in undersides(|| primary([status(500), throttle(1), ok()])) {
        let response = call(&RetryLayer::default().layer(inner)).await.unwrap();
        assert_eq!(
            response
                .attempts()
                .iter()
                .map(|it| it.kind)
                .collect::<Vec<_>>(),
            [Kind::ServerError, Kind::RateLimited]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn fallback_works_alone() {
    for inner in undersides(|| primary([status(500)])) {
        assert_eq!(
            served_by(call(&FallbackLayer::new(route("ab")).layer(inner)).await),
            "b"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_breaker_works_alone() {
    for inner in undersides(|| primary([status(500)])) {
        let client = CircuitBreakerLayer::default().failures(2).layer(inner);
        for code in ["server_error", "server_error", "circuit_open"] {
            assert_eq!(call(&client).await.unwrap_err().code(), code);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_limiter_works_alone() {
    for inner in undersides(|| primary([throttle(3), ok()])) {
        let (client, began) = (RateLimitLayer::default().layer(inner), Instant::now());
        call(&client).await.unwrap_err();
        call(&client).await.unwrap();
        assert_eq!(began.elapsed(), secs(3));
    }
}

#[tokio::test(start_paused = true)]
async fn towers_layers_can_stand_between_all_five() {
    let provider = primary([status(500), Answer::silence()]);
    let client = ServiceBuilder::new()
        .layer(FallbackLayer::new(route("ab")))
        .buffer(4)
        .layer(RetryLayer::default())
        .concurrency_limit(1)
        .layer(CircuitBreakerLayer::default())
        .timeout(secs(2))
        .layer(RateLimitLayer::default())
        .concurrency_limit(1)
        .layer(ClassifyLayer::default())
        .service(provider.clone());
    let response = call(&client).await.unwrap();
    assert_eq!(
        response
            .attempts()
            .iter()
            .map(|it| it.kind)
            .collect::<Vec<_>>(),
        [Kind::ServerError, Kind::Timeout]
    );
    assert!(
        join_all((0..8).map(|_| call(&client)))
            .await
            .iter()
            .all(Result::is_ok)
    );
}

#[tokio::test(start_paused = true)]
async fn a_sleeping_retry_holds_no_readiness() {
    let inner = ServiceBuilder::new()
        .concurrency_limit(1)
        .layer(ClassifyLayer::default());
    let client =
        ModelClient::new(RetryLayer::default().layer(inner.service(primary([throttle(60), ok()]))));
    let _sleeper = start(&client, request()).await;
    timeout(ms(1), call(&client)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn status_headers_id_wait_and_body_can_be_read_outside_every_layer() {
    let answer = Answer::raw(429, "{\"error\":\"Too fast\"}")
        .header("retry-after", 900)
        .header("x-request-id", "req-7");
    let client = ServiceBuilder::new()
        .timeout(secs(60))
        .buffer(1)
        .layer(stack("a"))
        .service(primary([answer]));
    let error = ModelError::recover(call(&client).await.unwrap_err());
    let kept = error.response().unwrap();
    assert_eq!(
        (kept.status().as_u16(), &kept.body()[..]),
        (429, &b"{\"error\":\"Too fast\"}"[..])
    );
    assert_eq!(kept.headers()["x-request-id"], "req-7");
    assert_eq!(
        (error.facts().request_id.as_deref(), error.retry_after()),
        (Some("req-7"), Some(secs(900)))
    );
}

#[tokio::test(start_paused = true)]
async fn axum_routes_share_the_circuits_and_limits_of_one_layer() {
    let provider = primary([status(500)]);
    let limits = Limits::default().requests(Rate::per_minute(60).burst(1));
    let (breaker, limiter) = (
        CircuitBreakerLayer::default()
            .failures(2)
            .open_for(secs(9), secs(9)),
        RateLimitLayer::new(limits),
    );
    let inner = ClassifyLayer::default().layer(provider.clone());
    // It makes a new service for every request, as axum itself may.
    let handler = move || async move {
        call(&breaker.layer(limiter.layer(inner)))
            .await
            .unwrap_err()
            .code()
            .to_owned()
    };
    let app = axum::Router::new()
        .route("/one", axum::routing::get(handler.clone()))
        .route("/two", axum::routing::get(handler));
    let began = Instant::now();
    for (path, code) in [
        ("/one", "server_error"),
        ("/two", "server_error"),
        ("/one", "circuit_open"),
        ("/two", "circuit_open"),
    ] {
        let response = app
            .clone()
            .oneshot(http::Request::get(path).body(String::new()).unwrap())
            .await
            .unwrap();
        assert_eq!(
            axum::body::to_bytes(response.into_body(), 99)
                .await
                .unwrap(),
            code
        );
    }
    assert_eq!(arrivals(&provider, "a", began), [0, 1_000]);
}

#[tokio::test(start_paused = true)]
async fn injected_faults_repeat_with_their_seed() {
    let outcomes = async |seed| {
        let faults = llm_tower::testing::FaultLayer::new(seed)
            .fault(0.3, status(503))
            .fault(0.2, Answer::reset());
        let client = ClassifyLayer::default().layer(faults.layer(primary([ok()])));
        join_all((0..200).map(|_| call(&client)))
            .await
            .into_iter()
            .map(|it| it.err().map(|it| it.kind()))
            .collect::<Vec<_>>()
    };
    let first = outcomes(1).await;
    assert!(first == outcomes(1).await && first != outcomes(2).await);
    let count = |kind| first.iter().filter(|it| **it == Some(kind)).count();
    assert!(
        (40..80).contains(&count(Kind::Overloaded)) && (20..60).contains(&count(Kind::Network))
    );
}

#[tokio::test(start_paused = true)]
async fn state_is_kept_for_a_bounded_number_of_targets() {
    let (breaker, limiter) = (CircuitBreakerLayer::default(), RateLimitLayer::default());
    let answer = service_fn(|it: ModelRequest<()>| async move {
        Ok::<_, ModelError>(ModelResponse::new(it.target().clone(), (), None))
    });
    let client = breaker.layer(limiter.layer(answer));
    for number in 0..100_000 {
        client
            .clone()
            .oneshot(ModelRequest::new(target(&number.to_string()), ()))
            .await
            .unwrap();
    }
    assert!(
        breaker.handle().targets().len() <= 70_000 && limiter.handle().targets().len() <= 70_000
    );
}

#[tokio::test(start_paused = true)]
async fn a_budget_above_fallback_books_a_whole_answer_to_the_target_that_gave_it() {
    let provider = primary([status(401)]).script("b", [using(30, 12)]);
    let budget = BudgetLayer::new([budget::Budget::tokens("total", 1_000_000)]);
    let client = ServiceBuilder::new()
        .layer(budget.clone())
        .layer(FallbackLayer::new(route("ab")))
        .layer(ClassifyLayer::default())
        .service(provider);
    assert_eq!(served_by(call(&client).await), "b");
    let spent_on = |model| budget.handle().spent_on(&target(model));
    assert_eq!(spent_on("b").tokens, 42);
    assert_eq!(spent_on("a").tokens, 0);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_ending_of_a_request_is_heard() {
    let heard = Arc::new(Mutex::new(0));
    let counter = heard.clone();
    let observer = Arc::new(move |_: &Event<'_>| *counter.lock().unwrap() += 1);
    let sending = request().with_observer(observer).send().unwrap();
    sending.succeed(None);
    let after_first = *heard.lock().unwrap();

    sending.succeed(None);
    sending.fail(ModelError::new(Kind::Network, ""), call::Ending::Rejected);
    assert_eq!(*heard.lock().unwrap(), after_first);
    assert!(sending.call().attempts().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_lone_429_is_told_apart_from_an_open_circuit() {
    let client = ServiceBuilder::new()
        .layer(RateLimitLayer::default())
        .layer(ClassifyLayer::default())
        .service(primary([status(429)]));
    let error = call(&client).await.unwrap_err();
    assert_eq!(error.resume(), call::Resume::AfterBackoff(Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn inherited_state_outlasts_later_setters() {
    let limits = Limits::default().requests(Rate::per_minute(10));
    let old = stack("a")
        .retry(|retry| retry.policy(RetryPolicy::default().max_attempts(1)))
        .breaker(|breaker| breaker.failures(1))
        .limiter(|limiter| limiter.limit(target("a"), limits));
    call(&old.layer(primary([status(500)]))).await.unwrap_err();

    let new = stack("a")
        .inherit(&old)
        .breaker(|breaker| breaker.successes(1))
        .limiter(|limiter| limiter.limit(target("a"), limits));
    assert_eq!(
        new.circuits().status(&target("a")).state,
        CircuitState::Open
    );
    assert_eq!(new.balances().status(&target("a")).requests, Some(9.0));
}
