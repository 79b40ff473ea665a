use std::process::Command;

use crate::common::process::{Process, free_port, listening_on};
use crate::common::*;

pub const KEY: &str = "example-key";

pub struct Llama {
    pub process: Process,
    pub port: u16,
    window: u32,
}

impl Llama {
    /// A server that may not be listening yet.
    pub fn spawn(port: u16, window: u32) -> Self {
        Self::spawn_with(port, window, &[])
    }

    /// A server whose model calls tools.
    pub async fn start_with_tools(window: u32) -> Self {
        let template = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/tools.jinja");
        Self::spawn_with(free_port(), window, &["--chat-template-file", template])
            .loaded()
            .await
    }

    fn spawn_with(port: u16, window: u32, more_options: &[&str]) -> Self {
        let [server, model] =
            ["LLAMA_SERVER", "LLAMA_MODEL"].map(|name| std::env::var(name).expect(name));
        let options =
            format!("--host 127.0.0.1 --port {port} -c {window} -np 1 -t 1 --api-key {KEY}");
        Self {
            process: Process::quiet(
                Command::new(server)
                    .args(["-m", &model])
                    .args(options.split(' '))
                    .args(more_options),
            ),
            port,
            window,
        }
    }

    pub async fn start(window: u32) -> Self {
        Self::spawn(free_port(), window).loaded().await
    }

    pub async fn restart(self) -> Self {
        let Self {
            process,
            port,
            window,
        } = self;
        drop(process);
        Self::spawn(port, window).loaded().await
    }

    /// The status of the health endpoint, once it listens.
    async fn health(&self) -> u16 {
        listening_on(self.port).await;
        reqwest::get(format!("http://127.0.0.1:{}/health", self.port))
            .await
            .unwrap()
            .status()
            .as_u16()
    }

    async fn loaded(self) -> Self {
        eventually("the model loads", async || self.health().await == 200).await;
        self
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.port)
    }

    pub fn provider(&self, name: &str) -> Provider {
        Provider::preset("llamacpp", Some(&self.url()))
            .unwrap()
            .named(name)
            .api_key(KEY)
            .unwrap()
    }
}

pub fn stack_on<const N: usize>(providers: [Provider; N]) -> StackLayer {
    StackLayer::new(Route::new(providers.map(|provider| provider.model("smol"))))
}

/// A body that both chat formats accept.
pub fn question(text: &str, stream: bool) -> Value {
    let messages = json!([{"role": "user", "content": text}]);
    json!({"model": "chat", "messages": messages, "max_tokens": 12, "temperature": 0, "stream": stream})
}

pub fn capital(stream: bool) -> Value {
    question("What is the capital of France?", stream)
}

pub async fn post(client: &ModelClient, path: &str, body: &Value) -> Outcome {
    send(client, ModelRequest::json(path, body).unwrap()).await
}

/// The text of an answer in either chat format, whole or streamed.
pub async fn text_of(response: &mut ModelResponse) -> String {
    let body = String::from_utf8(response.body_mut().bytes().await.unwrap().into()).unwrap();
    let Ok(whole) = serde_json::from_str::<Value>(&body) else {
        return streamed_text(&body);
    };
    whole["choices"][0]["message"]["content"]
        .as_str()
        .or(whole["content"][0]["text"].as_str())
        .unwrap()
        .to_owned()
}
