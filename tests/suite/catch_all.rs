//! The route for any model, and targets for any model.

use crate::common::*;

const FILE: &str = r#"
    [providers.a]
    base_url = "http://a.example/v1"

    [routes.named]
    targets = ["a/chosen"]

    [routes."*"]
    targets = ["a/*", "a/spare"]

    [limits."a/small"]
    concurrency = 1
"#;

fn asking_for(model: &str) -> ModelRequest {
    ModelRequest::json("/chat/completions", &json!({"model": model})).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_model_with_no_route_goes_under_its_own_name_and_has_its_own_circuit() {
    let provider = ScriptedProvider::default().script("gone", [status(503)]);
    let provider = ["chosen", "small", "spare"]
        .iter()
        .fold(provider, |it, model| it.script(model, [ok()]));
    let stack = FILE.parse::<Config>().unwrap().stack();
    let client = stack.layer(provider.clone());
    for _ in 0..20 {
        assert_eq!(served_by(send(&client, asking_for("gone")).await), "spare");
    }
    assert_eq!(
        stack.circuits().status(&Target::new("a", "gone")).state,
        CircuitState::Open
    );
    assert_eq!(
        served_by(send(&client, asking_for("named")).await),
        "chosen"
    );
    assert_eq!(served_by(send(&client, asking_for("small")).await), "small");
    assert_eq!(sent_json(&provider, "small")["model"], "small");
    assert_eq!(stack.models()["data"].as_array().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_models_silence_does_not_pass_over_another() {
    let provider = ScriptedProvider::default()
        .script("hung", [Answer::silence()])
        .script("small", [ok()])
        .script("spare", [ok()]);
    let stack = FILE.parse::<Config>().unwrap().stack();
    let client = stack.layer(provider);
    assert_eq!(served_by(send(&client, asking_for("hung")).await), "spare");
    assert_eq!(served_by(send(&client, asking_for("small")).await), "small");
    let health = stack.health().await;
    let silent = health
        .targets
        .iter()
        .filter(|it| it.is_silent)
        .map(|it| it.target.model());
    assert_eq!(silent.collect::<Vec<_>>(), ["hung"]);
}

#[tokio::test]
async fn a_models_name_cannot_lead_out_of_the_base_url() {
    let bedrock = Provider::new("a", "http://a.example/base")
        .unwrap()
        .api(Api::Bedrock);
    let provider = ScriptedProvider::default().script("..", [ok()]);
    let client = StackLayer::new(Routes::default().route("*", Route::new([bedrock.model("*")])))
        .layer(provider.clone());
    assert_eq!(
        send(&client, asking_for("..")).await.unwrap_err().kind(),
        Kind::InvalidRequest
    );
    assert_eq!(provider.calls(".."), 0);
}
