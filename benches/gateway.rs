//! The gateway example's CPU time for one call, beside nginx as a plain proxy. `nginx` must be on the path.
//!
//! The workloads are those of the `http` benchmark. To translate, the gateway gets the same conversation in Anthropic's
//! format, and the provider still speaks Chat Completions. Last comes the batch example's time for a line.

mod support;

use std::process::Command;

use bytes::Bytes;
use support::loopback::{cpu_micros, serve_if_asked, start_provider};
use support::process::{Batch, Gateway, Process, free_port, listening_on, scratch};
use support::workloads::{agent_request, small_request};
use support::*;

const ROUNDS: usize = 15;

async fn start_nginx(provider_port: u16) -> (Process, u16) {
    let (folder, port) = (scratch(), free_port());
    let config = format!(
        "user root; daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; keepalive_requests 1000000; client_body_buffer_size 1m;
            client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
            upstream provider {{ server 127.0.0.1:{provider_port}; keepalive 4; keepalive_requests 1000000; }}
            server {{
                listen 127.0.0.1:{port};
                location / {{ proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 8 64k; }}
            }}
        }}"
    );
    std::fs::write(folder.join("nginx.conf"), config).unwrap();
    let process = Process::spawn(
        Command::new("nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(folder),
    );
    listening_on(port).await;
    (process, port)
}

/// The request that the stack itself writes for Anthropic.
async fn in_anthropics_format(request: &Value) -> Value {
    let anthropic = Provider::new("acme", "http://acme/v1")
        .unwrap()
        .api(Api::Anthropic);
    let recorder = primary([status(400)]);
    let client = StackLayer::new(Route::new([anthropic.model("a")])).layer(recorder.clone());
    _ = send(
        &client,
        ModelRequest::json("/chat/completions", request).unwrap(),
    )
    .await;
    let mut translated = sent_json(&recorder, "a");
    translated["model"] = "chat".into();
    translated
}

async fn micros_per_call(proxy: &Process, url: &str, request: &Value, calls: u32) -> f64 {
    let (client, body) = (reqwest::Client::new(), Bytes::from(request.to_string()));
    let before = cpu_micros(proxy.id());
    for _ in 0..calls {
        let response = client.post(url).body(body.clone()).send().await.unwrap();
        response.error_for_status().unwrap().bytes().await.unwrap();
    }
    (cpu_micros(proxy.id()) - before) / f64::from(calls)
}

fn micros_per_line(config: &str, request: &Value, lines: usize) -> f64 {
    let line = |id: usize| json!({"custom_id": id.to_string(), "method": "POST", "url": "/v1/chat/completions", "body": request});
    let input: String = (0..lines).map(|id| format!("{}\n", line(id))).collect();
    let batch = Batch::new(config, input.as_bytes());
    let mut command = batch.command();
    let seconds = timed(|| _ = support::process::run(command.env("KEY", "key-example")));
    let results = batch.results();
    assert!(
        results.len() == lines
            && results
                .iter()
                .all(|result| result["response"]["status_code"] == 200)
    );
    seconds * 1e6 / lines as f64
}

async fn run() {
    let (_provider, port) = start_provider().await;
    let (nginx, nginx_port) = start_nginx(port).await;
    let provider = format!(
        "{{ preset = 'openai', api = 'openai-chat', base_url = 'http://127.0.0.1:{port}/v1', api_key_env = 'KEY' }}"
    );
    let config = format!(
        "providers = {{ primary = {provider}, backup = {provider} }}\nroutes.chat.targets = ['primary/large', 'backup/large']"
    );
    let gateway = Gateway::start(&config, &[("KEY", "key-example"), ("RUST_LOG", "warn")]);
    let plain_url = format!("http://127.0.0.1:{nginx_port}/v1/chat/completions");
    let [chat_url, messages_url] =
        ["chat/completions", "messages"].map(|path| format!("{}/{path}", gateway.url));

    let mut figures = json!({});
    for (name, request, calls) in [
        ("small", small_request(), 500),
        ("agent", agent_request(100), 30),
    ] {
        let for_anthropic = in_anthropics_format(&request).await;
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push([
                micros_per_call(&nginx, &plain_url, &request, calls).await,
                micros_per_call(&gateway.process, &chat_url, &request, calls).await,
                micros_per_call(&gateway.process, &messages_url, &for_anthropic, calls).await,
            ]);
        }
        let [plain, relayed, translated] =
            [0, 1, 2].map(|way| median(rounds.iter().map(|round| round[way])));
        println!(
            "{name}: nginx takes {plain:.0} µs, the gateway {relayed:.0}, and {translated:.0} when it translates"
        );
        figures[format!("{name}_vs_nginx")] = (relayed / plain).into();
        figures[format!("{name}_translated_vs_nginx")] = (translated / plain).into();
    }
    let request = small_request();
    let [few, many] = [10_000, 100_000].map(|lines| micros_per_line(&config, &request, lines));
    println!("batch: a small line takes {few:.0} µs among 10,000, and {many:.0} among 100,000");
    figures["batch_growth"] = (10.0 * many / few).into();
    println!("{figures}");
}

fn main() {
    serve_if_asked();
    fastrand::seed(0);
    one_thread().block_on(run());
}
