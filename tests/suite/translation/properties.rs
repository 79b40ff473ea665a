//! Whole and streamed translations agree, between every pair of formats.

use super::samples::{AnswerContent, read_stream, read_whole};
use super::*;

/// A request that wants to see reasoning.
fn curious(format: &str, is_stream: bool) -> Value {
    let mut body = match format {
        RESPONSES => json!({"reasoning": {"summary": "auto"}}),
        ANTHROPIC => json!({"thinking": {"type": "adaptive"}}),
        GEMINI => json!({"generationConfig": {"thinkingConfig": {"includeThoughts": true}}}),
        BEDROCK => json!({"additionalModelRequestFields": {"thinking": {"type": "adaptive"}}}),
        _ => json!({"stream_options": {"include_usage": true}}),
    };
    if is_stream {
        body["stream"] = true.into();
    }
    body
}

#[tokio::test(start_paused = true)]
async fn every_caller_reads_the_same_from_every_provider_however_it_comes() {
    let usage = regex::bytes::Regex::new(r#"(prompt|input)_?[tT]oken\w+":7"#).unwrap();
    for seed in 0..40 {
        let random = &mut fastrand::Rng::with_seed(seed);
        // Most events of a long answer are lookalikes, which are not read in full.
        let awkward = |random: &mut fastrand::Rng| {
            (0..=seed % 9).map(|_| awkward(random)).collect::<String>()
        };
        let call = |number| {
            (
                format!("tool{number}"),
                if random.bool() {
                    json!({})
                } else {
                    json!({"a": [{"b": awkward(random)}, {}]})
                },
            )
        };
        let calls = (0..seed % 4).map(call).collect();
        let said = AnswerContent {
            calls,
            reasoning: awkward(random),
            text: awkward(random),
        };
        for (providers, callers) in FORMATS
            .into_iter()
            .flat_map(|one| FORMATS.map(|other| (one, other)))
        {
            let whole = Answer::raw(200, said.whole(providers).to_string());
            let mut cases = vec![(whole.clone(), true), (whole, false)];
            if providers != callers {
                cases.extend([
                    (said.stream(providers, random), true),
                    (said.stream(providers, random), false),
                ]);
            }
            for (answer, wants_stream) in cases {
                let context =
                    format!("seed {seed}, {providers} to {callers}, stream: {wants_stream}");
                let bytes = answered_by(providers, callers, curious(callers, wants_stream), answer)
                    .await
                    .expect(&context);
                let read = if wants_stream {
                    read_stream
                } else {
                    read_whole
                };
                assert_eq!(read(callers, &bytes), said, "{context}");

                assert!(usage.is_match(&bytes), "{context}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_in_the_callers_own_format_keeps_its_bytes() {
    let said = AnswerContent {
        text: "A".into(),
        ..AnswerContent::default()
    };
    for format in FORMATS {
        let answer = said.stream(format, &mut fastrand::Rng::with_seed(1));
        let direct = primary([answer.clone()])
            .oneshot(request())
            .await
            .unwrap()
            .into_body();
        let direct = http_body_util::BodyExt::collect(direct)
            .await
            .unwrap()
            .to_bytes();
        assert_eq!(
            answered_by(format, format, json!({"stream": true}), answer)
                .await
                .unwrap(),
            direct
        );
    }
}
