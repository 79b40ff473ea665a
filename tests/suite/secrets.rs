//! Keys and prompts stay out of errors, `Debug` and history. Spans and metrics are in `tests/telemetry.rs`.

use llm_tower::observe::History;

use crate::common::*;

const PROMPT: &str = "the launch code of the submarine is tangerine";

fn leaky(url: &str) -> ModelRequest {
    let body = json!({"model": "a", "messages": [{"role": "user", "content": PROMPT}]}).to_string();
    let request = http::Request::post(format!("{url}/chat/completions?key=SECRET-in/url"))
        .header("x-api-key", "SECRET-in-header");
    ModelRequest::from_http(request.body(body.into()).unwrap()).unwrap()
}

fn everything(error: &ModelError) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.map(|cause| format!("{cause} {cause:#} {cause:?}")).collect()
}

#[tokio::test]
async fn an_echoed_key_or_prompt_appears_nowhere() {
    let echo = format!("Bad keys SECRET-in-header, SECRET-in/url and SECRET-in%2Furl for: {PROMPT}");
    let answers = [
        Answer::error(401, &echo).header("x-echo", "SECRET-in-header").header("set-cookie", "SECRET-session"),
        Answer::raw(400, echo.clone()).header("x-request-id", "SECRET-in-header"),
        Answer::events().event(json!({"error": {"code": 400, "message": echo}})),
        Answer::reset(),
    ];
    for answer in answers {
        let (history, server) = (History::default(), primary([answer]).serve().unwrap());
        let stack = StackLayer::default().observe(history.clone());
        let request = leaky(&server.url()).with_max_attempts(1);
        let before = format!("{request:?} {stack:?}");
        let error = send(&stack.client().unwrap(), request).await.unwrap_err();
        let shown = format!("{before} {} {}", everything(&error), json!(history));
        assert!(!shown.contains("SECRET") && !shown.contains("tangerine") && history.failures().len() == 1, "{shown}");
        assert!(!format!("{:?}", error.response()).contains("SECRET"));
    }
}

#[tokio::test]
async fn a_transport_error_that_quotes_the_url_is_redacted() {
    let quoting = service_fn(|it: ModelRequest| async move {
        Err::<http::Response<String>, _>(format!("connect error for {}", it.payload().uri()))
    });
    let error = send(&ClassifyLayer::default().layer(quoting), leaky("https://example.com/v1")).await.unwrap_err();
    assert!(error.kind() == Kind::Network && !everything(&error).contains("SECRET"));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = primary([ok()]);
    let other = elsewhere.serve().unwrap();
    let server =
        primary([status(307).header("location", format!("{}/chat/completions", other.url()))]).serve().unwrap();
    let error = send(&StackLayer::default().client().unwrap(), leaky(&server.url())).await.unwrap_err();
    assert_eq!((error.status().unwrap().as_u16(), elsewhere.calls("a")), (307, 0));
}

#[test]
fn settings_and_names_are_safe_to_print() {
    let provider = Provider::new("p", "https://example.com/v1?key=SECRET").unwrap().api_key("SECRET").unwrap();
    let stack = StackLayer::new(Route::new([provider.model("m")]));
    assert!(!format!("{provider:?} {stack:?}").contains("SECRET"));
    assert_eq!(target("a\nforged line").to_string(), "acme/a\\nforged line");
}

#[tokio::test]
async fn a_providers_own_headers_and_a_tools_input_are_redacted_too() {
    let provider = Provider::new("p", "https://example.com/v1").unwrap().header("x-auth", "SECRET-value").unwrap();
    let client = StackLayer::new(Route::new([provider.model("a")]))
        .layer(primary([Answer::error(400, &format!("SECRET-value sent a tool_use with {PROMPT}"))]));
    let history = json!({"messages": [{"content": [{"type": "tool_use", "input": {"note": PROMPT}}]}]});
    let error = send(&client, request_to("a", history)).await.unwrap_err();
    assert_eq!(error.message(), "[redacted] sent a tool_use with [redacted]");
}
