//! What a call costs by the catalogue, by a price of the user's, and by both.

#![cfg(feature = "prices")]

use llm_tower::budget::{Budget, Catalogue, Price};

use crate::common::process::scratch;
use crate::common::*;

fn chat(usage: Value) -> Value {
    json!({"choices": [{"message": {"content": "A"}, "finish_reason": "stop"}], "usage": usage})
}

fn message(usage: Value) -> Value {
    json!({"type": "message", "content": [{"type": "text", "text": "A"}], "stop_reason": "end_turn", "usage": usage})
}

fn response(items: Value, usage: Value) -> Value {
    json!({"object": "response", "status": "completed", "output": items, "usage": usage})
}

fn gemini(usage: Value) -> Value {
    json!({"candidates": [{"content": {"parts": [{"text": "A"}]}, "finishReason": "STOP"}], "usageMetadata": usage})
}

fn with(mut answer: Value, key: &str, value: Value) -> Value {
    answer[key] = value;
    answer
}

/// `target` is a preset's name, or any other, and a model's.
async fn charged(
    target: &str,
    layer: BudgetLayer,
    fields: Value,
    answer: &Value,
) -> Result<f64, ModelError> {
    let (name, model) = target.split_once('/').unwrap();
    let provider =
        Provider::preset(name, None).or_else(|_| Provider::new(name, "http://127.0.0.1:1/v1"));
    let stack = StackLayer::new(Route::new([provider
        .unwrap()
        .api(Api::OpenAi)
        .model(model)]))
    .budget(layer);
    let provider =
        ScriptedProvider::default().script(model, [Answer::raw(200, answer.to_string())]);
    send(&stack.layer(provider), request_to("chat", fields)).await?;
    Ok(stack.accounts().unwrap().spent("cap").await.unwrap())
}

fn cap() -> Budget {
    Budget::money("cap", 1_000.0)
}

fn priced(budget: Budget, provider: &str, price: Price) -> BudgetLayer {
    BudgetLayer::new([budget]).price(Target::new(provider, "*"), price)
}

#[track_caller]
fn assert_close(charge: f64, expected: f64, case: impl std::fmt::Display) {
    assert!(
        (charge - expected).abs() < 1e-6,
        "{charge} for {expected}: {case}"
    );
}

