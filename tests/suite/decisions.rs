use llm_tower::decision::{Decider, Decision};
use llm_tower::fallback::Cheapest;
use llm_tower::retry::Reason;

use crate::common::*;

fn decider(route: Route) -> Decider {
    Decider::new(RetryPolicy::default(), FallbackLayer::new(route), "chat")
}

#[test]
fn a_decision_needs_no_runtime_and_survives_serde() {
    let error = ModelError::new(Kind::RateLimited, "slow").with_retry_after(secs(60));
    let (alone, backed) = (
        decider(route("a")).decide(&error, &target("a"), &[], 0.0),
        decider(route("ab")).decide(&error, &target("a"), &[], 0.0),
    );
    assert_eq!(
        (alone.retry, alone.delay, alone.reason),
        (true, secs(60), Reason::StatedWait)
    );
    assert_eq!((backed.retry, backed.reason), (false, Reason::WaitTooLong));
    assert_eq!(
        json!(backed)["fallback"],
        json!({"provider": "acme", "model": "b"})
    );
    assert_eq!(
        serde_json::from_value::<Decision>(json!(backed)).unwrap(),
        backed
    );
}

fn random_route(random: &mut fastrand::Rng) -> Route {
    let cheapest = "abcde"
        .chars()
        .zip(1..)
        .fold(Cheapest::default(), |order, (model, price)| {
            order.price(
                target(&model.to_string()),
                budget::Price::per_million(price.into(), 0.0),
            )
        });
    let mut route = Route::default().on(Kind::ContextLength, [target("large")]);
    let mut models = "abcde"[..random.usize(1..=5)].chars().peekable();
    while models.peek().is_some() {
        let members: Vec<Target> = models
            .by_ref()
            .take(random.usize(1..4))
            .map(|model| target(&model.to_string()))
            .collect();
        route = route.pool_with(members, cheapest.clone());
    }
    route
}

#[tokio::test(start_paused = true)]
async fn the_decider_and_the_layers_take_the_same_path() {
    use Kind::*;
    let kinds = [
        Network,
        ServerError,
        Timeout,
        ToolCall,
        Authentication,
        ContextLength,
        ContentFiltered,
        RateLimited,
        Overloaded,
    ];
    let mut revisits = 0;
    for seed in 0..3_000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let failure = |_| match random.choice([0, 0, 0, 1, 20, 100, 900]).unwrap() {
            0 => ModelError::new(random.choice(kinds).unwrap(), "no"),
            wait => ModelError::new(RateLimited, "wait")
                .with_retry_after(secs(wait) + ms(random.u64(..100))),
        };
        let failures: Vec<ModelError> = (0..400).map(failure).collect();
        let route = random_route(random);
        let script = Arc::new(Mutex::new(failures.clone().into_iter()));
        let failing = service_fn(move |_| {
            std::future::ready(Err::<http::Response<String>, _>(
                script.lock().unwrap().next().unwrap(),
            ))
        });
        let steady =
            |policy: RetryPolicy, kind| policy.on(kind, Strategy::for_kind(kind).jitter(0.0));
        let policy = kinds.into_iter().fold(RetryPolicy::default(), steady);
        let client = FallbackLayer::new(route.clone())
            .layer(RetryLayer::new(policy.clone()).layer(ClassifyLayer::default().layer(failing)));
        let taken = call(&client).await.unwrap_err();

        let decider = Decider::new(policy, FallbackLayer::new(route), "chat");
        let mut decided = Vec::new();
        let mut next = Some(decider.first(&request(), 0.0));
        while let Some(Ok(addressed)) = next {
            // An executor stores each failure, and decides in a later step.
            let stored = serde_json::from_value(json!(failures[decided.len()])).unwrap();
            let decision = decider.decide(&stored, addressed.target(), &decided, 0.0);
            next = decider.apply(&decision, &request());
            let mut attempt = decision.attempt;
            // The layers drew their own jitter, which can change whose wait ends first.
            let own = taken.attempts().get(decided.len()).map(|it| &it.action);
            if let (Action::Retried(delay), Some(Action::Retried(own))) = (&mut attempt.action, own)
            {
                assert!(own.abs_diff(*delay) <= secs(1), "seed {seed}: {taken:#}");
                *delay = *own;
            }
            decided.push(attempt);
        }
        let path = |attempts: &[Attempt]| {
            let step = |it: &Attempt| {
                format!(
                    "{}{}",
                    it.target.model(),
                    if matches!(it.action, Action::Retried(_)) {
                        "+"
                    } else {
                        " "
                    }
                )
            };
            attempts.iter().map(step).collect::<String>()
        };
        assert_eq!(
            path(taken.attempts()),
            path(&decided),
            "seed {seed}: {taken:#}"
        );
        revisits += path(&decided).matches("a ").count().saturating_sub(1);
    }
    assert!(revisits > 500, "{revisits}");
}

