//! The batch example, as a process against a server on loopback.

use crate::common::process::{Batch, batch_line as line, batch_lines};
use crate::common::*;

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
        for _ in 0..2 {
            let (status, report) = batch.finish();
            assert_eq!(status, 2);
            assert!(report.contains("2 answered, 4 failed, 0 left"), "{report}");
        }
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
    let input = batch_lines(300);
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

fn seed_of(received: &testing::Received) -> u64 {
    let body: Value = serde_json::from_slice(received.request.body()).unwrap();
    body["seed"].as_u64().unwrap_or(u64::MAX)
}

#[tokio::test(flavor = "multi_thread")]
async fn it_pauses_in_an_outage_and_then_answers_every_line() {
    let ends_at = Arc::new(std::sync::OnceLock::new());
    let answer = move |it: &testing::Received| {
        let is_down = it.number >= 600 && it.at < *ends_at.get_or_init(|| it.at + secs(10));
        if is_down { status(500) } else { ok() }
    };
    let server = primary([]).respond("a", answer).serve().unwrap();
    let batch = Batch::new(&config(&server.url(), ""), batch_lines(2_000).as_bytes());
    let (status, report) = batch.finish();
    assert_eq!(
        (status, batch.answers(), batch.results().len()),
        (0, 2_000, 2_000),
        "{report}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn lines_that_are_at_fault_themselves_are_recorded_and_do_not_stop_the_rest() {
    let answer = |it: &testing::Received| match seed_of(it) {
        3 => status(400),
        5 => status(403),
        7 | 39 => status(500),
        _ => ok().after(ms(50)),
    };
    let server = primary([]).respond("a", answer).serve().unwrap();
    let batch = Batch::new(&config(&server.url(), ""), batch_lines(40).as_bytes());
    let (status, report) = batch.finish();
    assert_eq!(
        (status, batch.answers(), batch.results().len()),
        (2, 36, 40),
        "{report}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn it_stops_for_what_only_the_user_can_mend_and_a_rerun_does_the_rest() {
    let no_credit = Answer::error(429, "You exceeded your current quota.");
    for (answered, denial, cause) in [
        (0, status(401), "authentication"),
        (700, no_credit, "quota_exhausted"),
    ] {
        let is_mended = Arc::new(Mutex::new(false));
        let switch = is_mended.clone();
        let provider = primary([]).respond("a", move |it| {
            if it.number < answered || *is_mended.lock().unwrap() {
                ok()
            } else {
                denial.clone()
            }
        });
        let server = provider.serve().unwrap();
        let batch = Batch::new(&config(&server.url(), ""), batch_lines(3_000).as_bytes());
        let (status, report) = batch.finish();
        assert_eq!((status, batch.results().len()), (1, answered), "{report}");
        assert!(report.contains(cause), "{report}");
        assert!(
            report.contains(&format!("{} left", 3_000 - answered)),
            "{report}"
        );

        *switch.lock().unwrap() = true;
        assert_eq!((batch.finish().0, batch.answers()), (0, 3_000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_stops_at_a_spent_cap_and_at_a_file_for_another_configuration() {
    let server = primary([using(100, 100)]).serve().unwrap();
    let capped = config(&server.url(), "[budgets.all]\ntokens = 20000");
    let misnamed = config(&server.url(), "").replace("routes.chat", "routes.other");
    for (config, cause) in [(capped, "budget_exceeded"), (misnamed, "unknown_route")] {
        let batch = Batch::new(&config, batch_lines(1_000).as_bytes());
        let (status, report) = batch.finish();
        assert_eq!(
            (status, batch.results().len()),
            (1, batch.answers()),
            "{report}"
        );
        assert!(report.contains(cause), "{report}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_finished_line_whose_request_has_changed_is_reported() {
    let provider = primary([ok()]);
    let server = provider.serve().unwrap();
    let batch = Batch::new(&config(&server.url(), ""), batch_lines(3).as_bytes());
    batch.run();
    let respaced = line(0).replace(
        r#""model":"chat","seed":0"#,
        r#""seed": 0, "model": "chat""#,
    );
    let changed = line(1).replace(r#""seed":1"#, r#""seed":9"#);
    batch.write_input(&[respaced, changed, line(2)].join("\n"));
    let (status, report) = batch.finish();
    assert_eq!((status, provider.calls("a")), (2, 3));
    assert!(report.starts_with("line 2: \"r1\" has changed"), "{report}");
    assert!(report.contains("2 answered"), "{report}");
}

#[test]
fn one_json_document_gets_one_message() {
    let requests = json!([{"custom_id": "r0"}, {"custom_id": "r1"}]);
    for input in [
        format!("{requests}"),
        format!("{requests:#}"),
        format!("\u{feff}\n{:#}", requests[0]),
    ] {
        let batch = Batch::new(&config("http://127.0.0.1:9", ""), input.as_bytes());
        let (status, report) = batch.finish();
        assert_eq!((status, report.lines().count()), (1, 1));
        assert!(report.contains("one request on each line"), "{report}");
        assert!(!batch.output.exists());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn large_lines_are_read_only_as_the_earlier_ones_end() {
    let provider = primary([Answer::silence()]);
    let server = provider.serve().unwrap();
    let large = |id| {
        line(id).replace(
            "\"seed\"",
            &format!("\"user\":\"{}\",\"seed\"", "x".repeat(8 << 20)),
        ) + "\n"
    };
    let input: String = (0..12).map(large).collect();
    let batch = Batch::new(&config(&server.url(), ""), input.as_bytes());
    let _running = batch.spawn();
    eventually("64 MiB are open", async || provider.calls("a") >= 8).await;
    sleep(secs(2)).await;
    assert_eq!(provider.calls("a"), 8);
}
