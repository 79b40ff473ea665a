//! Drives the whole stack, in every order of its layers, through random faults, drops and delays.
//!
//! `LLM_TOWER_SEEDS=100000` runs more seeds, and `LLM_TOWER_SEEDS=7..8` one.

use llm_tower::budget::Budget;
use llm_tower::classify::{Delivery, Timeouts};
use llm_tower::testing::Received;

use crate::common::*;

const MODELS: [&str; 3] = ["a", "b", "c"];
const CALLS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Fallback,
    Retry,
    Breaker,
    Limiter,
}

/// The `number`th of the 24 orders, outermost first.
fn order(mut number: usize) -> Vec<Policy> {
    let mut left = vec![
        Policy::Fallback,
        Policy::Retry,
        Policy::Breaker,
        Policy::Limiter,
    ];
    let pick = |choices| {
        let policy = left.remove(number % choices);
        number /= choices;
        policy
    };
    (1..=4).rev().map(pick).collect()
}

fn answer(random: &mut fastrand::Rng, fault_rate: f64, streams: bool) -> Answer {
    let begun = Answer::partial_stream([]).token(ms(random.u64(..900)), "ab");
    let answer = match random.u8(..12) {
        _ if random.f64() >= fault_rate && streams => begun
            .token(ms(random.u64(..900)), "cd")
            .finish()
            .event("[DONE]"),
        _ if random.f64() >= fault_rate => Answer::text("abcd"),
        0 => throttle(random.u64(..9)),
        1 => throttle(900),
        2 => Answer::reset(),
        3 => Answer::silence(),
        4 => begun,
        5 => begun.then_hang(),
        6 => Answer::partial_stream([]).event(json!({"error": {"message": "Overloaded"}})),
        7 => overflow(),
        _ => status(
            random
                .choice([400, 401, 402, 429, 500, 500, 503, 503])
                .unwrap(),
        ),
    };
    let answer = answer.after(ms(random.u64(..1_500)));
    match random.u8(..9) {
        0 => answer
            .header("x-ratelimit-limit-requests", 90)
            .header("x-ratelimit-remaining-requests", random.u8(..9)),
        _ => answer,
    }
}

fn call_number(received: &Received) -> usize {
    serde_json::from_slice::<Value>(received.request.body()).unwrap()["seed"]
        .as_u64()
        .unwrap() as usize
}

/// Makes one call, checks what its caller can see, and says how it ended.
async fn one_call(
    client: ModelClient,
    request: ModelRequest,
    allowed: Duration,
) -> Result<(), ModelError> {
    let began = Instant::now();
    let outcome = client.oneshot(request.with_timeout(allowed)).await;
    assert!(
        began.elapsed() <= allowed + ms(1),
        "the call ended after its deadline"
    );
    let mut response = outcome?;
    let (body, error) = drain(response.body_mut()).await;
    let text = if body.starts_with('{') {
        serde_json::from_str::<Value>(&body).unwrap()["choices"][0]["message"]["content"]
            .as_str()
            .unwrap()
            .to_owned()
    } else {
        streamed_text(&body)
    };
    assert!(
        text == "abcd" || error.is_some() && text == "ab",
        "text was repeated or lost: {text}"
    );
    error.map_or(Ok(()), Err)
}

fn in_order(
    order: &[Policy],
    inner: ModelClient,
    layers: (&Route, &CircuitBreakerLayer, &RateLimitLayer),
) -> ModelClient {
    let (route, breaker, limiter) = layers;
    order
        .iter()
        .rev()
        .fold(inner, |inner, policy| match policy {
            Policy::Fallback => ModelClient::new(FallbackLayer::new(route.clone()).layer(inner)),
            Policy::Retry => ModelClient::new(RetryLayer::default().layer(inner)),
            Policy::Breaker => ModelClient::new(breaker.layer(inner)),
            Policy::Limiter => ModelClient::new(limiter.layer(inner)),
        })
}

