//! Outages of several shapes beside tower-resilience, then a long outage, scattered errors, a retry storm and
//! long-tailed answers. All are in virtual time, and with our default settings.

mod comparison;
mod peer;
#[path = "../support/mod.rs"]
mod support;

use support::*;

struct Outage {
    served: f64,
    wasted_calls: f64,
    p99: f64,
    return_s: f64,
}

/// 20 requests a second. The primary answers 503 after 2 s for `length`, and the backup is healthy.
async fn outage(length: Duration) -> Outage {
    let (down, closed_at) = (
        Instant::now() + secs(10)..Instant::now() + secs(10) + length,
        Arc::new(Mutex::new(None)),
    );
    let (window, wasted, closings) = (down.clone(), Arc::new(Mutex::new(0.0)), closed_at.clone());
    let counter = wasted.clone();
    let provider = primary([])
        .respond("b", |_| ok().after(usual_latency()))
        .respond("a", move |received| {
            *counter.lock().unwrap() += f64::from(window.contains(&received.at));
            if window.contains(&received.at) {
                status(503).after(secs(2))
            } else {
                ok().after(usual_latency())
            }
        });
    let client = stack("ab").observe(move |event: &Event<'_>| {
        if let Event::CircuitChanged {
            state: CircuitState::Closed,
            ..
        } = event
        {
            *closings.lock().unwrap() = Some(Instant::now());
        }
    });
    let calls = steady_load(
        &client.layer(provider),
        20,
        20 * (length.as_secs() as u32 + 60),
    )
    .await;
    let in_outage = calls[200..200 + 20 * length.as_secs() as usize]
        .iter()
        .flatten()
        .copied();
    let closed_at = closed_at.lock().unwrap().expect("the circuit closes again");
    let wasted_calls = *wasted.lock().unwrap();
    Outage {
        served: success_rate(&calls),
        wasted_calls,
        p99: quantile(in_outage, 0.99),
        return_s: (closed_at - down.end).as_secs_f64(),
    }
}

fn failing(share: f64) -> ScriptedProvider {
    primary([]).respond("a", move |_| {
        if fastrand::f64() < share {
            status(500).after(ms(50))
        } else {
            ok().after(usual_latency())
        }
    })
}

async fn scattered_success() -> f64 {
    success_rate(&steady_load(&stack("a").layer(failing(0.2)), 100, 12_000).await)
}

async fn calls_per_request() -> f64 {
    let provider = failing(1.0);
    let unbroken = ServiceBuilder::new()
        .layer(FallbackLayer::new(route("a")))
        .layer(RetryLayer::default())
        .layer(RateLimitLayer::default())
        .layer(ClassifyLayer::default())
        .service(provider.clone());
    steady_load(&ModelClient::new(unbroken), 100, 12_000).await;
    provider.calls("a") as f64 / 12_000.0
}

/// The share of extra calls, probes included. Answers have a median of 3 s and a p99 of 120 s, to short and long requests mixed.
async fn extra_calls(gap: Duration, count: u32) -> f64 {
    let answer = |received: &llm_tower::testing::Received| {
        let is_long = received.request.body().len() > 10_000;
        ok().after(long_tailed(if is_long { 4.0 } else { 2.25 }))
    };
    let provider = primary([]).respond("a", answer).respond("b", answer);
    let client = stack("ab").layer(provider.clone());
    let send = |number| {
        let prompt = "x".repeat(if fastrand::bool() { 40_000 } else { 100 });
        is_served(
            &client,
            request_to("a", json!({"seed": number, "user": prompt})),
        )
    };
    at_intervals(gap, count, send).await;
    assert_eq!(provider.calls("b"), 0, "a healthy target lost a call");
    (provider.calls("a") + provider.probes("a")) as f64 / f64::from(count) - 1.0
}

fn worst_extra_calls() -> f64 {
    println!("Extra calls with long-tailed answers, at worst in 12 runs");
    let at_rate = |(gap, count): (Duration, u32)| {
        let worst = quantile(
            (0..12).map(|seed| in_virtual_time(seed, extra_calls(gap, count))),
            1.0,
        );
        println!(
            "  {count:>6} calls, one in {gap:>5?}  {:.2}%",
            100.0 * worst
        );
        worst
    };
    quantile(
        [(secs(10), 500), (ms(200), 3_000), (ms(10), 20_000)].map(at_rate),
        1.0,
    )
}

fn main() {
    let serves_as_many = comparison::run();
    let extra_calls = worst_extra_calls();
    let runs: Vec<Outage> = (0..128)
        .map(|run| in_virtual_time(run, outage(secs(105) + secs(30) * run as u32 / 128)))
        .collect();
    let of = |figure: fn(&Outage) -> f64, share: f64| quantile(runs.iter().map(figure), share);
    let (served, wasted_calls, return_s) = (
        of(|it| it.served, 0.0),
        of(|it| it.wasted_calls, 0.5),
        of(|it| it.return_s, 0.5),
    );
    println!("Outage of 105 to 135 s, medians of 128 runs (worst in brackets)");
    println!("  requests served, at worst    {:.1}%", 100.0 * served);
    println!(
        "  calls to the dead primary    {wasted_calls} ({})",
        of(|it| it.wasted_calls, 1.0)
    );
    println!(
        "  p99 in the outage            {:.1} s",
        of(|it| it.p99, 0.5)
    );
    println!(
        "  until the circuit is closed  {return_s:.1} s ({:.1})",
        of(|it| it.return_s, 1.0)
    );
    let scattered = median((0..5).map(|seed| in_virtual_time(seed, scattered_success())));
    let storm = median((0..5).map(|seed| in_virtual_time(seed, calls_per_request())));
    println!("A lone target at 100 requests a second for 120 s, medians of 5 runs");
    println!(
        "  success with 20% errors                          {:.2}%",
        100.0 * scattered
    );
    println!("  calls per request in an outage, with no breaker  {storm:.3}");
    println!(
        "{}",
        json!({"served": served, "wasted_calls": wasted_calls, "return_s": return_s, "scattered_success": scattered, "calls_per_request": storm, "serves_as_many": serves_as_many, "extra_calls": extra_calls})
    );
}
