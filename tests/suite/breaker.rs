use llm_tower::breaker::{Circuits, Effect};

use crate::common::*;

fn guarded(layer: CircuitBreakerLayer, provider: &ScriptedProvider) -> (ModelClient, Circuits) {
    (
        ModelClient::new(layer.layer(ClassifyLayer::default().layer(provider.clone()))),
        layer.handle(),
    )
}

/// A circuit that five failures have opened, and that is due for a probe. The script goes on from there.
async fn due_for_a_probe(
    script: impl IntoIterator<Item = Answer>,
) -> (ModelClient, Circuits, ScriptedProvider) {
    let provider = primary(vec![status(500); 5].into_iter().chain(script));
    let (client, circuits) = guarded(CircuitBreakerLayer::default(), &provider);
    for _ in 0..5 {
        call(&client).await.unwrap_err();
    }
    sleep(secs(1)).await;
    (client, circuits, provider)
}

fn state(circuits: &Circuits) -> CircuitState {
    circuits.status(&target("a")).state
}

#[tokio::test(start_paused = true)]
async fn five_failures_open_it_and_two_probes_close_it() {
    let (client, circuits, provider) = due_for_a_probe([status(500), ok()]).await;
    call(&client).await.unwrap_err();
    let refusal = call(&client).await.unwrap_err();
    assert_eq!(
        (refusal.code(), refusal.kind(), refusal.retry_after()),
        ("circuit_open", Kind::ServerError, Some(secs(2)))
    );
    let open = circuits.status(&target("a"));
    assert_eq!(
        (
            open.state,
            open.failure_streak,
            open.trips,
            provider.calls("a")
        ),
        (CircuitState::Open, 6, 1, 6)
    );
    sleep(secs(2)).await;
    call(&client).await.unwrap();
    assert_eq!(state(&circuits), CircuitState::HalfOpen);
    call(&client).await.unwrap();
    let closed = circuits.status(&target("a"));
    assert_eq!(
        (closed.state, closed.success_streak, closed.longest_streak),
        (CircuitState::Closed, 2, 6)
    );
    circuits.reset(&target("a"));
    assert_eq!(
        (circuits.status(&target("a")), circuits.targets()),
        (Default::default(), vec![target("a")])
    );
}