#[tokio::test]
async fn a_decision_is_applied_in_one_call_and_a_stored_error_is_whole() {
    let host = |name: &str| {
        Provider::new(name, &format!("https://{name}.example/v1"))
            .unwrap()
            .api_key(name)
            .unwrap()
    };
    let decider = decider(Route::new([
        host("one").model("a"),
        host("two").api(Api::OpenAiChat).model("b"),
    ]));
    let mendable = Answer::error(400, "Unsupported parameter: 'seed'");
    let provider = primary([mendable, status(503), status(401)]);
    let client = StackLayer::default().layer(provider.clone());

    let first = decider.first(&request_to("a", json!({"seed": 1})), 0.0);
    let unretried = send(&client, first.unwrap()).await.unwrap_err();
    let actions = unretried.attempts().iter().map(|attempt| &attempt.action);
    assert!(
        actions.eq(&[Action::Mended, Action::Stopped]),
        "{unretried:#}"
    );

    let error = send(&client, decider.first(&request(), 0.0).unwrap())
        .await
        .unwrap_err();
    let stored: ModelError = serde_json::from_value(json!(error)).unwrap();
    assert_eq!(
        (format!("{stored:?}"), stored.response().unwrap().body()),
        (format!("{error:?}"), error.response().unwrap().body())
    );
    let decision = decider.decide(&stored, stored.target().unwrap(), &[], 0.0);
    send(
        &client,
        decider.apply(&decision, &request()).unwrap().unwrap(),
    )
    .await
    .unwrap();
    let sent = provider.received("b").remove(0).request;
    assert_eq!(
        (sent.uri().host(), &sent_json(&provider, "b")["model"]),
        (Some("two.example"), &json!("b"))
    );
    assert_eq!(sent.headers()["authorization"], "Bearer two");

    let with_state = request_to("a", json!({"container": "of-one"}));
    assert_eq!(
        decider
            .apply(&decision, &with_state)
            .unwrap()
            .unwrap_err()
            .code(),
        "unsupported_request"
    );
}

#[tokio::test]
async fn a_decider_keeps_to_an_affinity_and_to_the_maker_of_stored_state() {
    let member = |name: &str| {
        let provider = Provider::new(name, &format!("https://{name}.example/v1"));
        provider.unwrap().api_key(name).unwrap().model(name)
    };
    let decider = decider(Route::default().pool([member("a"), member("b")]));
    let firsts = |request: &ModelRequest| -> Vec<_> {
        let randoms = (0..20).map(|step| f64::from(step) / 20.0);
        randoms
            .map(|random| decider.first(request, random))
            .collect()
    };
    let with_affinity = firsts(&request().with_affinity("one"));
    let chosen = with_affinity[0].as_ref().unwrap().target();
    assert!(
        with_affinity
            .iter()
            .flatten()
            .all(|it| it.target() == chosen)
    );

    let asking = |body| ModelRequest::json("/responses", &body).unwrap();
    let to_b = firsts(&asking(json!({"model": "chat", "input": "Hi"})))
        .into_iter()
        .flatten()
        .find(|request| request.target().model() == "b");
    let output = json!([{"type": "message", "content": [{"type": "output_text", "text": "B"}]}]);
    let answer =
        json!({"id": "resp_1", "object": "response", "status": "completed", "output": output});
    let provider = primary([ok()]).script("b", [Answer::raw(200, answer.to_string())]);
    send(&StackLayer::default().layer(provider), to_b.unwrap())
        .await
        .unwrap();

    let next = asking(json!({"model": "chat", "input": "And?", "previous_response_id": "resp_1"}));
    let sendable: Vec<_> = firsts(&next).into_iter().flatten().collect();
    assert!(!sendable.is_empty() && sendable.iter().all(|it| it.target().model() == "b"));
}
