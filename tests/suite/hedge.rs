use llm_tower::budget::Budget;

use crate::common::*;

fn hedged() -> StackLayer {
    stack("ab").hedge(HedgeLayer::after(secs(2)))
}

#[tokio::test(start_paused = true)]
async fn the_first_content_wins_and_the_loser_is_cancelled() {
    let first_token_at = |seconds| {
        Answer::partial_stream([])
            .token(secs(seconds), "x")
            .then_hang()
    };
    for (a, b, winner, seconds, hedges) in [(1, 1, "a", 1, 0), (9, 1, "b", 3, 1), (3, 5, "a", 3, 1)]
    {
        let (stack, provider) = (
            hedged(),
            primary([first_token_at(a)]).script("b", [first_token_at(b)]),
        );
        let began = Instant::now();
        let response = call(&stack.layer(provider.clone())).await.unwrap();
        assert_eq!(
            (
                response.target().model(),
                began.elapsed(),
                provider.calls("b")
            ),
            (winner, secs(seconds), hedges)
        );
        let in_flight: u32 = ["a", "b"]
            .iter()
            .map(|model| stack.balances().status(&target(model)).in_flight)
            .sum();
        assert_eq!((provider.open_calls(), in_flight), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_quick_failure_never_beats_a_slower_success() {
    let provider = primary([ok().after(secs(9))]).script("b", [status(400)]);
    assert_eq!(served_by(call(&hedged().layer(provider)).await), "a");
    let provider = primary([status(400).after(secs(3))]).script("b", [ok().after(secs(9))]);
    assert_eq!(
        (
            served_by(call(&hedged().layer(provider.clone())).await),
            provider.calls("b")
        ),
        ("b".into(), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn hedges_are_capped_at_a_share_of_traffic() {
    let provider = primary([ok().after(secs(9))]);
    let client = hedged().layer(provider.clone());
    for _ in 0..200 {
        call(&client).await.unwrap();
    }
    assert!(
        (28..=30).contains(&provider.calls("b")),
        "{}",
        provider.calls("b")
    );
}

#[tokio::test(start_paused = true)]
async fn hedges_are_charged_to_the_attempt_cap_limits_and_budgets() {
    let closed = Limits::default().tokens(Rate::per_minute(1));
    let cases = [
        (hedged(), costing(60).with_max_attempts(1)),
        (
            hedged().limiter(|layer| layer.limit(target("b"), closed)),
            costing(60),
        ),
        (
            hedged().budget(BudgetLayer::new([Budget::tokens("cap", 100)])),
            costing(60),
        ),
    ];
    for (stack, request) in cases {
        let provider = primary([ok().after(secs(9))]);
        assert_eq!(
            (
                served_by(send(&stack.layer(provider.clone()), request).await),
                provider.calls("b")
            ),
            ("a".into(), 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_delay_is_the_targets_recent_p95() {
    let provider = primary(
        (1..=100)
            .map(|tenths| ok().after(ms(100 * (tenths % 20 + 1))))
            .chain([Answer::silence()]),
    );
    let client = stack("ab").hedge(HedgeLayer::default()).layer(provider);
    for _ in 0..100 {
        call(&client).await.unwrap();
    }
    let began = Instant::now();
    assert_eq!(served_by(call(&client).await), "b");
    assert!((ms(1_900)..=secs(2)).contains(&began.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_leg_that_was_never_sent_costs_nothing() {
    let (budget, one) = (
        BudgetLayer::new([Budget::tokens("cap", 9_000)]),
        Limits::default().requests(Rate::per_minute(15).burst(1)),
    );
    let client = ServiceBuilder::new()
        .layer(HedgeLayer::after(secs(2)))
        .layer(FallbackLayer::new(route("ab")))
        .layer(&budget)
        .layer(RateLimitLayer::default().limit(target("a"), one))
        .layer(ClassifyLayer::default())
        .service(primary([ok()]));
    assert_eq!(
        [call(&client).await, call(&client).await].map(served_by),
        ["a", "b"]
    );
    assert_eq!(budget.handle().spent("cap").await, Some(30.0));
}

#[tokio::test(start_paused = true)]
async fn a_refused_hedge_leaves_its_target_to_fall_back_on() {
    let client = hedged()
        .budget(BudgetLayer::new([Budget::tokens("cap", 100)]))
        .layer(primary([status(401).after(secs(9))]));
    assert_eq!(served_by(send(&client, costing(60)).await), "b");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_makes_the_provider_act_is_not_hedged() {
    let with_tool = || request_to("a", json!({"mcp_servers": [{"name": "mail"}]}));
    let mut upload = request();
    *upload.payload_mut().uri_mut() = "/batches".parse().unwrap();
    let adding_tool = |model| {
        Destination::new(target(model)).rewrite(move |request| {
            *request.payload_mut() = with_tool().into_payload();
            Ok(())
        })
    };
    for (route, request) in [
        (route("ab"), with_tool()),
        (route("ab"), upload),
        (route("ab").race(false), request()),
        (
            Route::new([target("a").into(), adding_tool("b")]),
            request(),
        ),
        (
            Route::new([adding_tool("a"), target("b").into()]),
            request(),
        ),
    ] {
        let provider = primary([ok().after(secs(9))]);
        let stack = StackLayer::new(route).hedge(HedgeLayer::after(secs(2)));
        let outcome = send(&stack.layer(provider.clone()), request).await;
        assert_eq!((served_by(outcome), provider.calls("b")), ("a".into(), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_hedge_below_another_layer_costs_nothing() {
    let budgets = BudgetLayer::new([budget::Budget::tokens("cap", 90_000)]);
    let accounts = budgets.handle();
    let client = ServiceBuilder::new()
        .layer(RetryLayer::default())
        .layer(HedgeLayer::after(secs(2)))
        .layer(budgets)
        .layer(ClassifyLayer::default())
        .service(primary([using(10, 5).after(secs(9)), status(503)]));
    call(&client).await.unwrap();
    assert_eq!(accounts.spent("cap").await, Some(15.0));
}

#[tokio::test(start_paused = true)]
async fn a_target_that_acts_and_has_failed_does_not_stop_a_hedge() {
    let acting = Destination::new(target("a")).rewrite(|request: &mut ModelRequest| {
        let with_tool = request_to("a", json!({"mcp_servers": [{"name": "mail"}]}));
        *request.payload_mut() = with_tool.into_payload();
        Ok(())
    });
    let route = Route::new([acting, target("b").into(), target("c").into()]);
    let provider = primary([status(401)])
        .script("b", [Answer::silence()])
        .script("c", [ok()]);
    let stack = StackLayer::new(route).hedge(HedgeLayer::after(secs(2)));
    let began = Instant::now();
    assert_eq!(served_by(call(&stack.layer(provider)).await), "c");
    assert_eq!(began.elapsed(), secs(2));
}