#[tokio::test(start_paused = true)]
async fn a_quiet_client_rides_out_an_outage_and_returns() {
    for seed in 0..20 {
        fastrand::seed(seed);
        let began = Instant::now();
        let provider = primary([]).respond("a", move |_| {
            if began.elapsed() < secs(60) {
                status(503)
            } else {
                ok()
            }
        });
        let (client, mut served) = (stack("ab").layer(provider.clone()), Vec::new());
        for second in (0..100).step_by(4) {
            tokio::time::sleep_until(began + secs(second)).await;
            served.push(served_by(call(&client).await));
        }
        assert!(
            arrivals(&provider, "a", began)
                .iter()
                .filter(|&&at| at < 60_000)
                .count()
                <= 12
        );
        assert_eq!(served[92 / 4..], ["a", "a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_requests_cancellations_and_local_refusals_leave_it_closed() {
    let provider = primary(vec![status(400); 10].into_iter().chain([Answer::silence()]));
    let stack = stack("a").limiter(|layer| {
        layer.limit(
            target("a"),
            Limits::default().tokens(Rate::per_minute(9_000)),
        )
    });
    let client = stack.layer(provider);
    for _ in 0..10 {
        assert_eq!(
            call(&client).await.unwrap_err().kind(),
            Kind::InvalidRequest
        );
    }
    for _ in 0..10 {
        timeout(secs(1), call(&client)).await.unwrap_err();
        assert_eq!(
            send(&client, costing(10_000)).await.unwrap_err().code(),
            "exceeds_limit"
        );
    }
    assert_eq!(stack.circuits().status(&target("a")), Default::default());
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_dropped_panics_or_gets_a_400_frees_its_slot_at_once() {
    let (client, _, provider) = due_for_a_probe([Answer::silence(), status(400)]).await;
    timeout(ms(1), call(&client)).await.unwrap_err();
    assert_eq!(call(&client).await.unwrap_err().code(), "invalid_request");
    let provider = provider.respond("a", |received| {
        if received.number == 0 {
            panic!("in the service")
        } else {
            ok()
        }
    });
    assert!(
        start(&client, request())
            .await
            .await
            .unwrap_err()
            .is_panic()
    );
    call(&client).await.unwrap();
    assert_eq!(provider.calls("a"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_hung_probe_loses_its_slot_after_the_lease() {
    let provider = primary([status(504), Answer::silence(), ok()]);
    let (client, _) = guarded(CircuitBreakerLayer::default().failures(1), &provider);
    call(&client).await.unwrap_err();
    sleep(secs(1)).await;
    let _hung = start(&client, request()).await;
    sleep(secs(29)).await;
    assert_eq!(call(&client).await.unwrap_err().code(), "circuit_open");
    sleep(secs(1)).await;
    call(&client).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn twenty_clones_share_one_probe_slot() {
    let (client, _, provider) = due_for_a_probe([ok().after(secs(1))]).await;
    let outcomes = join_all((0..20).map(|_| call(&client))).await;
    assert_eq!(
        (outcomes.iter().flatten().count(), provider.calls("a")),
        (1, 6)
    );
}

#[tokio::test(start_paused = true)]
async fn the_backup_answers_while_the_open_primarys_service_is_never_ready() {
    let breaker = CircuitBreakerLayer::default().failures(1);
    let provider = primary([status(500)]).script("hog", [Answer::silence()]);
    let narrow = ServiceBuilder::new()
        .concurrency_limit(1)
        .layer(ClassifyLayer::default())
        .service(provider.clone());
    let (a, b) = (
        breaker.layer(narrow.clone()),
        breaker.layer(ClassifyLayer::default().layer(provider)),
    );
    call(&a).await.unwrap_err();
    let _hog = start(&ModelClient::new(narrow), request_to("hog", json!({}))).await;
    let by_target = service_fn(
        move |request: ModelRequest| match request.target().model() {
            "a" => futures_util::future::Either::Left(a.clone().oneshot(request)),
            _ => futures_util::future::Either::Right(b.clone().oneshot(request)),
        },
    );
    assert_eq!(
        served_by(
            timeout(
                ms(1),
                call(&FallbackLayer::new(route("ab")).layer(by_target))
            )
            .await
            .unwrap()
        ),
        "b"
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_from_before_the_trip_neither_closes_nor_reopens_it() {
    for late in [ok(), status(500)] {
        let provider = primary([late.after(secs(5)), status(500), ok()]);
        let (client, circuits) = guarded(CircuitBreakerLayer::default().failures(1), &provider);
        let slow = start(&client, request()).await;
        call(&client).await.unwrap_err();
        sleep(secs(1)).await;
        call(&client).await.unwrap();
        drop(slow.await.unwrap());
        assert_eq!(state(&circuits), CircuitState::HalfOpen);
        call(&client).await.unwrap();
        assert_eq!(state(&circuits), CircuitState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn it_trips_as_fast_after_many_successes_as_after_few() {
    for successes in [10, 100_000] {
        let answer = service_fn(|request: ModelRequest<bool>| async move {
            let answer = ModelResponse::new(target("a"), (), None);
            if *request.payload() {
                Ok(answer)
            } else {
                Err(ModelError::new(Kind::ServerError, "no"))
            }
        });
        let client = CircuitBreakerLayer::default().layer(answer);
        let mut codes = Vec::new();
        for succeeds in (0..successes + 6).map(|number| number < successes) {
            let outcome = client
                .clone()
                .oneshot(ModelRequest::new(target("a"), succeeds))
                .await;
            codes.extend(outcome.err().map(|error| error.is_refusal()));
        }
        assert_eq!(codes, [false, false, false, false, false, true]);
    }
}

#[tokio::test(start_paused = true)]
async fn scattered_quick_errors_among_slow_answers_do_not_open_it() {
    let random = Mutex::new(fastrand::Rng::with_seed(3));
    let flaky = move |_: &_| {
        if random.lock().unwrap().f64() < 0.2 {
            status(500).after(ms(50))
        } else {
            ok().after(secs(2))
        }
    };
    let (client, circuits) = guarded(
        CircuitBreakerLayer::default(),
        &primary([]).respond("a", flaky),
    );
    for _ in 0..5_000 {
        start(&client, request()).await;
        sleep(ms(1)).await;
    }
    assert_eq!(circuits.status(&target("a")).trips, 0);
}

#[tokio::test(start_paused = true)]
async fn one_tenants_dead_key_does_not_shut_out_anothers() {
    let (client, _) = guarded(
        CircuitBreakerLayer::default(),
        &primary([status(401), status(401), status(401), ok()]),
    );
    let under = async |key: &str| {
        let mut request = request();
        request.set_target(target("a").with_credential(key));
        send(&client, request).await
    };
    for code in [
        "authentication",
        "authentication",
        "authentication",
        "circuit_open",
    ] {
        assert_eq!(under("dead").await.unwrap_err().code(), code);
    }
    under("alive").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_that_leaves_the_queue_checks_the_circuit_again() {
    let provider = primary([status(504).after(secs(1))]);
    let stack = stack("ab")
        .breaker(|layer| layer.failures(1))
        .limiter(|_| RateLimitLayer::new(Limits::default().concurrency(1)));
    let client = stack.layer(provider.clone());
    let served: Vec<_> = join_all((0..3).map(|_| call(&client)))
        .await
        .into_iter()
        .map(served_by)
        .collect();
    assert_eq!((served, provider.calls("a")), (vec!["b".to_owned(); 3], 1));
}

#[tokio::test(start_paused = true)]
async fn a_kinds_effect_can_be_changed() {
    let layer = CircuitBreakerLayer::default()
        .failures(1)
        .on(Kind::ServerError, Effect::None);
    let (client, circuits) = guarded(
        layer.on(Kind::InvalidRequest, Effect::Failure),
        &primary([status(500), status(400)]),
    );
    for expected in [CircuitState::Closed, CircuitState::Open] {
        call(&client).await.unwrap_err();
        assert_eq!(state(&circuits), expected);
    }
}
