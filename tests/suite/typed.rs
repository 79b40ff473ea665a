//! The whole stack on a client's own types.

use llm_tower::budget::{Budget, Price};
use llm_tower::call::{AsJson, PayloadView};
use llm_tower::classify::{Item, Whole};
use llm_tower::testing::FaultLayer;

use crate::common::*;

#[derive(Clone, serde::Serialize)]
struct Question {
    prompt: String,
    max_tokens: u32,
}

fn ask(prompt: &str) -> ModelRequest<Question> {
    ModelRequest::new(
        Target::route("chat"),
        Question {
            prompt: prompt.to_owned(),
            max_tokens: 100,
        },
    )
}

fn typed_stack(models: &str) -> StackLayer<Question, Whole<Usage>> {
    let route = Route::new(models.chars().map(|model| target(&model.to_string())));
    StackLayer::typed(route, |usage: &Usage| {
        Some(*usage).filter(|usage| usage.total() > 0)
    })
}

/// Answers after a second with this usage, and notes when each request came.
fn model(
    usage: Usage,
    times: &Arc<Mutex<Vec<Instant>>>,
) -> tower::util::BoxCloneSyncService<ModelRequest<Question>, Usage, BoxError> {
    let times = times.clone();
    tower::util::BoxCloneSyncService::new(service_fn(move |_| {
        times.lock().unwrap().push(Instant::now());
        async move {
            sleep(secs(1)).await;
            Ok(usage)
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_token_limit_holds_with_a_description_and_without() {
    let limits = Limits::default();
    let per_minute = Rate::per_minute(20_000);
    for limits in [limits.tokens(per_minute), limits.input_tokens(per_minute)] {
        let plain = || typed_stack("a").limiter(|_| RateLimitLayer::new(limits));
        for stack in [plain(), plain().view(AsJson)] {
            let times = Arc::default();
            let client = stack.layer(model(Usage::new(10_000, 0), &times));
            let began = Instant::now();
            let outcomes =
                join_all((0..100).map(|_| client.clone().oneshot(ask(&"word ".repeat(8_000)))))
                    .await;
            assert_eq!(outcomes.iter().flatten().count(), 100);
            for (before, &at) in times.lock().unwrap().iter().enumerate() {
                let allowed = 20_000.0 * (1.0 + (at - began).as_secs_f64() / 60.0);
                assert!(
                    10_000.0 * (before + 1) as f64 <= allowed + 1.0,
                    "call {before} at {:?}",
                    at - began
                );
            }
            assert!(began.elapsed() < secs(55 * 60), "{:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_reports_no_usage_is_not_held_to_one_call_a_minute() {
    let stack = typed_stack("a")
        .limiter(|_| RateLimitLayer::new(Limits::default().tokens(Rate::per_minute(20_000))));
    let client = stack.layer(model(Usage::default(), &Arc::default()));
    let all = join_all((0..100).map(|_| client.clone().oneshot(ask("Hi"))));
    assert_eq!(
        timeout(secs(5), all)
            .await
            .unwrap()
            .iter()
            .flatten()
            .count(),
        100
    );
}

#[tokio::test(start_paused = true)]
async fn calls_of_unknown_size_wait_only_for_the_first_answer() {
    let limits = Limits::default()
        .tokens(Rate::per_minute(20_000))
        .tokens(Rate::per_day(1_000_000));
    let stack = typed_stack("a").limiter(|_| RateLimitLayer::new(limits));
    let client = stack.layer(model(Usage::new(10, 20), &Arc::default()));
    let began = Instant::now();
    let outcomes =
        join_all((0..100).map(|_| client.clone().oneshot(ask("Hi").with_timeout(secs(30))))).await;
    assert_eq!(outcomes.iter().flatten().count(), 100);
    assert_eq!(began.elapsed(), secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_first_call_of_unknown_size_does_not_keep_out_its_own_probe() {
    let first_hangs = service_fn(|request: ModelRequest<Question>| async move {
        match request.target().model() {
            "a" => std::future::pending().await,
            _ => Ok::<_, BoxError>(Usage::new(1, 1)),
        }
    });
    let route = Route::new([target("a"), target("b")]).probe_with(|_| ask("Hi").into_payload());
    let limiter = RateLimitLayer::new(Limits::default().tokens(Rate::per_minute(20_000)));
    let stack = StackLayer::typed(route, |usage: &Usage| Some(*usage)).limiter(|_| limiter);
    let response = timeout(secs(40), stack.layer(first_hangs).oneshot(ask("Hi"))).await;
    assert_eq!(response.unwrap().unwrap().target().model(), "b");
}

#[tokio::test(start_paused = true)]
async fn a_description_gives_exact_holds_and_a_cost() {
    let budgets = BudgetLayer::new([Budget::tokens("cap", 10_000)])
        .price(target("a"), Price::per_million(3.0, 15.0));
    let client = typed_stack("a")
        .view(AsJson)
        .budget(budgets)
        .layer(model(Usage::new(10, 20), &Arc::default()));
    let all = join_all((0..50).map(|_| client.clone().oneshot(ask("Hi"))));
    for outcome in timeout(secs(2), all).await.unwrap() {
        assert_eq!(outcome.unwrap().cost(), Some(0.000_33));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_quotes_the_prompt_is_redacted() {
    const PROMPT: &str = "My password is correct horse battery staple";
    let complaint = format!("cannot answer `{PROMPT}`");
    let errors: [fn(String) -> BoxError; 2] = [Into::into, |text| {
        ModelError::new(Kind::InvalidRequest, text).into()
    }];
    for as_error in errors {
        let complaint = complaint.clone();
        let fail = move || std::future::ready(Err::<Usage, _>(as_error(complaint.clone())));
        let fail_too = fail.clone();
        let described = typed_stack("a")
            .view(AsJson)
            .layer(service_fn(move |_| fail()));
        let of_strings = StackLayer::typed(Route::new([target("a")]), |_: &Usage| None)
            .layer(service_fn(move |_| fail_too()));
        for error in [
            described.oneshot(ask(PROMPT)).await.unwrap_err(),
            of_strings
                .oneshot(ModelRequest::new(target("a"), PROMPT.to_owned()))
                .await
                .unwrap_err(),
        ] {
            let shown = format!(
                "{error:#} {error:?} {:?}",
                std::error::Error::source(&error)
            );
            assert!(shown.contains("cannot answer"), "{shown}");
            assert!(!shown.contains("horse"), "{shown}");
        }
    }
}

struct Probed;

impl PayloadView<Question> for Probed {
    fn text(&self, question: &Question) -> bytes::Bytes {
        question.prompt.clone().into()
    }

    fn probe(&self, _: &Question) -> Option<Question> {
        Some(ask("Say OK.").into_payload())
    }
}

#[tokio::test(start_paused = true)]
async fn a_description_gives_probes_and_circuits_that_tell_requests_apart() {
    let flawed = service_fn(|request: ModelRequest<Question>| async move {
        match (request.target().model(), &*request.payload().prompt) {
            ("h", _) => std::future::pending().await,
            ("a", "poison") => Err(ModelError::new(Kind::ServerError, "broken")),
            _ => Ok(Usage::new(1, 1)),
        }
    });
    let past_a_hang = typed_stack("hb")
        .view(Probed)
        .layer(flawed)
        .oneshot(ask("Hi"));
    assert_eq!(
        timeout(secs(40), past_a_hang)
            .await
            .unwrap()
            .unwrap()
            .target()
            .model(),
        "b"
    );

    let stack = typed_stack("ab").view(Probed);
    let client = stack.layer(flawed);
    for _ in 0..20 {
        client.clone().oneshot(ask("poison")).await.unwrap();
    }
    assert_eq!(
        client.oneshot(ask("Hi")).await.unwrap().target().model(),
        "a"
    );
}

#[tokio::test(start_paused = true)]
async fn it_reloads_and_reports_its_health() {
    let running = RunningStack::new(typed_stack("a"), model(Usage::new(1, 1), &Arc::default()));
    let client: ModelClient<Question, Usage> = running.client();
    call::check(&client);
    client.clone().oneshot(ask("Hi")).await.unwrap();
    running.reload(typed_stack("ba"));
    assert_eq!(
        client.oneshot(ask("Hi")).await.unwrap().target().model(),
        "b"
    );
    let health = running.stack().health().await;
    let successes = health.targets.iter().map(|it| it.circuit.success_streak);
    assert_eq!(successes.collect::<Vec<_>>(), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_stack_for_streams_shares_the_state_of_one_for_whole_answers() {
    let whole = typed_stack("ab");
    let streams = StackLayer::typed_stream(Route::new(["a", "b"].map(target)), |item: &Item| *item)
        .inherit(&whole);
    whole.circuits().take_out_of_service(&target("a"));
    let items =
        || futures_util::stream::iter([Item::Content, Item::End(None)].map(Ok::<_, BoxError>));
    let client = streams.layer(service_fn(
        move |_| async move { Ok::<_, BoxError>(items()) },
    ));
    let response = client.oneshot(ask("Hi")).await.unwrap();
    assert_eq!(response.target().model(), "b");
    assert_eq!(response.into_inner().count().await, 2);
}

#[tokio::test(start_paused = true)]
async fn faults_are_injected_into_a_typed_service() {
    let cases = [
        (throttle(7), Kind::RateLimited, Some(secs(7))),
        (
            Answer::error(429, "You exceeded your current quota."),
            Kind::QuotaExhausted,
            None,
        ),
        (Answer::reset().after(secs(1)), Kind::Network, None),
        (Answer::silence(), Kind::Timeout, None),
    ];
    for (fault, kind, wait) in cases {
        let faulty = FaultLayer::new(1)
            .fault(1.0, fault)
            .typed()
            .layer(model(Usage::new(1, 1), &Arc::default()));
        let error = typed_stack("a")
            .layer(faulty)
            .oneshot(ask("Hi").with_max_attempts(1))
            .await
            .unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (kind, wait));
    }
}
