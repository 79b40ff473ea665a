//! Each tenant's own caps, limits and keys.

use llm_tower::budget::Budget;
use llm_tower::tenant::{TenantLayer, Tenants, Terms};

use crate::common::*;

fn with_terms(
    stack: StackLayer,
    terms: impl Fn(&str) -> Terms + Send + Sync + 'static,
) -> StackLayer {
    stack.tenants(TenantLayer::new(terms))
}

async fn served(client: &ModelClient, tenant: &str, calls: usize) -> usize {
    let outcomes =
        join_all((0..calls).map(|_| send(client, costing(100).with_tenant(tenant)))).await;
    outcomes.iter().filter(|outcome| outcome.is_ok()).count()
}

#[tokio::test(start_paused = true)]
async fn each_tenant_has_its_own_cap_and_a_misnamed_one_is_an_error() {
    let terms = |tenant: &str| match tenant {
        "large" => Terms::default().cap("monthly", 500.0),
        "shut" => Terms::default().cap("monthly", 0.0),
        "typo" => Terms::default().cap("montly", 1.0),
        _ => Terms::default(),
    };
    let budgets = BudgetLayer::new([Budget::tokens("monthly", 200).per_tenant()]);
    let client = with_terms(stack("a"), terms)
        .budget(budgets)
        .layer(primary([using(100, 0)]));
    for (tenant, calls) in [("large", 5), ("usual", 2), ("shut", 0)] {
        assert_eq!(served(&client, tenant, 9).await, calls, "{tenant}");
    }
    let spent = send(&client, costing(100).with_tenant("large"))
        .await
        .unwrap_err()
        .for_end_user();
    assert_eq!(
        (spent.code(), spent.message()),
        ("budget_exceeded", "Your usage cap has been reached.")
    );

    let no_budgets = with_terms(stack("a"), terms).layer(primary([ok()]));
    for client in [client, no_budgets] {
        let error = send(&client, request().with_tenant("typo"))
            .await
            .unwrap_err();
        assert!(error.message().contains("`montly`"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_rate_limit_counts_calls_once_and_outlasts_a_reload() {
    let limited = || {
        with_terms(stack("ab"), |tenant| match tenant {
            "requests" => Terms::default().requests(Rate::per_minute(3)),
            "tokens" => Terms::default().tokens(Rate::per_minute(400)),
            "slots" => Terms::default().concurrency(2),
            "nothing" => Terms::default().requests(Rate::per_minute(0)),
            _ => Terms::default(),
        })
    };
    let running = RunningStack::new(
        limited(),
        primary([status(400)]).script("b", [using(100, 50).after(ms(10))]),
    );
    let client = running.client();
    for (tenant, calls) in [
        ("requests", 3),
        ("tokens", 4),
        ("slots", 2),
        ("nothing", 0),
        ("free", 9),
    ] {
        assert_eq!(served(&client, tenant, 9).await, calls, "{tenant}");
    }
    running.reload(limited());
    assert_eq!(served(&client, "slots", 9).await, 2);
    for (tenant, wait) in [("requests", "20"), ("tokens", "45")] {
        let error = send(&client, costing(100).with_tenant(tenant))
            .await
            .unwrap_err();
        let response = error.for_end_user().to_http();
        assert_eq!(
            (error.code(), response.status().as_u16()),
            ("tenant_limited", 429)
        );
        assert_eq!(response.headers()["retry-after"], wait);
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenants_dead_or_throttled_key_never_touches_another() {
    let acme = Provider::new("acme", "http://acme/v1")
        .unwrap()
        .api_key("key-operator")
        .unwrap();
    let provider = ScriptedProvider::default().respond("a", |received| {
        match received.request.headers()["authorization"]
            .to_str()
            .unwrap()
        {
            "Bearer key-dead" => Answer::error(401, "key-dead is revoked"),
            "Bearer key-busy" => throttle(600),
            "Bearer key-operator" | "Bearer key-good" => ok(),
            other => panic!("{other}"),
        }
    });
    let shared = Limits::default().requests(Rate::per_minute(1_000));
    let stack = StackLayer::new(Route::new([acme.model("a")]))
        .limiter(|layer| layer.shared_limit("all", [acme.target("a")], shared));
    let client = with_terms(stack, |tenant| match tenant {
        "keyless" => Terms::default(),
        _ => Terms::default()
            .key("acme", &format!("key-{tenant}"))
            .unwrap(),
    })
    .layer(provider);

    for (tenant, seed) in ["dead", "busy"].into_iter().cycle().zip(0..20) {
        let error = send(&client, numbered(seed).with_tenant(tenant))
            .await
            .unwrap_err();
        assert!(!format!("{error:?}").contains("key-"), "{error:?}");
    }
    let began = Instant::now();
    for tenant in ["good", "keyless"] {
        let response = send(&client, request().with_tenant(tenant)).await.unwrap();
        assert!(response.attempts().is_empty());
    }
    assert_eq!(began.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_key_for_an_unknown_provider_never_leaves_the_operator_to_pay() {
    let stack = StackLayer::new(Route::new([
        operators("acme", "a"),
        operators("spare", "b"),
    ]));
    let provider = primary([ok()]);
    let terms = |tenant: &str| {
        let with_key = |terms: Terms, name| terms.key(name, "key-tenant").unwrap();
        tenant.split(' ').fold(Terms::default(), with_key)
    };
    let client = with_terms(stack, terms).layer(provider.clone());

    let error = send(&client, request().with_tenant("acne"))
        .await
        .unwrap_err();
    assert!(error.message().contains("`acne`"), "{error}");
    assert_eq!(
        served_by(send(&client, request().with_tenant("acne spare")).await),
        "b"
    );
    assert_eq!(provider.calls("a"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_with_no_route_is_sent_only_with_its_tenants_key() {
    let terms = |tenant: &str| match tenant {
        "own" => Terms::default().key("acme", "key-tenant").unwrap(),
        _ => Terms::default(),
    };
    let provider = primary([ok()]);
    let client = with_terms(StackLayer::default(), terms).layer(provider.clone());
    let with_key = |key: &str, tenant: &str| {
        let mut request = request().with_tenant(tenant);
        let headers = request.payload_mut().headers_mut();
        headers.insert("authorization", format!("Bearer {key}").parse().unwrap());
        request
    };

    for request in [
        with_key("key-operator", "own"),
        request().with_tenant("own"),
    ] {
        let error = send(&client, request).await.unwrap_err();
        assert_eq!(error.code(), "unknown_provider");
        assert!(error.message().contains("takes no route"), "{error}");
    }
    assert_eq!(provider.calls("a"), 0);

    send(&client, with_key("key-tenant", "own")).await.unwrap();
    send(&client, with_key("key-operator", "other"))
        .await
        .unwrap();
    assert_eq!(provider.calls("a"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_destination_of_the_applications_own_must_place_the_tenants_key() {
    let terms = |_: &str| Terms::default().key("acme", "key-tenant").unwrap();
    let bare = Destination::new(target("a"));
    let unrelated = bare.clone().rewrite(|_| Ok(()));
    let placing = bare.clone().rewrite(|request: &mut ModelRequest| {
        let key = request.terms().unwrap().key_for("acme").unwrap().parse();
        let headers = request.payload_mut().headers_mut();
        headers.insert("x-api-key", key.unwrap());
        Ok(())
    });
    for (destination, calls) in [(bare, 0), (unrelated, 0), (placing, 1)] {
        let provider = primary([ok()]);
        let stack = with_terms(StackLayer::new(Route::new([destination])), terms);
        let outcome = send(&stack.layer(provider.clone()), request().with_tenant("own")).await;
        assert_eq!((outcome.is_ok(), provider.calls("a")), (calls == 1, calls));
    }
}

fn with_misspelt_key(_: &str) -> Terms {
    let terms = Terms::default().key("own", "key-tenant").unwrap();
    terms.key("acne", "key-tenant").unwrap()
}

fn operators(provider: &str, model: &str) -> Destination {
    let provider = Provider::new(provider, "http://acme/v1").unwrap();
    provider.api_key("key-operator").unwrap().model(model)
}

#[tokio::test(start_paused = true)]
async fn a_target_that_would_refuse_the_tenant_is_no_backup() {
    let own_key = Terms::default().key("own", "key-tenant").unwrap();
    for (backup, terms) in [
        (operators("acme", "b"), with_misspelt_key("own")),
        (Target::new("own", "b").into(), own_key),
    ] {
        let terms = move |_: &str| terms.clone();
        let route = Route::new([operators("own", "a"), backup]);
        let races = Arc::new(Mutex::new(0));
        let count = races.clone();
        let stack = with_terms(StackLayer::new(route), terms).observe(move |event: &Event<'_>| {
            *count.lock().unwrap() += u32::from(matches!(event, Event::Hedging { .. }));
        });
        let client = stack.layer(primary([ok().after(secs(7))]));
        let outcome = send(&client, request().with_tenant("own").with_timeout(secs(8))).await;
        assert_eq!(served_by(outcome), "a");
        assert_eq!(*races.lock().unwrap(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_key_does_not_leave_the_operator_to_pay_for_a_summary() {
    let provider = primary([overflow(), ok()]);
    let summarizer = StackLayer::new(Route::new([operators("acme", "b")]));
    let summarize = compact::Summarize::new(summarizer.layer(provider.clone()), "chat");
    let stack = with_terms(
        StackLayer::new(Route::new([operators("own", "a")])),
        with_misspelt_key,
    );
    let client = stack
        .compact(compact::CompactLayer::new(summarize))
        .layer(provider.clone());
    let _ = send(&client, long_conversation().with_tenant("own")).await;
    assert!(provider.calls("a") > 0);
    assert_eq!(provider.calls("b"), 0);
}

fn long_conversation() -> ModelRequest {
    let turns = ["user", "assistant"].repeat(9).into_iter().chain(["user"]);
    let messages: Value = turns
        .map(|role| json!({"role": role, "content": "word ".repeat(12)}))
        .collect();
    request_to("a", json!({"messages": messages}))
}

struct Broken;

#[async_trait::async_trait]
impl Tenants for Broken {
    async fn terms(&self, tenant: &str) -> Result<Terms, BoxError> {
        if tenant == "slow" {
            sleep(secs(60)).await;
        }
        Err("the database is down".into())
    }
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_fails_or_hangs_sends_nothing() {
    let provider = primary([ok()]);
    let client = stack("a")
        .tenants(TenantLayer::new(Broken))
        .layer(provider.clone());
    for (tenant, code) in [
        ("any", "tenant_lookup_failed"),
        ("slow", "deadline_exceeded"),
    ] {
        let outcome = send(&client, request().with_tenant(tenant).with_timeout(secs(1))).await;
        assert_eq!(outcome.unwrap_err().code(), code);
    }
    assert_eq!(provider.calls("a"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_summary_needs_no_slot_or_key_of_its_own() {
    let provider = primary([overflow(), ok()]);
    let terms = |_: &str| {
        Terms::default()
            .concurrency(1)
            .allow_operator_keys()
            .key("own", "key-tenant")
            .unwrap()
    };
    let summarize = compact::Summarize::new(
        with_terms(stack("a"), terms).layer(provider.clone()),
        "chat",
    );
    let own = Provider::new("own", "http://own/v1").unwrap();
    let stack = with_terms(StackLayer::new(Route::new([own.model("a")])), terms);
    let client = stack
        .compact(compact::CompactLayer::new(summarize))
        .layer(provider);
    let response = send(&client, long_conversation().with_tenant("acme")).await;
    assert!(response.unwrap().was_compacted());
}

#[tokio::test(start_paused = true)]
async fn a_deciders_request_for_another_provider_than_the_tenants_passes_a_stack_with_no_routes() {
    let fallback = FallbackLayer::new(Route::new([operators("acme", "a"), operators("own", "b")]));
    let decider = decision::Decider::new(RetryPolicy::default(), fallback, "chat");
    let mut request = request().with_tenant("own");
    let terms = Terms::default()
        .allow_operator_keys()
        .key("own", "key-tenant")
        .unwrap();
    request.extensions_mut().insert(Arc::new(terms));
    let client = StackLayer::default().layer(primary([ok()]));
    assert_eq!(
        served_by(send(&client, decider.first(&request, 0.0).unwrap()).await),
        "a"
    );
}

#[tokio::test(start_paused = true)]
async fn a_tenant_with_a_key_spends_the_operators_only_if_its_terms_allow_that() {
    let terms = |tenant: &str| {
        let terms = Terms::default().key("own", "key-tenant").unwrap();
        if tenant == "allowed" {
            terms.allow_operator_keys()
        } else {
            terms
        }
    };
    let routes = Routes::default()
        .route(
            "chat",
            Route::new([operators("own", "a"), operators("acme", "b")]),
        )
        .route("other", Route::new([operators("acme", "b")]));
    let provider = primary([status(401)]);
    let client = with_terms(StackLayer::new(routes), terms).layer(provider.clone());
    let ask = |route, tenant| {
        let mut request = request().with_tenant(tenant);
        request.set_target(Target::route(route));
        send(&client, request)
    };

    assert_eq!(
        ask("chat", "plain").await.unwrap_err().status().unwrap(),
        401
    );
    assert_eq!(
        ask("other", "plain").await.unwrap_err().code(),
        "no_tenant_key"
    );
    assert_eq!(provider.calls("b"), 0);
    assert_eq!(served_by(ask("chat", "allowed").await), "b");
}
