//! A batch under the limits of nginx and HAProxy, which nobody has told the stack.

use crate::common::*;
use crate::proxy::Proxy;

const CALLS: u32 = 600;

/// What it took to have every call answered.
struct Effort {
    throttles: usize,
    /// Whether the limiter had a pace when any call of the last half ended.
    was_paced: bool,
}

async fn answer_all(proxy: &Proxy) -> Effort {
    let stack = StackLayer::new(Route::new([Provider::new("acme", &proxy.url)
        .unwrap()
        .model("a")]));
    let client = stack.client().unwrap();
    let began = Instant::now();
    let calls = futures_util::stream::iter(0..CALLS)
        .map(|number| tokio::spawn(client.clone().oneshot(numbered(number))));
    let mut outcomes = calls.buffer_unordered(200).enumerate();
    let mut effort = Effort {
        throttles: 0,
        was_paced: false,
    };
    while let Some((number, outcome)) = outcomes.next().await {
        let response = outcome.unwrap().unwrap();
        effort.throttles += response
            .attempts()
            .iter()
            .filter(|attempt| attempt.sent)
            .count();
        if number >= CALLS as usize / 2 {
            effort.was_paced |= stack.balances().status(response.target()).pace.is_some();
        }
    }
    println!(
        "{CALLS} answers in {:.1?}, after {} throttles",
        began.elapsed(),
        effort.throttles
    );
    effort
}

/// How near the pace comes to the limit depends on the machine, so `tests/suite/pacing.rs` checks that on a paused clock.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx"]
async fn a_rate_with_little_or_no_burst_is_found() {
    let server = primary([ok().after(ms(300))]).serve().unwrap();
    let limits = [
        "limit_req zone=rate; limit_req_status 429;",
        "limit_req zone=rate burst=2 nodelay; limit_req_status 429;",
        "limit_req zone=rate burst=20 nodelay; limit_req_status 429;",
        "limit_req zone=rate burst=5 nodelay;",
        "limit_req zone=rate;",
    ];
    for limit in limits {
        let effort = answer_all(&Proxy::nginx(&server.url(), limit).await).await;
        assert!(effort.throttles < CALLS as usize, "{limit}");
        assert!(effort.was_paced, "{limit}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx and haproxy"]
async fn a_limit_on_calls_in_flight_that_answers_503_loses_no_call() {
    let server = primary([ok().after(ms(300))]).serve().unwrap();
    let proxies = [
        Proxy::nginx(&server.url(), "limit_conn calls 20;").await,
        Proxy::haproxy(&server.url(), 20).await,
    ];
    for proxy in proxies {
        let effort = answer_all(&proxy).await;
        assert!(effort.throttles < CALLS as usize, "{}", effort.throttles);
    }
}
