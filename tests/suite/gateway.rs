//! The gateway example, and with it a result as a server's response.

use crate::common::process::{Gateway, build_example, run, scratch};
use crate::common::*;

#[path = "../../examples/gateway.rs"]
#[expect(dead_code, reason = "only its router is used")]
mod example;

async fn post(
    script: impl IntoIterator<Item = Answer>,
    origin: Option<&str>,
    body: &str,
) -> (http::response::Parts, String) {
    let route = Route::new([Provider::new("acme", "http://acme/v1")
        .unwrap()
        .api_key("acme-secret")
        .unwrap()
        .model("a")]);
    let app = example::app(RunningStack::new(
        StackLayer::new(Routes::default().route("chat", route)),
        primary(script),
    ));
    let request = origin
        .iter()
        .fold(http::Request::post("/v1/chat/completions"), |it, from| {
            it.header("origin", *from)
        });
    let (head, body) = app
        .oneshot(request.body(body.to_owned()).unwrap())
        .await
        .unwrap()
        .into_parts();
    (
        head,
        String::from_utf8(axum::body::to_bytes(body, 1 << 20).await.unwrap().into()).unwrap(),
    )
}

const CHAT: &str = r#"{"model": "chat"}"#;

#[tokio::test(start_paused = true)]
async fn an_answer_passes_without_the_accounts_headers() {
    let (head, body) = post(
        [status(500), ok().header("openai-organization", "ours")],
        None,
        CHAT,
    )
    .await;
    assert!(
        head.status == 200
            && body.contains("\"A\"")
            && !head.headers.contains_key("openai-organization")
    );
}

#[tokio::test(start_paused = true)]
async fn a_final_failure_has_the_providers_status_redacted_body_and_wait() {
    let (head, body) = post(
        [Answer::error(429, "acme-secret is too fast").header("retry-after", 900)],
        None,
        CHAT,
    )
    .await;
    assert_eq!(
        (
            head.status.as_u16(),
            head.headers["retry-after"].to_str().unwrap()
        ),
        (429, "900")
    );
    assert_eq!(
        serde_json::from_str::<Value>(&body).unwrap()["error"]["message"],
        "[redacted] is too fast"
    );
}

