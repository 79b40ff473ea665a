//! The snapshot of a stack, and targets that are out of service.

use llm_tower::budget::{Budget, Price};

use crate::common::*;

#[tokio::test(start_paused = true)]
async fn one_snapshot_shows_every_target_called_or_not() {
    let budgets = BudgetLayer::new([Budget::money("all", 10.0)])
        .price(target("*"), Price::per_million(1e3, 0.0));
    let stack = stack("abc")
        .budget(budgets)
        .limiter(|layer| layer.limit(target("c"), Limits::default().requests(Rate::per_minute(7))));
    let provider =
        primary([Answer::error(401, "Revoked.")]).script("b", [using(100, 20).after(secs(2))]);
    let client = stack.layer(provider);
    for number in 0..4 {
        send(&client, numbered(number)).await.unwrap();
    }

    let health = json!(stack.health().await);
    let [a, b, c] = &health["targets"].as_array().unwrap()[..] else {
        panic!("{health}")
    };
    assert_eq!(
        [&a["model"], &a["circuit"]["state"], &a["cause"]],
        ["a", "open", "authentication: Revoked."]
    );
    assert_eq!(
        (&b["latency"]["secs"], &b["spend"]),
        (&json!(2), &json!({"tokens": 480, "cost": 0.4}))
    );
    assert_eq!(
        (&c["limits"]["requests"], &c["latency"]),
        (&json!(7.0), &Value::Null)
    );
    assert_eq!(
        health["budgets"],
        json!([{"name": "all", "cap": 10.0, "spent": 0.4}])
    );
}

#[tokio::test(start_paused = true)]
async fn a_target_stays_out_of_service_through_a_reload_until_it_is_put_back() {
    let keyed = || {
        StackLayer::new(Route::new([
            target("a").with_credential("key"),
            target("b"),
        ]))
    };
    let running = RunningStack::new(keyed(), primary([ok()]));
    let client = running.client();
    running.stack().circuits().take_out_of_service(&target("a"));
    running.reload(keyed());
    sleep(secs(86_400)).await;
    let response = call(&client).await.unwrap();
    assert_eq!(
        (response.target().model(), &*response.attempts()[0].code),
        ("b", "out_of_service")
    );
    assert!(!running.stack().health().await.targets[0].is_in_service);

    running.stack().circuits().put_back(&target("a"));
    assert_eq!(served_by(call(&client).await), "a");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_queued_leaves_a_target_that_goes_out_of_service() {
    let stack = stack("ab").limiter(|_| {
        RateLimitLayer::new(Limits::default().requests(Rate::per_minute(60).burst(1)))
    });
    let client = stack.layer(primary([ok()]));
    call(&client).await.unwrap();
    let queued = start(&client, request()).await;
    stack.circuits().take_out_of_service(&target("a"));
    assert_eq!(served_by(queued.await.unwrap()), "b");
}