async fn simulate(seed: u64) {
    fastrand::seed(seed);
    let (mut random, order) = (fastrand::Rng::with_seed(seed), order(seed as usize % 24));
    let (per_second, burst, slots, cap) = (
        random.u64(1..5),
        random.u64(1..5),
        random.u32(1..6),
        random.u32(1..9),
    );
    let limiter = RateLimitLayer::new(
        Limits::default()
            .requests(Rate::per_minute(60 * per_second).burst(burst))
            .concurrency(slots),
    );
    let (breaker, budget) = (
        CircuitBreakerLayer::default().failures(random.u32(1..5)),
        BudgetLayer::new([Budget::tokens("cap", 400_000)]),
    );
    let hosts = MODELS.map(|model| {
        Provider::new(model, &format!("https://{model}.example/v1"))
            .unwrap()
            .api_key(&format!("key-of-{model}"))
            .unwrap()
    });
    let [a, b, c] = [0, 1, 2].map(|index| hosts[index].model(MODELS[index]));
    let route = if random.bool() {
        Route::new([a, b, c])
    } else {
        Route::default().pool([a, b]).then(c)
    };

    let (faults, fault_rate) = (Arc::new(Mutex::new(random.fork())), random.f64());
    let provider = MODELS
        .into_iter()
        .fold(ScriptedProvider::default(), |provider, model| {
            let faults = faults.clone();
            provider.respond(model, move |it| {
                answer(
                    &mut faults.lock().unwrap(),
                    fault_rate,
                    call_number(it).is_multiple_of(2),
                )
            })
        });
    let classify =
        ClassifyLayer::default().timeouts(Timeouts::default().first_token(secs(4)).idle(secs(2)));
    let classify = classify.delivery(if random.bool() {
        Delivery::Live
    } else {
        Delivery::Buffered
    });
    let bottom = ModelClient::new(budget.layer(classify.layer(provider.clone())));
    let client = in_order(&order, bottom, (&route, &breaker, &limiter));
    let client = if random.u8(..3) == 0 {
        ModelClient::new(HedgeLayer::after(ms(700)).layer(client))
    } else {
        client
    };

    let (ends, mut calls) = (Arc::new(Mutex::new([0; CALLS])), Vec::new());
    for number in 0..CALLS {
        let (ends, scope) = (ends.clone(), Scope::new());
        let count_end = move |event: &Event<'_>| {
            ends.lock().unwrap()[number] += u8::from(matches!(event, Event::CallEnded { .. }))
        };
        let request = request_to("chat", json!({"seed": number, "stream": number % 2 == 0}))
            .with_max_attempts(cap);
        let running = one_call(
            client.clone(),
            request
                .with_scope(&scope)
                .with_observer(Arc::new(count_end)),
            ms(random.u64(..30_000)),
        );
        let (patience, drops) = (ms(random.u64(..40_000)), random.bool());
        calls.push(tokio::spawn(async move {
            let mut running = std::pin::pin!(running);
            match timeout(patience, &mut running).await {
                Ok(_) => {}
                Err(_) if drops => {}
                Err(_) => {
                    scope.cancel();
                    let ended = timeout(ms(1), running).await;
                    assert!(ended.is_ok(), "the call outlived its scope");
                }
            }
        }));
        sleep(ms(random.u64(..500))).await;
    }
    for call in calls {
        call.await.unwrap();
    }

    assert_eq!(
        *ends.lock().unwrap(),
        [1; CALLS],
        "a call did not end exactly once"
    );
    let place = |policy| order.iter().position(|it| *it == policy);
    let limiter_sees_all =
        place(Policy::Limiter) > place(Policy::Fallback).max(place(Policy::Retry));
    let mut attempts = [0; CALLS];
    for model in MODELS {
        let sent = provider.received(model);
        for (index, received) in sent.iter().enumerate() {
            attempts[call_number(received)] += 1;
            assert_eq!(
                received.request.headers()["authorization"],
                format!("Bearer key-of-{model}")
            );
            assert_eq!(
                received.request.uri().host().unwrap(),
                format!("{model}.example")
            );
            let fits = |(earlier, first): (usize, &Received)| {
                (index - earlier + 1) as f64
                    <= burst as f64
                        + per_second as f64 * (received.at - first.at).as_secs_f64()
                        + 0.02
            };
            assert!(
                !limiter_sees_all || sent[..index].iter().enumerate().all(fits),
                "a limit was exceeded"
            );
        }
    }
    assert!(
        attempts.iter().all(|&sent| sent <= cap),
        "the attempt cap was exceeded"
    );
    assert_eq!(provider.open_calls(), 0, "a request was left open");
    // Probes go on for as long as their layer is there.
    drop(client);
    sleep(secs(60)).await;
    for left in limiter
        .handle()
        .targets()
        .iter()
        .map(|target| limiter.handle().status(target))
    {
        assert_eq!(
            (left.in_flight, left.queued),
            (0, 0),
            "a permit or a waiter leaked"
        );
    }
    let healthy = service_fn(|it: ModelRequest| async move {
        Ok::<_, ModelError>(ModelResponse::new(it.target().clone(), (), None))
    });
    for target in breaker.handle().targets() {
        let mut request = request();
        request.set_target(target);
        let refusal = breaker.layer(healthy).oneshot(request).await.err();
        assert!(
            refusal.is_none_or(|error| error.retry_after().is_some()),
            "a probe leaked"
        );
    }
}

