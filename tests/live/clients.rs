use std::process::Command;

use crate::common::process::{Gateway, free_port, run};
use crate::common::*;
use crate::llama::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs llama.cpp and Python's openai"]
async fn the_openai_python_package_works_through_the_gateway() {
    let llama = Llama::start(256).await;
    let faulty = primary([throttle(900)])
        .script("b", [Answer::partial_stream(["Half"]).event("[DONE]")])
        .serve()
        .unwrap();
    let (url, faulty_url, nowhere) = (llama.url(), faulty.url(), free_port());
    let config = format!(
        "[providers]\n\
         llama = {{ base_url = '{url}', api_key_env = 'RIGHT_KEY' }}\n\
         messages = {{ base_url = '{url}', api_key_env = 'RIGHT_KEY', api = 'anthropic' }}\n\
         locked = {{ base_url = '{url}', api_key_env = 'WRONG_KEY' }}\n\
         faulty.base_url = '{faulty_url}'\n\
         dead.base_url = 'http://127.0.0.1:{nowhere}/v1'\n\
         [routes]\n\
         chat.targets = ['llama/smol']\n\
         translated.targets = ['messages/smol']\n\
         locked.targets = ['locked/smol']\n\
         throttled.targets = ['faulty/a']\n\
         cut.targets = ['faulty/b']\n\
         dead.targets = ['dead/smol']"
    );
    let gateway = Gateway::start(&config, &[("RIGHT_KEY", KEY), ("WRONG_KEY", "wrong-key")]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/openai_client.py");
    assert_eq!(
        run(Command::new("python3").args([script, &gateway.url])),
        "passed\n"
    );
    assert!(!gateway.log().contains("-key") && !gateway.log().contains("France"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs llama.cpp and Python's openai, anthropic, google-genai and boto3"]
async fn each_vendors_client_holds_a_conversation_and_fails_over() {
    let llama = Llama::start(512).await;
    let faulty = primary([Answer::partial_stream(["Half"])]).serve().unwrap();
    let (url, faulty_url, nowhere) = (llama.url(), faulty.url(), free_port());
    let config = format!(
        "[providers]\n\
         llama = {{ base_url = '{url}', api_key_env = 'KEY', api = 'openai-chat' }}\n\
         faulty = {{ base_url = '{faulty_url}', api = 'openai-chat' }}\n\
         dead = {{ base_url = 'http://127.0.0.1:{nowhere}', api = 'bedrock' }}\n\
         [routes]\n\
         llama.targets = ['llama/smol']\n\
         after-dead-primary.targets = ['dead/smol', 'llama/smol']\n\
         dead.targets = ['dead/other']\n\
         cut.targets = ['faulty/a']\n\
         [retry]\n\
         max_attempts = 2\n\
         [breaker]\n\
         failures = 1000"
    );
    let gateway = Gateway::start(&config, &[("KEY", KEY)]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/five_clients.py");
    assert_eq!(
        run(Command::new("python3").args([script, &gateway.url])),
        "passed\n"
    );
}

/// Passes requests on to a server, and cuts each stream that is no continuation after a few events.
async fn cutting_proxy(origin: String) -> String {
    let relay = async move |uri: http::Uri, body: String| {
        let is_continuation = body.contains("was cut off");
        let request = reqwest::Client::new()
            .post(format!("{origin}{uri}"))
            .bearer_auth(KEY)
            .body(body);
        let sse = request.send().await.unwrap().text().await.unwrap();
        let events: Vec<&str> = sse.split_inclusive("\n\n").collect();
        let kept = if is_continuation {
            events.len()
        } else {
            events.len() / 2
        };
        (
            [("content-type", "text/event-stream")],
            events[..kept].concat(),
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(relay)).into_future());
    url
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs llama.cpp and Python's openai, anthropic, google-genai and boto3"]
async fn each_vendors_client_reads_streams_that_were_continued() {
    let llama = Llama::start(1024).await;
    let (url, cutting) = (
        llama.url(),
        cutting_proxy(format!("http://127.0.0.1:{}", llama.port)).await,
    );
    let config = format!(
        "[providers]\n\
         llama = {{ preset = 'llamacpp', base_url = '{url}', api_key_env = 'KEY', api = 'openai-chat' }}\n\
         chat = {{ base_url = '{cutting}', api = 'openai-chat' }}\n\
         messages = {{ base_url = '{cutting}', api = 'anthropic' }}\n\
         responses = {{ base_url = '{cutting}', api = 'openai-responses' }}\n\
         [routes]\n\
         chat.targets = ['chat/smol', 'llama/smol']\n\
         messages.targets = ['messages/smol', 'llama/smol']\n\
         responses.targets = ['responses/smol', 'llama/smol']\n\
         [streams]\n\
         delivery = 'resumable'\n\
         [breaker]\n\
         failures = 1000"
    );
    let gateway = Gateway::start(&config, &[("KEY", KEY)]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/five_clients.py");
    let arguments = [script, &gateway.url, "chat", "messages", "responses"];
    assert_eq!(run(Command::new("python3").args(arguments)), "passed\n");
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn the_batch_example_answers_every_line() {
    let llama = Llama::start(256).await;
    let config = format!(
        "providers.llama = {{ base_url = '{}', api_key_env = 'LLAMA_KEY' }}\nroutes.chat.targets = ['llama/smol']",
        llama.url()
    );
    let mut body = capital(false);
    body["model"] = "chat".into();
    let line = |id| {
        json!({"custom_id": format!("r{id}"), "url": "/v1/chat/completions", "body": body})
            .to_string()
            + "\n"
    };
    let batch = process::Batch::new(&config, (0..12).map(line).collect::<String>().as_bytes());
    run(batch.command().env("LLAMA_KEY", KEY));
    let results = batch.results();
    assert!(
        results.len() == 12
            && results
                .iter()
                .all(|it| it["response"]["body"].to_string().contains("Paris"))
    );
}
