//! Ordinary events are only skimmed, unless a classifier must see each. Both ways must come to the same end.

use crate::common::*;

fn event(random: &mut fastrand::Rng, number: usize) -> String {
    let texts = [
        "a",
        "",
        "word ",
        "\"}}]}",
        "\\",
        "é\n",
        "\",\"error\":\"x",
        "[DONE]",
        "\"created\":1",
    ];
    let delta = json!({"content": random.choice(texts)});
    let mut event = json!({"created": number, "choices": [{"index": 0, "delta": delta, "finish_reason": null}], "obfuscation": random.choice(texts)});
    match random.u8(..90) {
        0 => event["error"] = json!({"message": "Overloaded"}),
        1 => {
            event["choices"][0]["finish_reason"] =
                random.choice(["stop", "content_filter", "error"]).into()
        }
        2 => event["usage"] = json!({"prompt_tokens": 7, "completion_tokens": number}),
        3 => event["success"] = false.into(),
        4 => event["choices"][0]["delta"] = json!({"reasoning_content": "Hm"}),
        5 => return format!("{}", json!({"error": {"message": "Bare"}})),
        6 => return ": ping".to_owned(),
        7 => return format!("event: error\ndata: {event}"),
        _ => {}
    }
    format!("data: {event}")
}

/// The bytes, the error and the ending.
async fn outcome(stack: StackLayer, answer: Answer) -> String {
    let ended = Arc::new(Mutex::new(String::new()));
    let note = ended.clone();
    let stack = stack.observe(move |event: &Event<'_>| {
        if let Event::AttemptEnded { ending, .. } = event {
            *note.lock().unwrap() = format!("{ending:?}");
        }
    });
    let (text, error) = match send(
        &stack.layer(primary([answer])),
        stream_request().with_max_attempts(1),
    )
    .await
    {
        Ok(mut response) => drain(response.body_mut()).await,
        Err(error) => (String::new(), Some(error)),
    };
    format!(
        "{text} {:?} {}",
        error.map(|error| error.to_string()),
        ended.lock().unwrap()
    )
}

#[tokio::test(start_paused = true)]
async fn skimming_misses_nothing() {
    for seed in 0..1_000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let blank_line = random.choice(["\n\n", "\r\n\r\n"]).unwrap();
        let text: String = (0..30)
            .map(|number| event(random, number) + blank_line)
            .collect();
        let chunks = text.as_bytes().chunks(random.usize(20..2_000));
        let mut answer = chunks.fold(Answer::events(), |answer, chunk| {
            answer.chunk(ms(0), chunk.to_vec())
        });
        if random.bool() {
            answer = answer.finish();
        }
        let reads_closely = stack("a").classify(|layer| layer.classifier(|_: &Reply<'_>| None));
        assert_eq!(
            outcome(stack("a"), answer.clone()).await,
            outcome(reads_closely, answer).await,
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn text_that_each_event_repeats_is_counted_once() {
    let stream = (1..=100).fold(Answer::events(), |stream, words| {
        let choice =
            json!({"message": {"content": "word".repeat(words)}, "delta": {"content": "word"}});
        stream.event(json!({"choices": [choice]}))
    });
    let reads_closely = stack("a").classify(|layer| layer.classifier(|_: &Reply<'_>| None));
    assert_eq!(
        outcome(stack("a"), stream.clone().then_reset()).await,
        outcome(reads_closely, stream.then_reset()).await
    );
}

/// The output that a stream of these events had sent when it broke, which must be the same both ways.
async fn output_seen(events: impl Iterator<Item = Value>) -> String {
    let stream = events.fold(Answer::events(), Answer::event).then_reset();
    let reads_closely = stack("a").classify(|layer| layer.classifier(|_: &Reply<'_>| None));
    let skimmed = outcome(stack("a"), stream.clone()).await;
    assert_eq!(skimmed, outcome(reads_closely, stream).await);
    let (_, rest) = skimmed.split_once("output_seen: ").unwrap();
    rest.chars().take_while(char::is_ascii_digit).collect()
}

#[tokio::test(start_paused = true)]
async fn text_is_counted_by_its_size_in_every_format_and_audio_is_not() {
    let text = "word".repeat(10);
    for (event, tokens) in [
        (
            json!({"choices": [{"text": text, "finish_reason": null}]}),
            "200",
        ),
        (json!({"message": {"content": text}, "done": false}), "200"),
        (json!({"response": text, "done": false}), "200"),
        (json!({"content": text, "stop": false}), "200"),
        (
            json!({"type": "content-delta", "delta": {"message": {"content": {"text": text}}}}),
            "200",
        ),
        (json!({"type": "response.audio.delta", "delta": text}), "20"),
    ] {
        let seen = output_seen(std::iter::repeat_n(event.clone(), 20)).await;
        assert_eq!(seen, tokens, "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_choice_of_an_event_is_counted() {
    let choice = |index, words| json!({"index": index, "delta": {"content": "word".repeat(words)}});
    let events = [100, 1, 1].map(|words| json!({"choices": [choice(0, words), choice(1, 1)]}));
    assert_eq!(output_seen(events.into_iter()).await, "108");
}