/// One target answers every request, and the others fail in any way, so no call has a reason to fail.
async fn simulate_with_a_healthy_target(seed: u64) {
    fastrand::seed(seed);
    let mut random = fastrand::Rng::with_seed(seed);
    let healthy = random.choice(MODELS).unwrap();
    let fault_rate = random.f64().max(0.3);
    let provider = MODELS
        .into_iter()
        .fold(ScriptedProvider::default(), |provider, model| {
            let faults = Mutex::new(random.fork());
            provider.respond(model, move |it| match call_number(it).is_multiple_of(2) {
                true if model == healthy => Answer::stream(["ab", "cd"]).after(ms(800)),
                false if model == healthy => Answer::text("abcd").after(ms(800)),
                streams => answer(&mut faults.lock().unwrap(), fault_rate, streams),
            })
        });
    let timeouts = Timeouts::default().first_token(secs(4)).idle(secs(2));
    let classify = ClassifyLayer::default()
        .timeouts(timeouts)
        .delivery(Delivery::Buffered);
    let [a, b, c] = MODELS.map(target);
    let route = if random.bool() {
        Route::new([a, b, c])
    } else {
        Route::default().pool([a, b]).then(c)
    };
    let layers = (
        &route,
        &CircuitBreakerLayer::default(),
        &RateLimitLayer::default(),
    );
    let client = in_order(
        &order(seed as usize % 24),
        ModelClient::new(classify.layer(provider)),
        layers,
    );

    let mut calls = Vec::new();
    for number in 0..CALLS {
        let request = request_to("chat", json!({"seed": number, "stream": number % 2 == 0}));
        calls.push(tokio::spawn(one_call(client.clone(), request, secs(600))));
        sleep(ms(random.u64(..500))).await;
    }
    for outcome in join_all(calls).await {
        outcome.unwrap().unwrap();
    }
}

fn seeds(usual_count: u64) -> std::ops::Range<u64> {
    let wanted = std::env::var("LLM_TOWER_SEEDS").unwrap_or(usual_count.to_string());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    first.parse().unwrap()..end.parse().unwrap()
}

fn run<T>(seed: u64, simulation: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        runtime.block_on(simulation)
    }));
    result.unwrap_or_else(|_| panic!("seed {seed}"))
}

#[test]
fn the_stack_keeps_its_promises_in_every_order() {
    for seed in seeds(360) {
        run(seed, simulate(seed));
    }
}

#[test]
fn every_call_succeeds_in_every_order_while_one_target_could_answer() {
    for seed in seeds(120) {
        run(seed, simulate_with_a_healthy_target(seed));
    }
}
