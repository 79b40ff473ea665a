//! A cap against a provider that keeps its own bill, at $3 and $15 a million tokens.

use llm_tower::budget::{Budget, Price};

use crate::common::*;

const CAP: f64 = 5.0;

fn dollars(input: u32, output: u32) -> f64 {
    (3.0 * f64::from(input) + 15.0 * f64::from(output)) / 1e6
}

fn budgets(cap: f64) -> BudgetLayer {
    BudgetLayer::new([Budget::money("cap", cap)]).price(target("*"), Price::per_million(3.0, 15.0))
}

/// Nine tenths of the cap are spent, and it is passed by one call at most.
#[track_caller]
fn assert_held(bill: f64, cap: f64, one_call: f64) {
    assert!(
        (0.9 * cap..=cap + one_call).contains(&bill),
        "{bill} of {cap}"
    );
}

#[tokio::test(start_paused = true)]
async fn requests_with_no_output_cap_hold_it_for_each_choice_and_prompt() {
    let mut listed = request_to("a", json!({"prompt": vec!["Hi"; 20]}));
    *listed.payload_mut().uri_mut() = "/v1/completions".parse().unwrap();
    let cases = [
        (request(), 60_000, 25.0),
        (request_to("a", json!({"n": 8})), 8 * 10_000, CAP),
        (listed, 20 * 4_000, CAP),
    ];
    for (request, output, cap) in cases {
        let provider = primary([using(10, output).after(secs(400))]);
        let client = stack("a").budget(budgets(cap)).layer(provider.clone());
        join_all((0..500).map(|_| {
            send(
                &client,
                ModelRequest::new(target("a"), request.payload().clone()),
            )
        }))
        .await;
        let one_call = dollars(10, output);
        assert_held(provider.calls("a") as f64 * one_call, cap, one_call);
    }
}

#[tokio::test(start_paused = true)]
async fn an_output_cap_counts_for_each_prompt_and_embeddings_hold_no_output() {
    let cases = [
        (
            "/v1/completions",
            json!({"prompt": ["a", "b", "c"], "max_tokens": 1_000, "best_of": 2}),
            6_000.0,
        ),
        ("/v1/embeddings", json!({"input": "a"}), 0.0),
    ];
    for (path, fields, output) in cases {
        let stack = stack("a").budget(BudgetLayer::new([Budget::tokens("cap", 1 << 30)]));
        let mut request = request_to("a", fields);
        *request.payload_mut().uri_mut() = path.parse().unwrap();
        let _running = start(&stack.layer(primary([Answer::silence()])), request).await;
        let held = stack.accounts().unwrap().spent("cap").await.unwrap();
        assert!((output..output + 100.0).contains(&held), "{path}: {held}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_that_a_mend_has_learned_takes_the_place_of_the_default() {
    let too_long = Answer::error(
        400,
        "max_tokens is too large: 50000. This model supports at most 8192 completion tokens.",
    );
    let stack = stack("a").budget(BudgetLayer::new([Budget::tokens("cap", 1 << 30)]));
    let client = stack.layer(primary([too_long, ok(), Answer::silence()]));
    send(&client, request_to("a", json!({"max_tokens": 50_000})))
        .await
        .unwrap();
    let _running = start(&client, request().with_estimate(Estimate::exact(0))).await;
    assert_eq!(
        stack.accounts().unwrap().spent("cap").await,
        Some(15.0 + 8_192.0)
    );
}

#[tokio::test(start_paused = true)]
async fn what_a_target_has_billed_beyond_a_hold_raises_later_ones() {
    let image = json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}});
    let with_images =
        |count| json!({"max_tokens": 100, "messages": [{"content": vec![&image; count]}]});
    let reasoning = (json!({"max_tokens": 100}), using(10, 12_000));
    let cases = [
        (
            reasoning.clone(),
            reasoning,
            dollars(10, 12_000),
            dollars(10, 12_000),
        ),
        (
            (with_images(1), using(25_000, 100)),
            (with_images(4), using(100_000, 100)),
            dollars(25_000, 100),
            dollars(100_000, 100),
        ),
    ];
    for ((first, first_answer), (later, later_answer), first_cost, later_cost) in cases {
        let provider = primary([first_answer, later_answer.after(secs(1))]);
        let client = stack("a").budget(budgets(CAP)).layer(provider.clone());
        send(&client, request_to("a", first)).await.unwrap();
        join_all((0..300).map(|_| send(&client, request_to("a", later.clone())))).await;
        assert_held(
            first_cost + (provider.calls("a") - 1) as f64 * later_cost,
            CAP,
            later_cost,
        );
    }
}

