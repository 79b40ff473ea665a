//! How hard a model is asked to think, across formats and at models that refuse it.

use super::*;

fn thinking_config(config: Value) -> Value {
    json!({"generationConfig": {"thinkingConfig": config}})
}

/// A high effort, as a caller of each format asks for it.
fn high_in(format: &str) -> Value {
    match format {
        OPENAI => json!({"reasoning_effort": "high"}),
        RESPONSES => json!({"reasoning": {"effort": "high"}}),
        ANTHROPIC => json!({"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}),
        GEMINI => thinking_config(json!({"thinking_level": "HIGH"})),
        _ => json!({"outputConfig": {"effort": "high"}}),
    }
}

fn level_in<'a>(format: &str, body: &'a Value) -> &'a Value {
    match format {
        OPENAI => &body["reasoning_effort"],
        RESPONSES => &body["reasoning"]["effort"],
        ANTHROPIC => &body["output_config"]["effort"],
        GEMINI => &body["generationConfig"]["thinkingConfig"]["thinkingLevel"],
        _ => &body["outputConfig"]["effort"],
    }
}

#[tokio::test]
async fn a_level_is_carried_between_every_pair() {
    for from in FORMATS {
        for to in FORMATS.into_iter().filter(|to| *to != from) {
            let sent = translated_to(from, to, question(from, high_in(from))).await;
            let level = level_in(to, &sent).as_str().map(str::to_lowercase);
            assert_eq!(level.as_deref(), Some("high"), "{from} to {to}: {sent}");
        }
    }
}

#[tokio::test]
async fn a_budget_stays_one_where_it_can_and_is_otherwise_the_nearest_level() {
    for (budget, level) in [(1_024, "low"), (10_000, "medium"), (31_999, "high")] {
        let body = question(
            ANTHROPIC,
            json!({"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": budget}}),
        );
        assert_eq!(
            translated_to(ANTHROPIC, OPENAI, body.clone()).await["reasoning_effort"],
            level
        );
        let sent = translated_to(ANTHROPIC, GEMINI, body).await;
        assert_eq!(
            sent["generationConfig"]["thinkingConfig"],
            json!({"includeThoughts": true, "thinkingBudget": budget})
        );
    }
}

#[tokio::test]
async fn off_is_carried_too() {
    let off = question(GEMINI, thinking_config(json!({"thinkingBudget": 0})));
    assert_eq!(
        translated_to(GEMINI, OPENAI, off.clone()).await["reasoning_effort"],
        "none"
    );
    assert_eq!(
        translated_to(GEMINI, ANTHROPIC, off).await["thinking"],
        json!({"type": "disabled"})
    );
    let off = question(OPENAI, json!({"reasoning_effort": "none"}));
    assert_eq!(
        translated_to(OPENAI, GEMINI, off).await["generationConfig"]["thinkingConfig"],
        json!({"thinkingBudget": 0})
    );
}

#[tokio::test]
async fn a_claude_that_thinks_gets_room_for_it_and_nothing_that_clashes() {
    let settings = json!({"generationConfig": {"temperature": 0.2, "topK": 40, "thinkingConfig": {"thinkingBudget": 20_000}}});
    let sent = translated_to(GEMINI, ANTHROPIC, question(GEMINI, settings)).await;
    assert_eq!(sent["thinking"]["budget_tokens"], 20_000);
    assert_eq!(sent["max_tokens"], 36_000);
    assert_eq!([&sent["temperature"], &sent["top_k"]], [&Value::Null; 2]);

    let capped = json!({"generationConfig": {"maxOutputTokens": 8_000, "thinkingConfig": {"thinkingBudget": 20_000}}});
    assert_eq!(
        translated_to(GEMINI, ANTHROPIC, question(GEMINI, capped)).await["thinking"]["budget_tokens"],
        4_000
    );

    let forced = json!({"reasoning_effort": "high", "tool_choice": "required", "tools": [{"function": {"name": "f"}}]});
    assert_eq!(
        translated_to(OPENAI, ANTHROPIC, question(OPENAI, forced)).await["thinking"],
        Value::Null
    );
}

