//! Our own bounds slow calls down under load, and do not fail them.

use llm_tower::testing::Received;

use crate::common::*;

/// `a` and `b` give this answer for a while from now, and are then healthy.
fn failing_for(time: Duration, failure: Answer) -> ScriptedProvider {
    let until = Instant::now() + time;
    let answer = move |it: &Received| {
        if it.at < until {
            failure.clone().after(ms(50))
        } else {
            ok().after(usual_latency())
        }
    };
    primary([])
        .respond("a", answer.clone())
        .respond("b", answer)
}

async fn at_once(client: &ModelClient, calls: u32) -> Vec<Outcome> {
    let calls = (0..calls).map(|number| tokio::spawn(client.clone().oneshot(numbered(number))));
    let outcomes = join_all(calls).await;
    outcomes.into_iter().map(Result::unwrap).collect()
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_outlast_a_brief_outage_without_a_storm() {
    fastrand::seed(1);
    for (models, code) in [("a", 503), ("a", 502), ("a", 529), ("ab", 503)] {
        let provider = failing_for(secs(2), status(code));
        let began = Instant::now();
        for outcome in at_once(&stack(models).layer(provider.clone()), 1_000).await {
            outcome.unwrap();
        }
        assert!(began.elapsed() < secs(30), "{:?}", began.elapsed());
        assert!(provider.calls("a") <= 2_200, "{}", provider.calls("a"));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_alone_paces_its_retries_and_serves_every_call() {
    fastrand::seed(1);
    for code in [500, 503] {
        let provider = failing_for(ms(500), status(code));
        let classified = ClassifyLayer::default().layer(provider.clone());
        let client = ModelClient::new(RetryLayer::default().layer(classified));
        for outcome in at_once(&client, 1_000).await {
            outcome.unwrap();
        }
        assert!(provider.calls("a") <= 2_200, "{}", provider.calls("a"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_outage_of_a_lone_target_fails_each_call_after_about_a_minute() {
    fastrand::seed(1);
    let provider = failing_for(secs(900), status(503));
    let stack = stack("a");
    let client = stack.layer(provider.clone());
    for _ in 0..2 {
        let began = Instant::now();
        for outcome in at_once(&client, 2_000).await {
            assert_eq!(outcome.unwrap_err().kind(), Kind::Overloaded);
        }
        assert!(
            (60..75).contains(&began.elapsed().as_secs()),
            "{:?}",
            began.elapsed()
        );
        sleep(secs(400)).await;
    }
    assert!(provider.calls("a") <= 1_100, "{}", provider.calls("a"));
    assert_eq!(stack.circuits().status(&target("a")).trips, 1);

    let began = Instant::now();
    call(&client).await.unwrap();
    assert!(began.elapsed() <= secs(3));
    assert_eq!(
        stack.circuits().status(&target("a")).state,
        CircuitState::Closed
    );
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_passes_a_long_backlog_which_still_moves() {
    let limits = Limits::default().requests(Rate::per_minute(240).burst(1));
    let stack = stack("a").limiter(|_| RateLimitLayer::new(limits));
    let client = stack.layer(primary([ok()]));
    let spawn = |priority| tokio::spawn(client.clone().oneshot(request().with_priority(priority)));
    let backlog: Vec<_> = (0..3_000).map(|_| spawn(Priority::Low)).collect();
    let finished = || backlog.iter().filter(|call| call.is_finished()).count();
    sleep(secs(120)).await;

    for priority in [Priority::High, Priority::Normal] {
        let began = Instant::now();
        spawn(priority).await.unwrap().unwrap();
        assert!(began.elapsed() <= secs(1));
    }

    let before = finished();
    let urgent: Vec<_> = (0..900).map(|_| spawn(Priority::High)).collect();
    join_all(urgent).await;
    assert!((99..=101).contains(&(finished() - before)));
}

#[tokio::test(start_paused = true)]
async fn calls_that_have_waited_for_a_budget_still_keep_to_the_rate() {
    let provider = primary([]).respond("a", |it| {
        using(1, 1).after(secs(if it.number == 0 { 20 } else { 0 }))
    });
    let limits = Limits::default()
        .requests(Rate::per_minute(300).burst(1))
        .concurrency(2);
    let client = stack("a")
        .limiter(|_| RateLimitLayer::new(limits))
        .budget(BudgetLayer::new([
            budget::Budget::tokens("cap", 10_000).per_tenant()
        ]))
        .layer(provider.clone());
    let began = Instant::now();
    let spawn =
        |tokens, tenant| tokio::spawn(client.clone().oneshot(costing(tokens).with_tenant(tenant)));
    let mut calls = vec![spawn(9_990, "busy")];
    calls.extend((0..50).map(|_| spawn(50, "busy")));

    // Those that wait hold no place in the limits.
    sleep(secs(15)).await;
    spawn(50, "quiet").await.unwrap().unwrap();
    assert!(began.elapsed() < secs(16));

    for outcome in join_all(calls).await {
        outcome.unwrap().unwrap();
    }
    let times = arrivals(&provider, "a", began);
    assert!(
        times.windows(2).all(|pair| pair[1] - pair[0] >= 200),
        "{times:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_lists_a_repeated_refusal_once() {
    let client = stack("a").layer(failing_for(secs(1_000), status(500)));
    for outcome in at_once(&client, 300).await {
        let error = outcome.unwrap_err();
        assert!(error.attempts().len() <= 20, "{error:#}");
    }
}