/// Each with its target, that target's plain prices, and the vendor's bill.
fn billed_answers() -> Vec<(&'static str, (f64, f64), Value, f64)> {
    let sonnet = |usage, bill| {
        (
            "anthropic/claude-sonnet-4-5",
            (3.0, 15.0),
            message(usage),
            bill,
        )
    };
    let passes = json!([
        {"type": "message", "model": "first", "input_tokens": 10_000, "output_tokens": 100},
        {"type": "fallback_message", "model": "second", "input_tokens": 10_000, "output_tokens": 0},
    ]);
    let search = json!({"type": "web_search_call", "action": {"type": "search"}});
    let page = json!({"type": "web_search_call", "action": {"type": "open_page"}});
    let long_writes = json!({"cache_write_tokens": 10_000, "cache_write_tokens_details": {"ttl_12h_tokens": 10_000}});
    let audio = json!({
        "prompt_tokens": 1_000, "prompt_tokens_details": {"audio_tokens": 1_000},
        "completion_tokens": 1_000, "completion_tokens_details": {"audio_tokens": 1_000},
    });
    let drawn = json!({"candidatesTokenCount": 1_290, "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1_290}]});
    vec![
        sonnet(
            json!({"input_tokens": 1_000, "output_tokens": 100}),
            0.004_5,
        ),
        sonnet(
            json!({"input_tokens": 250_000, "output_tokens": 1_000}),
            1.522_5,
        ),
        sonnet(
            json!({"input_tokens": 0, "cache_read_input_tokens": 100_000, "output_tokens": 0}),
            0.03,
        ),
        sonnet(
            json!({"input_tokens": 1_000, "server_tool_use": {"web_search_requests": 5}}),
            0.053,
        ),
        sonnet(
            json!({"input_tokens": 10_000, "output_tokens": 0, "iterations": passes}),
            0.061_5,
        ),
        sonnet(
            json!({"input_tokens": 1_000, "output_tokens": 100, "speed": "fast"}),
            0.027,
        ),
        (
            "openai/gpt-5.4",
            (2.5, 15.0),
            with(
                chat(json!({"prompt_tokens": 1_000, "completion_tokens": 100})),
                "service_tier",
                json!("priority"),
            ),
            0.008,
        ),
        (
            "openai/gpt-5.4",
            (2.5, 15.0),
            response(
                json!([search, page, search]),
                json!({"input_tokens": 1_000}),
            ),
            0.022_5,
        ),
        (
            "openai/gpt-6-sol",
            (2.0, 10.0),
            chat(json!({"prompt_tokens": 10_000, "prompt_tokens_details": long_writes})),
            0.05,
        ),
        ("openai/gpt-audio", (2.5, 10.0), chat(audio), 0.096),
        (
            "gemini/gemini-2.5-flash-image",
            (0.3, 2.5),
            gemini(drawn),
            0.038_7,
        ),
    ]
}

#[tokio::test(start_paused = true)]
async fn the_catalogue_prices_all_that_is_billed() {
    for (target, _, answer, bill) in billed_answers() {
        let charge = charged(target, BudgetLayer::new([cap()]), json!({}), &answer).await;
        assert_close(charge.unwrap(), bill, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn the_catalogue_fills_in_what_a_price_leaves_out() {
    for (target, (input, output), answer, bill) in billed_answers() {
        let provider = target.split_once('/').unwrap().0;
        let layer = priced(
            cap().currency("USD"),
            provider,
            Price::per_million(input, output),
        );
        assert_close(
            charged(target, layer, json!({}), &answer).await.unwrap(),
            bill,
            answer,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_nobody_has_priced_is_charged_at_least_what_vendors_ask() {
    for (_, (input, output), answer, bill) in billed_answers() {
        // Only a list knows where a model's rates for long prompts begin.
        if answer["usage"]["input_tokens"] != 250_000 {
            let layer = priced(cap(), "acme", Price::per_million(input, output));
            let charge = charged("acme/a", layer, json!({}), &answer).await.unwrap();
            assert!(charge > bill - 1e-6, "{charge} for {bill}: {answer}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_request_asks_for_is_charged_where_its_answer_does_not_say() {
    let answer = chat(json!({"prompt_tokens": 1_000}));
    let downgraded = with(answer.clone(), "service_tier", json!("default"));
    let drawn = response(
        json!([{"type": "image_generation_call"}]),
        json!({"input_tokens": 1_000}),
    );
    let cases = [
        (json!({"service_tier": "priority"}), &answer, 0.006),
        (json!({"service_tier": "priority"}), &downgraded, 0.003),
        (json!({"web_search_options": {}}), &answer, 0.013),
        (json!({}), &drawn, 0.253),
    ];
    for (fields, answer, expected) in cases {
        let layer = priced(cap(), "acme", Price::per_million(3.0, 15.0).search(0.01));
        assert_close(
            charged("acme/a", layer, fields.clone(), answer)
                .await
                .unwrap(),
            expected,
            fields,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn dollars_never_mix_with_another_currency() {
    let long = message(json!({"input_tokens": 250_000, "output_tokens": 0}));
    let target = "anthropic/claude-sonnet-4-5";
    let in_yen = priced(
        cap().currency("JPY"),
        "anthropic",
        Price::per_million(450.0, 2_250.0),
    );
    assert_close(
        charged(target, in_yen, json!({}), &long).await.unwrap(),
        225.0,
        "twice the price in yen",
    );

    let other_price = |budget, price| priced(budget, "other", Price::per_million(price, price));
    for layer in [
        BudgetLayer::new([cap().currency("EUR")]),
        other_price(cap(), 1.0),
    ] {
        let refusal = charged(target, layer, json!({}), &long).await.unwrap_err();
        assert!(
            refusal.message().contains("whose currency is USD"),
            "{refusal}"
        );
    }
    for layer in [
        other_price(cap().currency("USD"), 1.0),
        other_price(cap(), 0.0),
    ] {
        assert_close(
            charged(target, layer, json!({}), &long).await.unwrap(),
            1.5,
            "in dollars",
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cached_agent_can_spend_its_whole_cap() {
    let turn = message(
        json!({"input_tokens": 500, "cache_read_input_tokens": 100_000, "output_tokens": 500}),
    );
    let model = Provider::preset("anthropic", None)
        .unwrap()
        .api(Api::OpenAi)
        .model("claude-sonnet-4-5");
    let provider = ScriptedProvider::default()
        .script("claude-sonnet-4-5", [Answer::raw(200, turn.to_string())]);
    let client = StackLayer::new(Route::new([model]))
        .budget(BudgetLayer::new([Budget::money("cap", 25.0)]))
        .layer(provider.clone());
    let next_turn = || {
        request_to("chat", json!({}))
            .with_estimate(Estimate::rough(100_000).with_output_cap(32_000))
    };
    while send(&client, next_turn()).await.is_ok() {}
    let bill = provider.calls("claude-sonnet-4-5") as f64 * 0.039;
    assert!((22.5..=25.0).contains(&bill), "{bill}");
}

#[tokio::test(start_paused = true)]
async fn a_list_of_the_users_own_takes_the_catalogues_place() {
    let by_the_call = |provider: &str, _: &str, _: &Usage| (provider == "acme").then_some(0.5);
    let layer = || BudgetLayer::new([cap()]).price_list(by_the_call);
    let answer = chat(json!({"prompt_tokens": 1_000}));
    assert_eq!(
        charged("acme/a", layer(), json!({}), &answer)
            .await
            .unwrap(),
        0.5
    );
    let refusal = charged("openai/gpt-5.4", layer(), json!({}), &answer)
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), "budget_unavailable");
}

fn config(target: &str, more: &str) -> Result<Config, ConfigError> {
    let text = format!(
        "providers.openai.api_key_env = 'CARGO_PKG_NAME'\nproviders.ollama = {{}}\n\
         routes.chat.targets = ['{target}']\nbudgets.cap.money = 5\n{more}"
    );
    text.parse()
}

#[test]
fn a_target_that_the_catalogue_lacks_is_an_error_when_the_stack_is_built() {
    config("openai/gpt-5.4", "").unwrap();
    config("openai/*", "").unwrap();
    config("openai/whisper-1", "").unwrap();
    for (target, more, cause) in [
        (
            "openai/no-such-model",
            "",
            "The catalogue does not have that model",
        ),
        ("openai/tts-1", "", "The catalogue does not have that model"),
        (
            "openai/gpt-5.4",
            "budgets.cap.currency = 'EUR'",
            "only if the budget has currency = \"USD\"",
        ),
        ("ollama/gpt-5.4", "", "add [prices.\"ollama/gpt-5.4\"]"),
    ] {
        let error = config(target, more).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn newer_data_is_loaded_from_a_file() {
    let model =
        json!({"id": "brand-new", "match": {"equals": "brand-new"}, "prices": {"input_mtok": 7}});
    let data =
        json!([{"id": "openai", "name": "OpenAI", "api_pattern": "none", "models": [model]}]);
    let path = scratch().join("data.json");
    std::fs::write(&path, format!("\u{feff}{data}")).unwrap();
    config(
        "openai/brand-new",
        &format!("spending.catalogue = {path:?}"),
    )
    .unwrap();

    let layer = BudgetLayer::new([cap()]).price_list(Catalogue::from_file(&path).unwrap());
    let answer = chat(json!({"prompt_tokens": 1_000}));
    assert_eq!(
        charged("openai/brand-new", layer, json!({}), &answer)
            .await
            .unwrap(),
        0.007
    );

    std::fs::write(&path, "<html>").unwrap();
    let error = config(
        "openai/brand-new",
        &format!("spending.catalogue = {path:?}"),
    )
    .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("line 5: spending.catalogue: "),
        "{error}"
    );
}
