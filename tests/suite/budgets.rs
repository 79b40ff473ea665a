use llm_tower::budget::{Budget, Price};

use crate::common::*;

fn budgeted(models: &str, budget: Budget) -> StackLayer {
    stack(models).budget(BudgetLayer::new([budget]))
}

async fn spent(stack: &StackLayer) -> f64 {
    stack.accounts().unwrap().spent("cap").await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_cannot_overshoot_together() {
    let (stack, provider) = (
        budgeted("ab", Budget::tokens("cap", 1_000)),
        primary([using(250, 0).after(secs(1))]),
    );
    let client = stack.layer(provider.clone());
    let outcomes = join_all((0..10).map(|_| send(&client, costing(300)))).await;
    assert_eq!(
        (
            outcomes.iter().flatten().count(),
            spent(&stack).await,
            provider.calls("b")
        ),
        (3, 750.0, 0)
    );
    assert!(
        outcomes
            .iter()
            .filter_map(|it| it.as_ref().err())
            .all(|error| error.code() == "budget_exceeded")
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_with_no_output_cap_holds_the_configured_maximum() {
    let stack =
        stack("a").budget(BudgetLayer::new([Budget::tokens("cap", 9_000)]).max_output(2_000));
    let running = start(
        &stack.layer(primary([ok().after(secs(1))])),
        request().with_estimate(Estimate::exact(7)),
    )
    .await;
    assert_eq!(spent(&stack).await, 2_007.0);
    running.await.unwrap().unwrap();
    assert_eq!(spent(&stack).await, 15.0);
}

#[tokio::test(start_paused = true)]
async fn of_several_output_caps_the_largest_is_held() {
    for fields in [
        json!({"max_tokens": 600, "options": {"max_completion_tokens": 1}}),
        json!({"max_tokens": 600, "max_completion_tokens": 1}),
        json!({"max_tokens": 6e2, "options": {"num_predict": 1}}),
        json!({"max_tokens": 100, "n": 6, "options": {"n": "2"}}),
    ] {
        let stack = budgeted("a", Budget::tokens("cap", 9_000));
        let client = stack.layer(primary([ok().after(secs(1))]));
        let _running = start(&client, request_to("a", fields.clone())).await;
        assert!((600.0..700.0).contains(&spent(&stack).await), "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn rejections_are_free_and_a_broken_answer_is_charged_as_far_as_it_got() {
    let failing_after = |tokens: &[&'static str]| {
        Answer::partial_stream(tokens.to_vec()).event(json!({"error": "Busy"}))
    };
    let free = [status(500), status(200), failing_after(&[])].map(|answer| (answer, 0.0));
    let billed = [
        (failing_after(&["a"]), 91.0),
        (Answer::partial_stream(["a"]), 91.0),
        (Answer::silence(), 100.0),
    ];
    for (answer, cost) in free.into_iter().chain(billed) {
        let budget = BudgetLayer::new([Budget::tokens("cap", 1_000)]);
        let stack = StackLayer::new(route("a").probe(false)).budget(budget);
        let request = request()
            .with_estimate(Estimate::exact(90).with_output_cap(10))
            .with_max_attempts(1);
        if let Ok(mut response) = send(&stack.layer(primary([answer])), request).await {
            response.body_mut().bytes().await.unwrap_err();
        }
        assert_eq!(spent(&stack).await, cost);
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_money_budget_falls_back_to_the_cheaper_model_until_its_period_ends() {
    let budget = Budget::money("cap", 5.0)
        .for_target(target("a"))
        .every(secs(3_600));
    let layer =
        BudgetLayer::new([budget]).price(target("a"), Price::per_million(2_000.0, 10_000.0));
    let stack = StackLayer::new(route("a").on(Kind::BudgetExceeded, [target("b")])).budget(layer);
    let client = stack.layer(primary([using(1_000, 200)]));
    assert_eq!(
        [
            send(&client, costing(1_000)).await,
            send(&client, costing(1_000)).await
        ]
        .map(served_by),
        ["a", "b"]
    );
    assert_eq!(spent(&stack).await, 4.0);
    sleep(secs(3_600)).await;
    assert_eq!(served_by(send(&client, costing(1_000)).await), "a");
}

#[tokio::test(start_paused = true)]
async fn money_is_never_spent_at_an_unknown_price() {
    let error = call(&budgeted("a", Budget::money("cap", 5.0)).layer(primary([ok()])))
        .await
        .unwrap_err();
    assert_eq!(
        error.message(),
        "the budget `cap` counts money, and acme/a has no valid price"
    );
}

#[tokio::test(start_paused = true)]
async fn each_tenant_has_an_account() {
    let stack = budgeted("a", Budget::tokens("cap", 100).per_tenant());
    let client = stack.layer(primary([using(60, 0)]));
    for (tenant, fits) in [
        ("one", true),
        ("one", false),
        ("two", true),
        ("one:x", true),
    ] {
        assert_eq!(
            send(&client, costing(60).with_tenant(tenant)).await.is_ok(),
            fits
        );
    }
    assert_eq!(
        stack
            .accounts()
            .unwrap()
            .spent_by_tenant("cap", "two")
            .await,
        Some(60.0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_child_spends_its_parents_run_budget() {
    let stack = budgeted("a", Budget::tokens("cap", 100).per_run());
    let (client, run) = (stack.layer(primary([using(60, 0)])), Scope::new());
    run.child().run(send(&client, costing(60))).await.unwrap();
    assert_eq!(
        send(&client, costing(60).with_scope(&run))
            .await
            .unwrap_err()
            .kind(),
        Kind::BudgetExceeded
    );
    send(&client, costing(60).with_scope(&Scope::new()))
        .await
        .unwrap();
    assert_eq!(
        stack.accounts().unwrap().spent_by_run("cap", &run).await,
        Some(60.0)
    );
}

#[tokio::test(start_paused = true)]
async fn queued_calls_hold_nothing() {
    let stack = budgeted("a", Budget::tokens("cap", 50_000))
        .limiter(|_| RateLimitLayer::new(Limits::default().concurrency(8)));
    let client = stack.layer(primary([ok().after(secs(1))]));
    assert!(
        join_all((0..200).map(|_| call(&client)))
            .await
            .iter()
            .all(Result::is_ok)
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_with_no_usage_is_charged_for_its_text() {
    let stack = budgeted("a", Budget::tokens("cap", 50_000));
    let answer = Answer::partial_stream(["word"; 9_000])
        .event(json!({"choices": [{"finish_reason": "stop"}]}));
    let request = request().with_estimate(Estimate::exact(7));
    send(&stack.layer(primary([answer])), request)
        .await
        .unwrap()
        .body_mut()
        .bytes()
        .await
        .unwrap();
    assert_eq!(spent(&stack).await, 9_007.0);
}

#[tokio::test(start_paused = true)]
async fn a_large_call_that_waits_is_not_overtaken_for_ever() {
    let client =
        budgeted("a", Budget::tokens("cap", 1_000)).layer(primary([using(1, 0).after(secs(1))]));
    let small_calls = at_intervals(ms(300), 100, |_| is_served(&client, costing(200)));
    let large_call = async {
        sleep(secs(2)).await;
        send(&client, costing(900).with_timeout(secs(3))).await
    };
    let (small, large) = tokio::join!(small_calls, large_call);
    assert!(large.is_ok() && success_rate(&small) == 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_batch_larger_than_its_holds_allow_is_served_whole() {
    let client =
        budgeted("a", Budget::tokens("cap", 100_000)).layer(primary([ok().after(secs(1))]));
    let outcomes = join_all((0..2_000).map(|_| call(&client))).await;
    assert!(outcomes.iter().all(Result::is_ok));
}
