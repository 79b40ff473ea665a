//! async-openai and genai on the stack, against real llama.cpp servers. They run with the other live tests.

#[path = "../../../tests/common/mod.rs"]
mod common;
#[path = "../genai.rs"]
#[allow(dead_code, reason = "the example uses the rest")]
mod example;
#[path = "../../../tests/live/llama.rs"]
#[allow(dead_code, reason = "the other live tests use the rest")]
mod llama;

use crate::common::*;
use crate::llama::*;

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn async_openai_survives_a_killed_primary_and_its_streams_count_as_successes() {
    let mut primary = Llama::start(256).await;
    let mut backup = Llama::start(256).await;
    let stack = stack_on([primary.provider("primary"), backup.provider("backup")]);
    let config = async_openai::config::OpenAIConfig::new()
        .with_api_base(primary.url())
        .with_api_key(KEY);
    let sdk = async_openai::Client::with_config(config)
        .with_http_service(adapter::OpenAiService::new(stack.client().unwrap()));
    for (name, llama) in [("primary", &mut primary), ("backup", &mut backup)] {
        let whole = sdk
            .chat()
            .create(serde_json::from_value(capital(false)).unwrap())
            .await
            .unwrap();
        let stream = sdk
            .chat()
            .create_stream(serde_json::from_value(capital(true)).unwrap())
            .await
            .unwrap();
        let pieces = stream.flat_map(|chunk| futures_util::stream::iter(chunk.unwrap().choices));
        let streamed: String = pieces
            .map(|choice| choice.delta.content.unwrap_or_default())
            .collect()
            .await;
        assert!(streamed.contains("Paris") && whole.choices[0].message.content == Some(streamed));
        assert_eq!(
            stack
                .circuits()
                .status(&llama.provider(name).target("smol"))
                .success_streak,
            2
        );
        llama.process.kill();
    }
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn genai_survives_a_hang_and_a_restart() {
    let mut primary = Llama::start(256).await;
    let backup = Llama::start(256).await;
    let servers = Arc::new([("primary", primary.url()), ("backup", backup.url())].into());
    let route = Route::new(["primary", "backup"].map(|name| Target::new(name, "smol")));
    let client = example::client(route, servers).unwrap();
    let who_answers = async || {
        let response = client
            .clone()
            .oneshot(example::question("What is the capital of France?"));
        let response = timeout(secs(60), response).await.unwrap().unwrap();
        assert!(response.first_text().unwrap().contains("Paris"));
        response.target().provider().to_owned()
    };
    assert_eq!(who_answers().await, "primary");

    primary.process.signal("STOP");
    assert_eq!(who_answers().await, "backup");

    primary.process.kill();
    assert_eq!(who_answers().await, "backup");
    let _restarted = primary.restart().await;
    eventually("calls return", async || who_answers().await == "primary").await;
}
