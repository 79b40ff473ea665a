//! The batch example, as a process against a server on loopback.

use crate::common::process::Batch;
use crate::common::*;

fn line(id: usize) -> String {
    let body = json!({"model": "chat", "seed": id});
    json!({"custom_id": format!("r{id}"), "method": "POST", "url": "/v1/chat/completions", "body": body}).to_string()
}

fn config(url: &str, limits: &str) -> String {
    format!(
        "providers.acme.base_url = '{url}'\nroutes.chat.targets = ['acme/a']\n[limits.'acme/a']\n{limits}"
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_lines_get_an_error_with_their_number_and_the_rest_go_on() {
    let server = primary([status(429), ok()]).serve().unwrap();
    let unknown_route = line(2).replace(r#""chat""#, r#""nowhere""#);
    let no_url = r#"{"custom_id": "r3", "body": {}}"#;
    let text = format!(
        "\u{feff}{}\r\n\r\n{{oops\r\n{}\r\n{unknown_route}\r\n{no_url}\r\n{}",
        line(0),
        line(0),
        line(1)
    );
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [text.into_bytes(), utf16] {
        let batch = Batch::new(&config(&server.url(), ""), &input);
        batch.run();
        batch.run();
        let describe = |result: &Value| {
            let message = result["error"]["message"]
                .as_str()
                .and_then(|it| it.split(':').next());
            let outcome =
                message.map_or(result["response"]["status_code"].to_string(), str::to_owned);
            format!("{} {outcome}", result["custom_id"].as_str().unwrap_or("-"))
        };
        let mut results: Vec<String> = batch.results().iter().map(describe).collect();
        results.sort();
        assert_eq!(
            results,
            [
                "- line 3",
                "- line 4",
                "r0 200",
                "r1 200",
                "r2 nowhere",
                "r3 line 6"
            ]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_it_resumes_with_nothing_lost_or_written_twice() {
    let provider = primary([ok().after(ms(20))]);
    let server = provider.serve().unwrap();
    let input: String = (0..300).map(|id| line(id) + "\n").collect();
    let batch = Batch::new(&config(&server.url(), "concurrency = 4"), input.as_bytes());

    let mut first_run = batch.spawn();
    eventually("some are done", async || provider.calls("a") > 40).await;
    first_run.kill();
    let mut written = std::fs::read(&batch.output).unwrap();
    written.truncate(written.len() - 9);
    std::fs::write(&batch.output, written).unwrap();
    batch.run();

    let mut ids: Vec<usize> = batch
        .results()
        .iter()
        .map(|it| it["custom_id"].as_str().unwrap()[1..].parse().unwrap())
        .collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..300) && provider.calls("a") < 330);
}

#[test]
fn a_line_that_was_cut_inside_a_number_is_dropped() {
    for cut in ["-", "0.", "1e"] {
        let batch = Batch::new(&config("http://127.0.0.1:9", ""), b"");
        let half = format!(r#"{{"custom_id":"r0","response":{{"body":[0.5,{cut}"#);
        std::fs::write(&batch.output, half).unwrap();
        batch.run();
        assert_eq!(std::fs::read_to_string(&batch.output).unwrap(), "");
    }
}

#[test]
fn an_output_file_that_holds_something_else_is_left_alone() {
    let batch = Batch::new(&config("http://127.0.0.1:9", ""), b"");
    std::fs::write(&batch.output, line(0)).unwrap();
    let outcome = batch.command().output().unwrap();
    assert!(
        !outcome.status.success()
            && String::from_utf8_lossy(&outcome.stderr).contains("other than results")
    );
    assert_eq!(std::fs::read_to_string(&batch.output).unwrap(), line(0));
}
