//! Answers are checked against what was asked.

use llm_tower::classify::Delivery;

use crate::common::*;

fn calling(name: &str, arguments: &str, finish: &str) -> Value {
    json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}}], "finish_reason": finish})
}

fn whole(message: &Value) -> Answer {
    Answer::raw(
        200,
        json!({"choices": [{"message": message, "finish_reason": message["finish_reason"]}]})
            .to_string(),
    )
}

fn streamed(message: &Value) -> Answer {
    let finish = json!({"choices": [{"delta": {}, "finish_reason": message["finish_reason"]}]});
    Answer::events()
        .event(json!({"choices": [{"delta": message}]}))
        .chunk(secs(1), format!("data: {finish}\n\ndata: [DONE]\n\n"))
}

fn buffered(stack: StackLayer) -> StackLayer {
    stack.classify(|layer| layer.delivery(Delivery::Buffered))
}

#[tokio::test(start_paused = true)]
async fn arguments_that_are_not_json_are_sampled_again_unless_the_cap_cut_them() {
    for (arguments, finish, is_resampled) in [
        (r#"{"city": "Os"#, "tool_calls", true),
        (r#"{"city": "Os"#, "length", false),
        (r#"{"city": "Os"#, "other", true),
        ("", "tool_calls", false),
    ] {
        let message = calling("f", arguments, finish);
        for (stack, answer, is_held) in [
            (stack("a"), whole(&message), true),
            (buffered(stack("a")), streamed(&message), true),
            (stack("a"), streamed(&message), false),
        ] {
            let mut response = call(&stack.layer(primary([answer, ok()]))).await.unwrap();
            let kinds: Vec<Kind> = response
                .attempts()
                .iter()
                .map(|attempt| attempt.kind)
                .collect();
            assert_eq!(
                kinds,
                Vec::from_iter((is_resampled && is_held).then_some(Kind::ToolCall))
            );
            let error = drain(response.body_mut()).await.1;
            assert_eq!(error.is_some(), is_resampled && !is_held);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_piece_of_a_buffered_call_is_held_however_alike_they_look() {
    let piece = |text: &str| json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": text}}]}}]});
    for (last, attempts) in [("]}", 0), ("}", 1)] {
        let opening = json!({"choices": [{"delta": calling("f", r#"{"a":["#, "")}]});
        let pieces = ["1,", "2,", "3,", "4", last].map(piece);
        let words = Answer::partial_stream(["Let", " me", " see"]).event(opening);
        let answer = pieces.into_iter().fold(words, Answer::event).finish();
        let response = call(&buffered(stack("a")).layer(primary([answer, ok()]))).await;
        assert_eq!(response.unwrap().attempts().len(), attempts);
    }
}

#[cfg(feature = "validate")]
mod schemas {
    use llm_tower::validate::ValidateLayer;

    use super::*;

    fn validating(models: &str) -> StackLayer {
        stack(models).validate(ValidateLayer::default())
    }

    fn age() -> Value {
        json!({"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]})
    }

    fn wanting(schema: Value) -> ModelRequest {
        request_to(
            "a",
            json!({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}}),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn the_model_is_shown_its_answer_and_the_reason() {
        let [bad, good] = [r#"{"age": "SECRET"}"#, r#"{"age": 9}"#];
        for (stack, script) in [
            (validating("a"), [bad, good].map(Answer::text)),
            (
                buffered(validating("a")),
                [bad, good].map(|text| Answer::stream([text])),
            ),
        ] {
            let provider = primary(script);
            let mut response = send(&stack.layer(provider.clone()), wanting(age()))
                .await
                .unwrap();
            assert!(drain(response.body_mut()).await.0.contains('9'));
            assert!(
                response.attempts()[0].action == Action::AskedAgain
                    && !format!("{response:?}").contains("SECRET")
            );
            let messages = sent_json(&provider, "a")["messages"].take();
            assert_eq!(messages[1], json!({"role": "assistant", "content": bad}));
            assert!(
                messages[2]["content"]
                    .as_str()
                    .unwrap()
                    .contains(r#"at /age, "SECRET" is not of type "integer""#)
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn after_two_more_tries_the_next_target_starts_from_the_original() {
        let provider =
            primary([Answer::text("Nine.")]).script("b", [Answer::text(r#"{"age": 9}"#)]);
        let response = send(&validating("ab").layer(provider.clone()), wanting(age()))
            .await
            .unwrap();
        assert_eq!(
            (
                response.target().model(),
                provider.calls("a"),
                response.attempts()[2].kind
            ),
            ("b", 3, Kind::InvalidAnswer)
        );
        assert_eq!(
            sent_json(&provider, "b")["messages"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
    }

    #[tokio::test(start_paused = true)]
    async fn tool_calls_are_checked_in_the_callers_format() {
        let functions =
            json!([{"functionDeclarations": [{"name": "f", "parametersJsonSchema": age()}]}]);
        let specs = json!({"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": age()}}}]});
        for (path, body) in [
            (
                "/chat/completions",
                json!({"model": "chat", "messages": [], "tools": [{"function": {"name": "f", "parameters": age()}}]}),
            ),
            (
                "/responses",
                json!({"model": "chat", "input": "Hi", "tools": [{"type": "function", "name": "f", "parameters": age()}]}),
            ),
            (
                "/messages",
                json!({"model": "chat", "messages": [], "tools": [{"name": "f", "input_schema": age()}]}),
            ),
            (
                "/models/chat:generateContent",
                json!({"contents": [], "tools": functions}),
            ),
            (
                "/model/chat/converse",
                json!({"messages": [], "toolConfig": specs}),
            ),
        ] {
            let provider = primary(
                ["", r#"{"age": 9}"#]
                    .map(|arguments| whole(&calling("f", arguments, "tool_calls"))),
            );
            let chat = Provider::new("acme", "https://acme.example/v1")
                .unwrap()
                .api(Api::OpenAiChat);
            let client = StackLayer::new(Route::new([chat.model("a")]))
                .validate(ValidateLayer::default())
                .layer(provider.clone());
            send(&client, ModelRequest::json(path, &body).unwrap())
                .await
                .unwrap();
            assert!(
                sent_json(&provider, "a")
                    .to_string()
                    .contains("is a required property"),
                "{path}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_invented_tool_and_a_users_check_are_objected_to() {
        let provider = primary([
            whole(&calling("g", "{}", "tool_calls")),
            Answer::text("Long answer"),
            ok(),
        ]);
        let brief = ValidateLayer::default().check(|_, said| {
            if said.text.len() > 3 {
                Err("Shorter.".into())
            } else {
                Ok(())
            }
        });
        let request = request_to("a", json!({"tools": [{"function": {"name": "f"}}]}));
        assert_eq!(
            send(&stack("a").validate(brief).layer(provider.clone()), request)
                .await
                .unwrap()
                .attempts()
                .len(),
            2
        );
        assert_eq!(
            sent_json(&provider, "a")["messages"][2]["content"],
            "Shorter."
        );
    }

    #[tokio::test]
    async fn a_reference_is_never_fetched_and_a_loop_of_them_does_no_harm() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let remote = json!({"$ref": format!("http://{}/schema", listener.local_addr().unwrap())});
        for schema in [
            remote,
            json!({"$ref": "#"}),
            json!({"$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}]}}, "$ref": "#/$defs/a"}),
        ] {
            send(
                &validating("a").layer(primary([Answer::text("{}")])),
                wanting(schema),
            )
            .await
            .unwrap();
        }
        assert!(listener.accept().is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_live_stream_passes_unchecked_and_the_file_turns_validation_on() {
        let live = Answer::partial_stream(["Nine"])
            .token(secs(1), ".")
            .finish();
        assert!(
            send(&validating("a").layer(primary([live])), wanting(age()))
                .await
                .unwrap()
                .attempts()
                .is_empty()
        );

        let file = "providers.acme.base_url = 'http://acme.example'\nroutes.a.targets = ['acme/a']\n[validation]\nmax_rounds = 0";
        let client = file
            .parse::<Config>()
            .unwrap()
            .stack()
            .layer(primary([Answer::text("Nine.")]));
        assert_eq!(
            send(&client, wanting(age())).await.unwrap_err().code(),
            "invalid_answer"
        );
    }
}