/// Bills 100 tokens for each second that a request is open, when that ends.
struct Writing(Arc<Mutex<f64>>, Instant);

impl Drop for Writing {
    fn drop(&mut self) {
        *self.0.lock().unwrap() += dollars(0, (100.0 * self.1.elapsed().as_secs_f64()) as u32);
    }
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_attempt_is_charged_for_the_time_that_it_ran() {
    for one_long_in in [5, 1] {
        let bill = Arc::new(Mutex::new(0.0));
        let books = bill.clone();
        let provider = service_fn(move |request: ModelRequest| {
            let writing = Writing(books.clone(), Instant::now());
            let number = serde_json::from_slice::<Value>(request.payload().body()).unwrap()["seed"]
                .as_u64()
                .unwrap();
            let seconds = if number.is_multiple_of(one_long_in) {
                600
            } else {
                3
            };
            let answer = primary([using(0, 100 * seconds).after(secs(seconds.into()))]);
            async move {
                let _writing = writing;
                answer.oneshot(request).await
            }
        });
        let client = StackLayer::new(route("a").probe(false).race(false))
            .budget(budgets(CAP))
            .layer(provider);
        for number in 1..1_000 {
            _ = timeout(secs(60), send(&client, numbered(number))).await;
        }
        let bill = *bill.lock().unwrap();
        assert!(
            (0.6 * CAP..=CAP + dollars(0, 6_000)).contains(&bill),
            "{bill}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_payload_that_cannot_be_measured_counts_as_of_unknown_size() {
    let model = service_fn(|_: ModelRequest<String>| async {
        sleep(secs(1)).await;
        Ok::<_, BoxError>(Usage::new(150_000, 0))
    });
    let classify = ClassifyLayer::typed(|usage: &Usage| Some(*usage));
    let client = budgets(1.0).layer(classify.layer(model));
    let ask = |_| {
        client
            .clone()
            .oneshot(ModelRequest::new(target("a"), "A long book".to_owned()))
    };
    let served = join_all((0..100).map(ask)).await.iter().flatten().count();
    assert_held(served as f64 * 0.45, 1.0, 0.45);
}

#[tokio::test(start_paused = true)]
async fn a_calls_own_hold_blocks_neither_its_probe_nor_its_backup() {
    for (deadline, seconds) in [(None, 36), (Some(secs(8)), 8)] {
        let client = stack("ab")
            .budget(budgets(1.0))
            .layer(primary([Answer::silence()]));
        let request = deadline
            .into_iter()
            .fold(request(), ModelRequest::with_timeout);
        let outcome = timeout(secs(seconds), send(&client, request)).await;
        assert_eq!(served_by(outcome.unwrap()), "b");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_that_goes_alone_keeps_its_target_and_others_wait_for_it() {
    let provider = primary([ok().after(secs(900))]);
    let client = stack("ab").budget(budgets(1.0)).layer(provider.clone());
    let outcomes = join_all((0..3).map(|_| call(&client))).await;
    assert_eq!(
        outcomes.into_iter().map(served_by).collect::<Vec<_>>(),
        ["a"; 3]
    );
    assert_eq!(provider.calls("a"), 3);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_room_are_not_sent_to_a_target_that_has_fallen_silent() {
    let provider = primary([Answer::silence()]);
    let client = stack("ab").budget(budgets(CAP)).layer(provider.clone());
    let outcomes = join_all((0..200).map(|_| call(&client))).await;
    assert_eq!(outcomes.iter().flatten().count(), 200);
    assert_eq!(provider.calls("a"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_attempt_makes_room_for_its_copy() {
    let quick = || ok().after(secs(1));
    let script = std::iter::repeat_with(quick)
        .take(50)
        .chain([Answer::silence(), quick()]);
    let client = stack("a").budget(budgets(1.0)).layer(primary(script));
    for _ in 0..51 {
        timeout(secs(60), call(&client)).await.unwrap().unwrap();
    }
}