#[tokio::test]
async fn claude_on_bedrock_gets_its_own_setting() {
    let provider = primary([]).script("us.anthropic.claude-x", [saying(BEDROCK, "Hello")]);
    let route = Route::new([speaking(BEDROCK).model("us.anthropic.claude-x")]);
    let body = question(
        ANTHROPIC,
        json!({"max_tokens": 9_000, "thinking": {"type": "enabled", "budget_tokens": 5_000}}),
    );
    answer_json(
        &StackLayer::new(route).layer(provider.clone()),
        ANTHROPIC,
        body,
    )
    .await;
    let sent = sent_json(&provider, "us.anthropic.claude-x");
    assert_eq!(
        sent["additionalModelRequestFields"],
        json!({"thinking": {"type": "enabled", "budget_tokens": 5_000}})
    );
}

#[tokio::test]
async fn a_model_that_refuses_an_effort_gets_the_nearest_and_is_not_asked_again() {
    let enabled =
        json!({"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 16_000}});
    let gemini_budget = "/generationConfig/thinkingConfig/thinkingBudget";
    #[rustfmt::skip]
    let cases = [
        (OPENAI, json!({"reasoning_effort": "none"}),
            "Unsupported value: 'reasoning_effort' does not support 'none' with this model. Supported values are: 'minimal', 'low', and 'high'.",
            "/reasoning_effort", json!("minimal")),
        (RESPONSES, json!({"reasoning": {"effort": "minimal"}}),
            "Unsupported value: 'minimal' is not supported with this model. Supported values are: 'none', 'low', 'medium'. (reasoning.effort)",
            "/reasoning/effort", json!("low")),
        (OPENAI, json!({"reasoning_effort": "max"}), "This model has no reasoning effort called max", "/reasoning_effort", json!("high")),
        (OPENAI, json!({"reasoning_effort": "high"}), "\"small\" does not support thinking; reasoning_effort", "/reasoning_effort", Value::Null),
        (OPENAI, json!({"reasoning_effort": "high"}), "\"small\" does not support thinking", "/reasoning_effort", Value::Null),
        (OPENAI, json!({"tools": [{"type": "function", "function": {"name": "f"}}]}),
            "Function tools with reasoning_effort are not supported for gpt-6-sol in /v1/chat/completions. \
             To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            "/reasoning_effort", json!("none")),
        (ANTHROPIC, enabled,
            "\"thinking.type.enabled\" is not supported for this model. Use \"thinking.type.adaptive\" and \"output_config.effort\" to control thinking behavior.",
            "/thinking", json!({"type": "adaptive"})),
        (ANTHROPIC, high_in(ANTHROPIC), "adaptive thinking is not supported on this model",
            "/thinking", json!({"type": "enabled", "budget_tokens": 16_000})),
        (GEMINI, high_in(GEMINI), "Thinking level is not supported for this model.", gemini_budget, json!(16_000)),
        (GEMINI, thinking_config(json!({"thinkingBudget": 0})), "Budget 0 is invalid. This model only works in thinking mode.", gemini_budget, json!(1_024)),
        (GEMINI, thinking_config(json!({"thinkingBudget": 31_999})),
            "The thinking budget 31999 is invalid. Please choose a value between 0 and 24576.", gemini_budget, json!(24_576)),
    ];
    for (format, fields, refusal, place, expected) in cases {
        let provider = primary([Answer::error(400, refusal), saying(format, "Hello")]);
        let client = only(&speaking(format), &provider);
        for calls in [2, 3] {
            let outcome = send(
                &client,
                request_in(format, question(format, fields.clone())),
            )
            .await;
            assert!(!outcome.expect(refusal).changed().is_empty(), "{refusal}");
            assert_eq!(provider.calls("a"), calls, "{refusal}");
            assert_eq!(
                *sent_json(&provider, "a").pointer(place).unwrap_or_default(),
                expected,
                "{refusal}"
            );
        }
    }
}
