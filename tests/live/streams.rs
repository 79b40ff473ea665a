use llm_tower::classify::Delivery;
use tokio::sync::Notify;

use crate::common::*;
use crate::llama::*;

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn each_of_the_three_apis_streams_to_a_proper_end() {
    let llama = Llama::start(256).await;
    let responses = json!({"model": "chat", "input": "What is the capital of France?", "max_output_tokens": 12, "temperature": 0, "stream": true});
    let cases = [
        ("/chat/completions", Api::OpenAi, capital(true)),
        ("/responses", Api::OpenAi, responses),
        ("/messages", Api::Anthropic, capital(true)),
    ];
    for (path, api, body) in cases {
        let stack = stack_on([llama.provider("p").api(api)]);
        let (bytes, error) = drain(
            post(&stack.client().unwrap(), path, &body)
                .await
                .unwrap()
                .body_mut(),
        )
        .await;
        assert!(
            error.is_none() && bytes.contains("Paris") && events(&bytes).len() > 4,
            "{path}: {error:?}"
        );
        assert_eq!(
            stack
                .circuits()
                .status(&llama.provider("p").target("smol"))
                .success_streak,
            1
        );
    }
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_server_killed_mid_stream_is_an_error_when_live_and_unseen_when_buffered() {
    let (backup, mut body) = (
        Llama::start(256).await,
        question("Tell a long story.", true),
    );
    (body["max_tokens"], body["ignore_eos"]) = (100.into(), true.into());
    let direct = stack_on([backup.provider("backup")]).client().unwrap();
    let whole = text_of(&mut post(&direct, "/chat/completions", &body).await.unwrap()).await;
    for delivery in [Delivery::Live, Delivery::Buffered] {
        let (mut primary, begun) = (Llama::start(256).await, Arc::new(Notify::new()));
        let stack = stack_on([primary.provider("primary"), backup.provider("backup")])
            .classify(|it| it.delivery(delivery));
        let signal = begun.clone();
        let watch = move |event: &Event<'_>| {
            matches!(event, Event::FirstToken { .. })
                .then(|| signal.notify_one())
                .unwrap_or(())
        };
        let client = stack.observe(watch).client().unwrap();
        let kill = async {
            begun.notified().await;
            primary.process.kill();
        };
        let mut response = tokio::join!(post(&client, "/chat/completions", &body), kill)
            .0
            .unwrap();
        let (bytes, error) = drain(response.body_mut()).await;
        let (text, server) = (streamed_text(&bytes), response.target().provider());
        match delivery {
            Delivery::Live => {
                assert_eq!(
                    (server, error.unwrap().kind(), text.len() < whole.len()),
                    ("primary", Kind::Network, true)
                )
            }
            _ => {
                assert_eq!((server, error.is_none(), &text), ("backup", true, &whole))
            }
        }
    }
}
