//! Real processes that share one cap, and are killed at any moment.

use std::path::PathBuf;
use std::process::Command;

use llm_tower::testing::Server;

use crate::common::process::{Gateway, build_example, finish, scratch};
use crate::common::redis::Redis;
use crate::common::*;

/// Each answer costs $0.06 at $15 a million.
const ANSWER_TOKENS: u32 = 4_000;
const ANSWER_DOLLARS: f64 = 0.06;

fn capped_file(server: &Server, dollars: f64, more: &str) -> PathBuf {
    let config = format!(
        "providers.acme.base_url = '{}'\nroutes.chat.targets = ['acme/a']\nbudgets.cap.money = {dollars}\n\
         prices.'acme/a' = {{ input = 0, output = 15 }}\n{more}",
        server.url()
    );
    let file = scratch().join("llm.toml");
    std::fs::write(&file, config).unwrap();
    file
}

/// Says whether the budget refused it.
async fn is_refused(url: &str, http: &reqwest::Client) -> bool {
    let request = http
        .post(format!("{url}/chat/completions"))
        .body(r#"{"model": "chat"}"#);
    let body = async { request.send().await?.text().await };
    body.await.is_ok_and(|body| body.contains("has no room"))
}

/// The provider bills each request in full as soon as it arrives. Requests have no output cap.
async fn eight_processes_share_a_cap(more: &str) {
    const CAP: f64 = 20.0;
    let provider = primary([using(1, ANSWER_TOKENS).after(ms(200))]);
    let server = provider.serve().unwrap();
    let file = capped_file(&server, CAP, more);
    let http = reqwest::Client::new();
    let kills = Mutex::new(0);
    let keep_starting = async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for life in 0.. {
            let file = file.clone();
            let gateway = tokio::task::spawn_blocking(|| Gateway::on_file(file, &[]))
                .await
                .unwrap();
            let until_refused = async { while !is_refused(&gateway.url, &http).await {} };
            let lifetime = if life < 3 {
                ms(random.u64(1..1_500))
            } else {
                secs(600)
            };
            if timeout(lifetime, until_refused).await.is_ok() {
                return;
            }
            *kills.lock().unwrap() += 1;
        }
    };
    timeout(secs(120), join_all((0..8).map(keep_starting)))
        .await
        .unwrap();

    let bill = provider.calls("a") as f64 * ANSWER_DOLLARS;
    println!("{} kills, and a bill of {bill:.2}", kills.lock().unwrap());
    assert!((0.9 * CAP..=CAP + ANSWER_DOLLARS).contains(&bill), "{bill}");
}

#[tokio::test]
async fn eight_processes_that_are_killed_at_random_share_a_cap_in_a_file() {
    eight_processes_share_a_cap("").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn eight_processes_that_are_killed_at_random_share_a_cap_in_redis() {
    let redis = Redis::start("").await;
    eight_processes_share_a_cap(&format!("redis.url = '{}'", redis.url())).await;
}

async fn a_program_is_run_again_and_again(more: &str) {
    let provider = primary([using(1, 40_000)]);
    let server = provider.serve().unwrap();
    let file = capped_file(&server, 8.0, more);
    let statuses = tokio::task::spawn_blocking(move || {
        let mut command = Command::new(build_example("failover"));
        command.env("XDG_STATE_HOME", file.parent().unwrap());
        command.arg("--config").arg(&file).arg("Hi");
        (0..20).map(|_| finish(&mut command).0).collect::<Vec<_>>()
    });
    // Each run costs $0.60, so the 14th passes the cap.
    assert_eq!(
        statuses.await.unwrap(),
        [[0; 14].as_slice(), &[1; 6]].concat()
    );
}

#[tokio::test]
async fn a_program_keeps_its_cap_from_run_to_run_in_a_file() {
    a_program_is_run_again_and_again("").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_program_keeps_its_cap_from_run_to_run_in_redis() {
    let redis = Redis::start("").await;
    a_program_is_run_again_and_again(&format!("redis.url = '{}'", redis.url())).await;
}
