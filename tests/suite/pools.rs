use crate::common::*;

/// A pool of `a` and `b` with these weights, then `c`.
fn pooled(weights: [u32; 2]) -> StackLayer {
    let members = ["a", "b"]
        .into_iter()
        .zip(weights)
        .map(|(model, weight)| Destination::new(target(model)).weight(weight));
    StackLayer::new(Route::default().pool(members).then(target("c")))
}

#[tokio::test(start_paused = true)]
async fn members_are_chosen_by_weight() {
    fastrand::seed(1);
    let provider = primary([ok()]);
    let client = pooled([3, 1]).layer(provider.clone());
    join_all((0..1_000).map(|_| call(&client))).await;
    assert!(
        (700..800).contains(&provider.calls("a"))
            && provider.calls("a") + provider.calls("b") == 1_000
    );
}

#[tokio::test(start_paused = true)]
async fn a_dead_throttled_or_full_member_is_passed_over_without_delay() {
    for answer in [status(401), status(503), throttle(2), ok()] {
        let one = Limits::default().requests(Rate::per_minute(30).burst(1));
        let (client, began) = (
            pooled([1, 0])
                .limiter(|it| it.limit(target("a"), one))
                .layer(primary([answer])),
            Instant::now(),
        );
        call(&client).await.unwrap();
        assert_eq!(
            (served_by(call(&client).await), began.elapsed()),
            ("b".into(), Duration::ZERO)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_briefly_busy_pool_is_waited_for_before_the_next_step() {
    let provider = primary([throttle(9), ok()])
        .script("b", [throttle(2), ok()])
        .script("c", [ok()]);
    assert_eq!(served_by(call(&pooled([1, 1]).layer(provider)).await), "b");
}

#[tokio::test(start_paused = true)]
async fn an_affinity_key_stays_on_one_member_while_it_lives() {
    let (healthy, mut homes) = (pooled([1, 1]).layer(primary([ok()])), Vec::new());
    for key in (0..40).map(|number| number.to_string()) {
        let served = join_all((0..5).map(|_| send(&healthy, request().with_affinity(&key)))).await;
        let served: Vec<_> = served.into_iter().map(served_by).collect();
        assert!(served.iter().all(|model| *model == served[0]));
        homes.push(served[0].clone());
        assert_eq!(
            served_by(
                send(
                    &pooled([1, 1]).layer(primary([status(401)])),
                    request().with_affinity(key)
                )
                .await
            ),
            "b"
        );
    }
    assert!((10..30).contains(&homes.iter().filter(|model| *model == "a").count()));
}

#[tokio::test(start_paused = true)]
async fn slow_members_get_few_calls_and_enough_to_show_their_recovery() {
    fastrand::seed(1);
    let began = Instant::now();
    let provider = primary([ok().after(ms(200))])
        .script("b", [ok().after(secs(1))])
        .respond("c", move |_| {
            ok().after(if began.elapsed() < secs(120) {
                secs(6)
            } else {
                ms(200)
            })
        });
    let client =
        StackLayer::new(Route::default().pool(["a", "b", "c"].map(target))).layer(provider.clone());
    let calls = steady_load(&client, 5, 600).await;
    let mean = calls.iter().flatten().sum::<f64>() / 600.0;
    assert!(success_rate(&calls) == 1.0 && mean <= 1.0, "{mean}");

    steady_load(&client, 5, 1_500).await;
    let before = provider.calls("c");
    steady_load(&client, 5, 300).await;
    assert!(provider.calls("c") - before > 100);
}

#[tokio::test(start_paused = true)]
async fn a_member_with_many_calls_waiting_gets_few_more() {
    fastrand::seed(1);
    let provider = primary([Answer::silence()]).script("b", [ok()]);
    let route = Route::default().pool(["a", "b"].map(target)).race(false);
    steady_load(&StackLayer::new(route).layer(provider.clone()), 10, 400).await;
    assert!(provider.calls("a") < 70, "{}", provider.calls("a"));
}

#[tokio::test(start_paused = true)]
async fn weights_and_affinity_hold_among_members_that_are_about_as_quick() {
    fastrand::seed(1);
    let answer = |_: &_| ok().after(usual_latency());
    let provider = primary([]).respond("a", answer).respond("b", answer);
    let client = pooled([3, 1]).layer(provider.clone());
    steady_load(&client, 20, 2_000).await;
    assert!(
        (1_430..1_570).contains(&provider.calls("a")),
        "{}",
        provider.calls("a")
    );

    let served = join_all((0..200).map(|_| send(&client, request().with_affinity("chat-7")))).await;
    let mut served: Vec<_> = served.into_iter().map(served_by).collect();
    served.dedup();
    assert_eq!(served.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_cheapest_member_serves_until_it_cannot() {
    let order = fallback::Cheapest::default()
        .price(target("b"), budget::Price::per_million(3.0, 15.0))
        .price(target("c"), budget::Price::per_million(1.0, 5.0));
    let route = Route::default().pool_with(["a", "b", "c"].map(target), order);
    let client =
        StackLayer::new(route).layer(primary([ok()]).script("c", [ok(), ok(), status(503)]));
    for model in ["c", "c", "b"] {
        assert_eq!(served_by(call(&client).await), model);
    }
}