#[tokio::test(start_paused = true)]
async fn failures_with_no_error_status_get_their_kinds() {
    let cases = [
        (Answer::reset(), CHAT, 502),
        (Answer::silence(), CHAT, 504),
        (Answer::error(200, "Overloaded"), CHAT, 503),
        (ok(), r#"{"model": "other"}"#, 404),
        (ok(), "not json", 400),
    ];
    for (answer, request, code) in cases {
        let (head, body) = post([answer], None, request).await;
        assert_eq!(head.status, code);
        assert!(serde_json::from_str::<Value>(&body).unwrap()["error"]["message"].is_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_stream_ends_in_one_error_event_and_never_cleanly() {
    let begun = || Answer::partial_stream(["ab"]);
    let breaks = [
        begun(),
        begun().then_hang(),
        begun().event("[DONE]"),
        begun().chunk(ms(1), "data: {\"choi").then_reset(),
        begun()
            .event(json!({"error": {"message": "acme-secret failed"}}))
            .event("[DONE]"),
    ];
    for answer in breaks {
        let (_, body) = post([answer], None, r#"{"model": "chat", "stream": true}"#).await;
        assert_eq!(streamed_text(&body), "ab");
        assert!(
            events(&body).last().unwrap()["error"]["message"].is_string(),
            "{body}"
        );
        assert_eq!(
            (events(&body).len(), body.matches("data:").count()),
            (3, 3),
            "{body}"
        );
        assert!(!body.contains("acme-secret"));
    }
}

#[tokio::test(start_paused = true)]
async fn web_pages_are_refused() {
    assert_eq!(
        post([ok()], Some("https://example.com"), CHAT)
            .await
            .0
            .status,
        403
    );
}

#[tokio::test(start_paused = true)]
async fn a_compressed_error_is_not_relayed() {
    let (head, body) = post(
        [Answer::raw(401, "packed").header("content-encoding", "gzip")],
        None,
        CHAT,
    )
    .await;
    assert!(
        !head.headers.contains_key("content-encoding")
            && body.contains("the provider answered 401"),
        "{body}"
    );
}

#[tokio::test(start_paused = true)]
async fn other_json_endpoints_are_relayed_and_stay_below_the_base_url() {
    let answer = json!({"object": "response", "status": "completed", "output": [{"type": "message"}], "data": [[0.5]]});
    let provider = primary([Answer::raw(200, answer.to_string())]);
    let route = Route::new([Provider::new("acme", "http://acme/base")
        .unwrap()
        .model("a")]);
    let app = example::app(RunningStack::new(
        StackLayer::new(Routes::default().route("chat", route)),
        provider.clone(),
    ));
    let post = async |path: &str| {
        app.clone()
            .oneshot(http::Request::post(path).body(CHAT.to_owned()).unwrap())
            .await
            .unwrap()
            .status()
    };
    for endpoint in ["responses", "embeddings", "rerank", "images/generations"] {
        assert_eq!(post(&format!("/v1/{endpoint}")).await, 200);
        assert_eq!(
            provider.received("a").last().unwrap().request.uri().path(),
            format!("/base/{endpoint}")
        );
        assert_eq!(sent_json(&provider, "a"), json!({"model": "a"}));
    }
    assert_eq!(
        (
            post("/v1/../admin").await.as_u16(),
            post("/v1/%2E%2e/admin").await.as_u16(),
            provider.calls("a")
        ),
        (400, 400, 4)
    );
}

#[tokio::test]
async fn signals_reload_the_file_and_drain_the_calls() {
    let slow = Answer::partial_stream(["A"]).token(ms(700), "!").finish();
    let server = primary([slow]).serve().unwrap();
    let file = |model: &str| {
        format!(
            "providers.acme.base_url = '{}'\nroutes.chat.targets = ['acme/{model}']",
            server.url()
        )
    };
    let mut gateway = Gateway::start(&file("b"), &[]);
    let http = reqwest::Client::new();
    let listed = async || {
        let health = http
            .get(gateway.url.replace("/v1", "/health"))
            .send()
            .await
            .unwrap();
        health.text().await.unwrap().parse::<Value>().unwrap()["routes"]["chat"][0]["model"].take()
    };
    let reload = async |text: &str, outcome: &str| {
        std::fs::write(&gateway.file, text).unwrap();
        gateway.process.signal("HUP");
        eventually(outcome, async || gateway.log().contains(outcome)).await;
    };

    reload(&format!("{}\nretry.max_attempts = 0", file("a")), "line 3").await;
    assert_eq!(listed().await, "b");
    reload(&file("a"), "reloaded /").await;
    assert_eq!(listed().await, "a");

    let ask = http.post(format!("{}/chat/completions", gateway.url));
    let answer = ask
        .body(r#"{"model": "chat", "stream": true}"#)
        .send()
        .await
        .unwrap();
    gateway.process.signal("TERM");
    assert_eq!(streamed_text(&answer.text().await.unwrap()), "A!");
    assert!(gateway.process.exit_status().await.success());
}

#[test]
fn a_check_prints_each_route() {
    let file = scratch().join("routes.toml");
    std::fs::write(&file, "providers.a.base_url = 'http://a/v1'\nroutes.x.targets = ['a/1', 'a/2']\nroutes.y.targets = ['a/3']").unwrap();
    let mut command = std::process::Command::new(build_example("gateway"));
    assert_eq!(
        run(command.arg("--check").arg("--config").arg(file)),
        "x: a/1, a/2\ny: a/3\n"
    );
}

#[tokio::test(start_paused = true)]
async fn events_that_arrive_together_go_out_together_and_none_waits_for_the_next() {
    let answer = Answer::partial_stream(["A", "B", "C"])
        .token(secs(1), "D")
        .then_hang();
    let began = Instant::now();
    let mut body = send(&stack("a").layer(primary([answer])), stream_request())
        .await
        .unwrap()
        .into_http()
        .into_body();
    for (text, at) in [("ABC", 0), ("D", 1)] {
        let chunk = body.next().await.unwrap().unwrap();
        assert_eq!(
            (
                &*streamed_text(str::from_utf8(&chunk).unwrap()),
                began.elapsed()
            ),
            (text, secs(at))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_thread_does_not_hold_a_quick_stream_back() {
    let answer = (0..100).fold(Answer::events(), |answer, _| answer.token(ms(1), "A"));
    // Each of the scheduler's turns takes 2 ms, so each brings a new event.
    tokio::spawn(async {
        loop {
            tokio::time::advance(ms(2)).await;
        }
    });
    let client = stack("a").layer(primary([answer.then_hang()]));
    let response = send(&client, stream_request()).await.unwrap();
    let began = Instant::now();
    response
        .into_http()
        .into_body()
        .next()
        .await
        .unwrap()
        .unwrap();
    assert!(began.elapsed() <= ms(10), "{:?}", began.elapsed());
}

#[tokio::test]
async fn it_lists_its_routes_and_turns_a_websocket_away() {
    let app = example::app(RunningStack::new(
        StackLayer::new(Routes::default().route("chat", route("a"))),
        primary([ok()]),
    ));
    let listing = app
        .clone()
        .oneshot(
            http::Request::get("/v1/models")
                .body(String::new())
                .unwrap(),
        )
        .await
        .unwrap();
    let listing: Value = serde_json::from_slice(
        &axum::body::to_bytes(listing.into_body(), 1 << 20)
            .await
            .unwrap(),
    )
    .unwrap();
    assert_eq!(listing["data"][0]["id"], "chat");

    let upgrade = http::Request::get("/v1/responses").header("upgrade", "websocket");
    assert_eq!(
        app.oneshot(upgrade.body(String::new()).unwrap())
            .await
            .unwrap()
            .status(),
        426
    );
}
