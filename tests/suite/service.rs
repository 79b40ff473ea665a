//! The service example, and with it what end users are told.

use crate::common::*;

#[path = "../../examples/service/admin.rs"]
mod admin;
#[path = "../../examples/service/customers.rs"]
mod customers;
#[path = "../../examples/service/public.rs"]
mod public;

fn settings() -> Result<StackLayer, ConfigError> {
    let config: Config = include_str!("../../examples/service/service.toml").parse()?;
    Ok(config
        .stack()
        .tenants(tenant::TenantLayer::new(customers::Customers)))
}

fn service(answer: Answer) -> RunningStack {
    RunningStack::new(
        settings().unwrap(),
        ScriptedProvider::default().script("small", [answer]),
    )
}

/// The status, and the headers and the body as one text.
async fn exchange(app: axum::Router, request: http::request::Builder) -> (u16, String) {
    let response = app
        .oneshot(request.body("Hi".to_owned()).unwrap())
        .await
        .unwrap();
    let (head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, 1 << 20).await.unwrap();
    (
        head.status.as_u16(),
        format!("{:?}\n\n{}", head.headers, String::from_utf8_lossy(&body)),
    )
}

async fn ask(running: &RunningStack, session: &str) -> (u16, String) {
    let request = http::Request::post("/chat").header("authorization", format!("Bearer {session}"));
    exchange(public::app(running.clone()), request).await
}

#[tokio::test(start_paused = true)]
async fn end_users_see_nothing_of_the_operators_account() {
    let billing = "Your credit balance is too low, org-42.";
    let breaks = Answer::partial_stream(["A"]).event(json!({"error": {"message": billing}}));
    for (answer, status, told) in [
        (Answer::error(400, billing), 503, "not available"),
        (
            Answer::error(401, "The key of org-42 is revoked."),
            503,
            "not available",
        ),
        (
            Answer::error(429, "Slow down, org-42.").header("retry-after", 900),
            503,
            "not available",
        ),
        (
            Answer::error(400, "The prompt is too long for org-42."),
            400,
            "too long",
        ),
        (breaks, 200, "not available"),
    ] {
        let running = service(answer.header("x-request-id", "org-42"));
        // Later calls are refused by a circuit or a pause, which quote their cause.
        for _ in 0..6 {
            let (seen_status, text) = ask(&running, "demo-business").await;
            assert!(
                text.contains(told) && (seen_status == status || seen_status == 503),
                "{text}"
            );
            assert!(
                !["org-42", "main", "credit"]
                    .iter()
                    .any(|word| text.contains(word)),
                "{text}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_service_limits_each_tenant_and_obeys_its_operator() {
    let running = service(Answer::stream(["Hello"]));
    let operate = async |method: &str, path: &str| {
        exchange(
            admin::app(running.clone(), settings),
            http::Request::builder().method(method).uri(path),
        )
        .await
    };
    assert_eq!(ask(&running, "nobody").await.0, 401);
    for _ in 0..3 {
        assert!(ask(&running, "demo-trial").await.1.contains("Hello"));
    }
    assert_eq!(operate("POST", "/reload").await.0, 200);
    assert_eq!(ask(&running, "demo-trial").await.0, 429);

    operate("PUT", "/out-of-service/main/small").await;
    assert!(
        operate("GET", "/health")
            .await
            .1
            .contains(r#""is_in_service":false"#)
    );
    assert_eq!(ask(&running, "demo-business").await.0, 503);
    operate("DELETE", "/out-of-service/main/small").await;
    assert_eq!(ask(&running, "demo-business").await.0, 200);
}
