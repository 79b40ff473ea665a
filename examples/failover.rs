//! The whole stack over real HTTP.
//!
//! With no arguments it calls a scripted provider on loopback through a throttle, an outage and a billing
//! error. With `--config FILE [--route NAME] "prompt"` it asks the providers in that file.

use std::process::ExitCode;
use std::time::Duration;

use llm_tower::testing::{Answer, ScriptedProvider};
use llm_tower::{Config, ModelClient, ModelRequest, Provider, Route, Routes, StackLayer};
use serde_json::json;
use tower::{BoxError, ServiceExt};

/// Prints the call's attempts and returns its answer.
async fn ask(client: &ModelClient, route: &str, prompt: &str) -> Result<String, BoxError> {
    let body = json!({"model": route, "messages": [{"role": "user", "content": prompt}]});
    let mut response = client
        .clone()
        .oneshot(ModelRequest::json("/chat/completions", &body)?)
        .await?;
    response
        .attempts()
        .iter()
        .for_each(|attempt| println!("  {attempt}"));
    let text = response.answer().await?.text;
    println!("  {} answered: {text}", response.target());
    Ok(text)
}

async fn demonstrate() -> Result<Vec<String>, BoxError> {
    let throttle = Answer::error(429, "Rate limit reached. Please try again in 800ms.");
    let server = ScriptedProvider::default()
        .script("throttled", [throttle, Answer::text("I waited as told.")])
        .script("outage", [Answer::error(503, "The service is overloaded.")])
        .script(
            "billing",
            [Answer::error(
                429,
                "You exceeded your current quota, please check your plan and billing details.",
            )],
        )
        .script("spare", [Answer::text("The backup is here.")])
        .serve()?;
    let primary = Provider::new("primary", &server.url())?;
    let backup = Provider::new("backup", &server.url())?;
    let cases = [
        ("throttled", "A throttle is waited out:"),
        ("outage", "An outage is retried, then routed around:"),
        ("outage", "One more failure opens the circuit:"),
        ("outage", "Now the dead target is not even called:"),
        (
            "billing",
            "A 429 that is really about billing is not retried:",
        ),
    ];
    let add = |routes: Routes, (name, _): &(&str, &str)| {
        routes.route(
            *name,
            Route::new([primary.model(name), backup.model("spare")]),
        )
    };
    let client = StackLayer::new(cases.iter().fold(Routes::default(), add)).client()?;
    let mut answers = Vec::new();
    for (route, title) in cases {
        println!("{title}");
        answers.push(ask(&client, route, "Hello?").await?);
    }
    Ok(answers)
}

async fn run(arguments: &[&str]) -> Result<(), BoxError> {
    let (file, route, prompt) = match arguments {
        [] => return demonstrate().await.map(drop),
        ["--config", file, prompt] => (file, None, prompt),
        ["--config", file, "--route", route, prompt] => (file, Some(*route), prompt),
        _ => return Err("usage: failover [--config FILE [--route NAME] \"prompt\"]".into()),
    };
    let config = Config::from_file(file)?;
    let route = match (route, config.routes()) {
        (Some(route), _) => route,
        (None, [only]) => only,
        (None, all) if all.iter().any(|name| name == "chat") => "chat",
        (None, all) => {
            return Err(format!("choose a route with --route: {}", all.join(", ")).into());
        }
    };
    let answer = ask(&config.client()?, route, prompt).await;
    // Redis hears in the background what the call has cost.
    config.stack().flush(Duration::from_secs(2)).await;
    answer.map(drop)
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).await;
    result
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[tokio::test]
async fn only_the_throttled_call_stays_on_the_primary() {
    let answers = demonstrate().await.unwrap();
    assert_eq!(answers[0], "I waited as told.");
    assert_eq!(answers[1..], ["The backup is here."; 4]);
}
