use llm_tower::compact::{CompactLayer, DropOldest};

use crate::common::process::{free_port, listening_on};
use crate::common::*;
use crate::llama::*;

const CHAT: &str = "/chat/completions";

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_real_answer_comes_with_its_usage_and_a_wrong_key_is_not_retried() {
    let llama = Llama::start(256).await;
    let mut response = post(
        &stack_on([llama.provider("p")]).client().unwrap(),
        CHAT,
        &capital(false),
    )
    .await
    .unwrap();
    assert!(text_of(&mut response).await.contains("Paris") && response.usage().unwrap().output > 0);
    let wrong = stack_on([llama.provider("p").api_key("wrong-key").unwrap()])
        .client()
        .unwrap();
    let error = post(&wrong, CHAT, &capital(false)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.attempts().len()),
        (Kind::Authentication, 1)
    );
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_503_while_the_model_loads_is_waited_out() {
    // The model can finish loading before the call is made, and then there was nothing to test.
    for _ in 0..10 {
        let llama = Llama::spawn(free_port(), 256);
        let client = stack_on([llama.provider("p")]).client().unwrap();
        listening_on(llama.port).await;
        let mut response = post(&client, CHAT, &capital(false)).await.unwrap();
        assert!(text_of(&mut response).await.contains("Paris"));
        if response
            .attempts()
            .iter()
            .any(|attempt| (attempt.kind, attempt.status) == (Kind::Overloaded, Some(503)))
        {
            return;
        }
    }
    panic!("the server was never caught loading");
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_long_prompt_goes_to_the_larger_server_with_no_retry() {
    let (small, large) = (Llama::start(256).await, Llama::start(1_024).await);
    let client = stack_on([small.provider("small"), large.provider("large")])
        .client()
        .unwrap();
    let response = post(
        &client,
        CHAT,
        &question(&"one two three ".repeat(100), false),
    )
    .await
    .unwrap();
    let kinds: Vec<_> = response
        .attempts()
        .iter()
        .map(|attempt| attempt.kind)
        .collect();
    assert_eq!(
        (response.target().provider(), kinds),
        ("large", vec![Kind::ContextLength])
    );
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_long_conversation_is_compacted_and_answered_by_the_small_server() {
    let (llama, mut body) = (Llama::start(256).await, capital(false));
    let turn = [
        ("user", "Say something about the weather today, please."),
        ("assistant", "It is mild and rather cloudy."),
    ];
    let history = turn
        .iter()
        .cycle()
        .take(40)
        .map(|(role, content)| json!({"role": role, "content": content}));
    body["messages"]
        .as_array_mut()
        .unwrap()
        .splice(..0, history);
    let client = stack_on([llama.provider("p")])
        .compact(CompactLayer::new(DropOldest))
        .client()
        .unwrap();
    let mut response = post(&client, CHAT, &body).await.unwrap();
    assert!(
        response.was_compacted()
            && response.usage().unwrap().input < 256
            && !text_of(&mut response).await.is_empty()
    );
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_killed_primary_is_routed_around_and_used_again_after_its_restart() {
    let (mut primary, backup) = (Llama::start(256).await, Llama::start(256).await);
    let client = stack_on([primary.provider("primary"), backup.provider("backup")])
        .client()
        .unwrap();
    let server = async || {
        post(&client, CHAT, &capital(false))
            .await
            .unwrap()
            .target()
            .provider()
            .to_owned()
    };
    assert_eq!(server().await, "primary");
    primary.process.kill();
    assert_eq!(
        [server().await, server().await, server().await],
        ["backup"; 3]
    );
    let _primary = primary.restart().await;
    eventually("traffic returns", async || server().await == "primary").await;
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_translated_call_gives_the_text_of_a_direct_one() {
    let llama = Llama::start(256).await;
    let [openai, anthropic] = [Api::OpenAi, Api::Anthropic]
        .map(|api| stack_on([llama.provider("p").api(api)]).client().unwrap());
    for (path, direct, other, mark) in [
        (CHAT, &openai, &anthropic, "\"choices\""),
        ("/messages", &anthropic, &openai, "\"stop_reason\""),
    ] {
        for body in [capital(false), capital(true)] {
            let expected = text_of(&mut post(direct, path, &body).await.unwrap()).await;
            let mut translated = post(other, path, &body).await.unwrap();
            assert_eq!(
                (expected.contains("Paris"), text_of(&mut translated).await),
                (true, expected),
                "{path} {body}"
            );
            assert!(translated.usage().unwrap().output > 0);
            assert!(
                drain(post(other, path, &body).await.unwrap().body_mut())
                    .await
                    .0
                    .contains(mark)
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_stopped_primary_is_routed_around_and_traffic_returns_when_it_goes_on() {
    for deadline in [None, Some(secs(12))] {
        let (primary, backup) = (Llama::start(256).await, Llama::start(256).await);
        let stack = stack_on([primary.provider("primary"), backup.provider("backup")]);
        let client = stack.client().unwrap();
        let server = async |stream: bool| {
            let request = ModelRequest::json(CHAT, &capital(stream)).unwrap();
            let request = deadline
                .into_iter()
                .fold(request, ModelRequest::with_timeout);
            let mut response = send(&client, request).await.unwrap();
            assert!(text_of(&mut response).await.contains("Paris"));
            response.target().provider().to_owned()
        };
        assert_eq!(server(false).await, "primary");

        primary.process.signal("STOP");
        for stream in [false, true, false, true] {
            assert_eq!(server(stream).await, "backup");
        }
        assert!(stack.health().await.targets[0].is_silent);

        primary.process.signal("CONT");
        eventually("traffic returns", async || server(false).await == "primary").await;
    }
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_healthy_server_with_one_slot_keeps_an_answer_that_takes_a_minute() {
    let (primary, backup) = (Llama::start(8_192).await, Llama::start(256).await);
    let client = stack_on([primary.provider("primary"), backup.provider("backup")])
        .client()
        .unwrap();
    let mut body = capital(false);
    body["max_tokens"] = 8_000.into();
    // The server ends an answer at the first line break after this time. The grammar lets nothing else end it.
    body["t_max_predict_ms"] = 60_000.into();
    body["grammar"] = r#"root ::= "Paris\n" root"#.into();

    let mut response = post(&client, CHAT, &body).await.unwrap();
    assert_eq!(response.target().provider(), "primary");
    assert_eq!(response.attempts().len(), 0);
    assert!(text_of(&mut response).await.starts_with("Paris\nParis\n"));
}
