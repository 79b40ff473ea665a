//! The agent example and validation, with a real model.

use std::process::Stdio;

use llm_tower::validate::ValidateLayer;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tower::util::MapRequestLayer;

use crate::common::process::{build_example, run, scratch};
use crate::common::*;
use crate::llama::*;

struct Agent {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Agent {
    async fn ask(&mut self, question: &str) {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{question}\n").as_bytes())
            .await
            .unwrap();
    }

    /// The lines up to one that begins in this way, or that ends a question.
    async fn until(&mut self, opening: &str) -> String {
        let mut lines = String::new();
        loop {
            let line = timeout(secs(200), self.output.next_line())
                .await
                .expect(&lines)
                .unwrap()
                .expect(&lines);
            lines += &format!("{line}\n");
            if [opening, "answer:", "failed:"]
                .iter()
                .any(|it| line.starts_with(it))
            {
                assert!(line.starts_with(opening), "{lines}");
                return lines;
            }
        }
    }

    async fn server_id(&mut self) -> String {
        self.until("server:")
            .await
            .split_whitespace()
            .last()
            .unwrap()
            .to_owned()
    }
}

fn signal(name: &str, id: &str) {
    run(std::process::Command::new("sh").args(["-c", &format!("kill -{name} {id}")]));
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn the_agent_outlives_an_overflow_a_killed_server_and_a_cancelled_question() {
    let llama = Llama::start_with_tools(1_024).await;
    let file = scratch().join("agent.toml");
    let config = format!(
        "providers.llama = {{ base_url = '{}', api_key_env = 'KEY' }}\nroutes.chat.targets = ['llama/smol']",
        llama.url()
    );
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new(build_example("agent"));
    command
        .args(["--max-tokens", "160", "--config"])
        .arg(file)
        .env("KEY", KEY)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut process = command.kill_on_drop(true).spawn().unwrap();
    let output = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut agent = Agent { process, output };
    let first_server = agent.server_id().await;

    agent.ask("Why did the build fail?").await;
    let overflow = agent.until("answer:").await;
    assert!(
        overflow.contains("context_length (HTTP 400) -> compacted"),
        "{overflow}"
    );

    // The server dies with a call in flight. The tool only reads, so it is tried again on a new one.
    signal("STOP", &first_server);
    agent.ask("Read the log again.").await;
    agent.until("calling:").await;
    signal("KILL", &first_server);
    let second_server = agent.server_id().await;
    assert!(agent.until("result:").await.contains("result: 16"));
    agent.until("answer:").await;

    signal("STOP", &second_server);
    agent.ask("Read the log once more.").await;
    agent.until("calling:").await;
    signal("INT", &agent.process.id().unwrap().to_string());
    assert!(agent.until("failed:").await.contains("cancelled"));
    signal("CONT", &second_server);

    drop(agent.process.stdin.take());
    assert!(agent.process.wait().await.unwrap().success());
}

/// llama.cpp would enforce `response_format` with a grammar.
fn without_grammar(mut request: ModelRequest) -> ModelRequest {
    let mut body: Value = serde_json::from_slice(request.payload().body()).unwrap();
    body.as_object_mut().unwrap().remove("response_format");
    *request.payload_mut().body_mut() = body.to_string().into();
    request
}

#[tokio::test]
#[ignore = "needs llama.cpp, and takes minutes"]
async fn figure_of_valid_output_with_and_without_validation() {
    let llama = Llama::start(2_048).await;
    let plain =
        stack_on([llama.provider("llama")]).per_attempt(MapRequestLayer::new(without_grammar));
    let schema = json!({
        "type": "object", "required": ["name", "age"],
        "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    });
    let validator = jsonschema::validator_for(&schema).unwrap();
    let names = [
        "Ada", "Bo", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana", "Ivo", "Jun",
    ];
    for (label, stack) in [
        ("without", plain.clone()),
        ("with", plain.validate(ValidateLayer::default())),
    ] {
        let client = stack.client().unwrap();
        let (mut valid, mut invalid, mut failed, mut calls) = (0, 0, 0, 0);
        for number in 0..50 {
            let prompt = format!(
                "{} is {} years old. Reply with only a JSON object with the keys \"name\" (a string) and \"age\" (an integer).",
                names[number % 10],
                20 + number,
            );
            let body = json!({
                "model": "chat", "messages": [{"role": "user", "content": prompt}], "max_tokens": 120, "seed": number,
                "response_format": {"type": "json_schema", "json_schema": {"name": "person", "schema": schema}},
            });
            match post(&client, "/chat/completions", &body).await {
                Ok(mut response) => {
                    calls += 1 + response.attempts().len();
                    let answer = body_json(&mut response).await;
                    let text = answer["choices"][0]["message"]["content"].as_str().unwrap();
                    let is_valid = text
                        .parse::<Value>()
                        .is_ok_and(|value| validator.is_valid(&value));
                    assert!(
                        is_valid
                            || label == "without"
                            || answer["choices"][0]["finish_reason"] == "length",
                        "{text}"
                    );
                    *(if is_valid { &mut valid } else { &mut invalid }) += 1;
                }
                Err(error) => {
                    calls += error.attempts().len();
                    failed += 1;
                }
            }
        }
        println!(
            "{label} validation: {valid} valid, {invalid} invalid, {failed} errors, {calls} calls"
        );
    }
}
