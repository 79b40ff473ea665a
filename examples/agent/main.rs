//! An agent's loop: `agent --config FILE [--route NAME] [--max-tokens N] [-- MCP_SERVER ARGUMENTS...]`.
//!
//! Each line of input is a question. The model answers it with the tools of an MCP server, which by default is the
//! small one in `server.rs`. Ctrl-C cancels the question that is under way, and otherwise ends the program.

mod server;

use std::ffi::OsString;
use std::time::Duration;

use llm_tower::compact::{CompactLayer, DropOldest};
use llm_tower::tools::{McpTools, Step, ToolBreakers};
use llm_tower::validate::ValidateLayer;
use llm_tower::{Config, ModelClient, ModelError, ModelRequest, Scope};
use rmcp::ServiceExt as _;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tower::{BoxError, ServiceExt};

const USAGE: &str =
    "usage: agent --config FILE [--route NAME] [--max-tokens N] [-- MCP_SERVER ARGUMENTS...]";
const TIME_FOR_A_QUESTION: Duration = Duration::from_secs(300);
const MAX_STEPS: u32 = 8;
const USUAL_OUTPUT_CAP: u32 = 4_096;

struct Agent {
    client: ModelClient,
    route: String,
    output_cap: u32,
    breakers: ToolBreakers,
    server: McpTools,
    /// The server's tools, as the model is told of them.
    tools: Vec<Value>,
    messages: Vec<Value>,
}

impl Agent {
    /// The history changes only when a question has been answered, so a cancelled one leaves no half step.
    async fn answer(&mut self, question: &str) -> Result<String, BoxError> {
        let mut messages = self.messages.clone();
        messages.push(json!({"role": "user", "content": question}));
        for step in 1.. {
            // The model must look before it answers, and must answer in the end.
            let choice = match step {
                1 => "required",
                MAX_STEPS.. => "none",
                _ => "auto",
            };
            let message = self.ask_model(&mut messages, choice).await?;
            let calls = message["tool_calls"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            let text = message["content"].as_str().unwrap_or_default().to_owned();
            messages.push(message);
            for call in &calls {
                let result = self.run_tool(&call["function"]).await?;
                messages
                    .push(json!({"role": "tool", "tool_call_id": call["id"], "content": result}));
            }
            if calls.is_empty() || step >= MAX_STEPS {
                self.messages = messages;
                return Ok(text);
            }
        }
        unreachable!("the last step returns")
    }

    async fn ask_model(
        &self,
        messages: &mut Vec<Value>,
        tool_choice: &str,
    ) -> Result<Value, BoxError> {
        let body = json!({
            "model": self.route, "messages": messages, "max_tokens": self.output_cap, "temperature": 0,
            "tools": self.tools, "tool_choice": tool_choice,
        });
        let mut response = self
            .client
            .clone()
            .oneshot(ModelRequest::json("/chat/completions", &body)?)
            .await?;
        for attempt in response.attempts() {
            println!("attempt: {attempt}");
        }
        if let Some(compacted) = response.compacted_body() {
            // Otherwise every later step would overflow again.
            *messages = serde_json::from_value(
                serde_json::from_slice::<Value>(compacted)?["messages"].take(),
            )?;
        }
        let mut answer: Value = serde_json::from_slice(&response.body_mut().bytes().await?)?;
        Ok(answer["choices"][0]["message"].take())
    }

    /// A tool's failure is the model's to read. Only the end of the scope ends the question.
    async fn run_tool(&self, function: &Value) -> Result<String, BoxError> {
        let name = function["name"].as_str().unwrap_or_default();
        let mut call = CallToolRequestParams::new(name.to_owned());
        let arguments = function["arguments"].as_str().unwrap_or_default();
        if !arguments.trim().is_empty() {
            // The stack lets broken arguments through only if the output cap cut them.
            call.arguments = serde_json::from_str(arguments)
                .map_err(|_| format!("the call to `{name}` was cut short; raise --max-tokens"))?;
        }
        println!("calling: {name}");
        let result = match self.server.call(call).await {
            Ok(result) => result
                .content
                .iter()
                .filter_map(|block| Some(&*block.as_text()?.text))
                .collect(),
            Err(ended) if ended.is::<ModelError>() => return Err(ended),
            Err(failure) => format!("Error: {failure}"),
        };
        println!("result: {} bytes", result.len());
        let advice = self.breakers.advice();
        Ok(if advice.step == Step::Continue {
            result
        } else {
            format!("{result}\n{}", advice.reason)
        })
    }
}

fn mcp_server(command: Vec<OsString>, breakers: ToolBreakers) -> McpTools {
    McpTools::new("tools", breakers, move || {
        let mut process = Command::new(&command[0]);
        // In a group of its own, Ctrl-C does not reach it.
        process.args(&command[1..]).process_group(0);
        async {
            let transport = TokioChildProcess::new(process)?;
            println!(
                "server: started as process {}",
                transport.id().unwrap_or_default()
            );
            Ok(().serve(transport).await?)
        }
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut arguments = pico_args::Arguments::from_env();
    if arguments.contains("--serve-tools") {
        return server::serve().await;
    }
    let file: String = arguments.value_from_str("--config").map_err(|_| USAGE)?;
    let route = arguments
        .opt_value_from_str("--route")?
        .unwrap_or_else(|| "chat".to_owned());
    let output_cap = arguments
        .opt_value_from_str("--max-tokens")?
        .unwrap_or(USUAL_OUTPUT_CAP);
    let mut command: Vec<OsString> = arguments
        .finish()
        .into_iter()
        .skip_while(|word| word == "--")
        .collect();
    if command.is_empty() {
        command = vec![std::env::current_exe()?.into(), "--serve-tools".into()];
    }

    let stack = Config::from_file(file)?
        .stack()
        .compact(CompactLayer::new(DropOldest))
        .validate(ValidateLayer::default());
    let breakers = ToolBreakers::default();
    let server = mcp_server(command, breakers.clone());
    let describe = |tool: rmcp::model::Tool| json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}});
    let tools = server.list().await?.into_iter().map(describe).collect();
    let mut agent = Agent {
        client: stack.client()?,
        route,
        output_cap,
        breakers,
        server,
        tools,
        messages: Vec::new(),
    };

    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut questions = BufReader::new(tokio::io::stdin()).lines();
    loop {
        let line = tokio::select! {
            line = questions.next_line() => line?,
            // Returning would wait for the read of the input, which cannot be cancelled.
            _ = interrupts.recv() => std::process::exit(130),
        };
        let Some(question) = line else {
            return Ok(());
        };
        let scope = Scope::with_timeout(TIME_FOR_A_QUESTION);
        let cancel_on_interrupt = async {
            interrupts.recv().await;
            scope.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = scope.run(agent.answer(&question)) => outcome,
            never = cancel_on_interrupt => never,
        };
        match outcome {
            Ok(answer) => println!("answer: {answer:?}"),
            Err(error) => println!("failed: {error}"),
        }
    }
}
