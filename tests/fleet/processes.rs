//! Real gateway processes that share one Redis.

use std::process::Command;

use llm_tower::testing::Server;

use crate::common::process::{Gateway, run, scratch};
use crate::common::redis::Redis;
use crate::common::*;

fn config(server: &Server, redis_url: &str, more: &str) -> String {
    format!(
        "providers.acme.base_url = '{}'\nroutes.chat.targets = ['acme/a', 'acme/b']\nredis.url = '{redis_url}'\n{more}",
        server.url()
    )
}

/// Who answered: "A" or "B".
async fn ask(gateway: &Gateway) -> Result<Value, BoxError> {
    thread_local!(static HTTP: reqwest::Client = reqwest::Client::new());
    let request = HTTP
        .with(|http| http.post(format!("{}/chat/completions", gateway.url)))
        .body(r#"{"model": "chat"}"#);
    Ok(serde_json::from_slice::<Value>(&request.send().await?.bytes().await?)?["choices"][0]["message"]["content"]
        .clone())
}

async fn four_processes_fill_one_limit(redis_url: &str) {
    let provider = primary([ok()]);
    let server = provider.serve().unwrap();
    let config = config(
        &server,
        redis_url,
        "[limits.'acme/a']\nrequests_per_minute = 2400\nrequest_burst = 2",
    );
    let (gateways, began) = (
        [(); 4].map(|()| Gateway::start(&config, &[])),
        Instant::now(),
    );
    let keep_asking = async |gateway| {
        let mut answers = 0;
        while began.elapsed() < secs(8) {
            assert_eq!(ask(gateway).await.unwrap(), "A");
            answers += 1;
        }
        answers
    };
    let answers: Vec<u32> = join_all(gateways.iter().cycle().take(16).map(keep_asking)).await;
    let times = arrivals(&provider, "a", began);
    let allowed = |millis: u128| 2.0 + 40.0 * (millis + 1) as f64 / 1e3;
    let share = times.len() as f64 / allowed(times[times.len() - 1] - times[0]);
    println!(
        "admitted {} calls, {share:.3} of the limit; by caller: {answers:?}",
        times.len()
    );
    assert!(
        times
            .iter()
            .enumerate()
            .all(|(before, &at)| before as f64 + 1.0 <= allowed(at))
            && share >= 0.95
    );
    assert!(
        answers.iter().all(|&count| count >= 10),
        "a process was starved"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_processes_fill_one_limit_on_a_server() {
    four_processes_fill_one_limit(&Redis::start("").await.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_processes_fill_one_limit_on_a_cluster() {
    four_processes_fill_one_limit(&Redis::cluster(3).await[1].url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_processes_on_a_limit_of_nine_admit_nine_of_thirty() {
    let (redis, provider) = (Redis::start("").await, primary([ok()]));
    let server = provider.serve().unwrap();
    let config = config(
        &server,
        &redis.url(),
        "[limits.'acme/a']\nrequests_per_minute = 1\nrequest_burst = 9",
    );
    let gateways = [(); 3].map(|()| Gateway::start(&config, &[]));
    join_all(gateways.iter().cycle().take(30).map(ask)).await;
    assert_eq!((provider.calls("a"), provider.calls("b")), (9, 21));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_429_or_an_open_circuit_holds_back_the_others_within_a_second() {
    let (alone, cluster) = (Redis::start("").await, Redis::cluster(3).await);
    for (number, (redis, failure)) in [&alone, &cluster[0]]
        .into_iter()
        .flat_map(|it| [(it, throttle(60)), (it, status(504))])
        .enumerate()
    {
        let provider = primary([failure]);
        let server = provider.serve().unwrap();
        let config = config(
            &server,
            &redis.url(),
            &format!("redis.prefix = '{number}'\n[breaker]\nfailures = 1\nopen_for = '20s'"),
        );
        let gateways = [(); 4].map(|()| Gateway::start(&config, &[]));
        ask(&gateways[0]).await.unwrap();
        sleep(secs(1)).await;
        join_all(gateways.iter().map(ask)).await;
        assert_eq!((provider.calls("a"), provider.calls("b")), (1, 5));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slot_lasts_as_long_as_its_call_and_expires_when_its_process_is_killed() {
    let (redis, provider) = (Redis::start("").await, primary([Answer::silence(), ok()]));
    let server = provider.serve().unwrap();
    let config = config(&server, &redis.url(), "limits.'acme/a'.concurrency = 1");
    let [doomed, survivor] = [(); 2].map(|()| Gateway::start(&config, &[]));
    let watch = async {
        sleep(fleet::LEASE / 2).await;
        assert_eq!(ask(&survivor).await.unwrap(), "B");
        doomed.process.signal("KILL");
    };
    assert!(tokio::join!(ask(&doomed), watch).0.is_err());
    eventually("the slot expires", async || {
        ask(&survivor).await.unwrap() == "A"
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_is_reported_once() {
    let (mut redis, server) = (Redis::start("").await, primary([ok()]).serve().unwrap());
    let gateway = Gateway::start(&config(&server, &redis.url(), ""), &[]);
    redis.process.kill();
    for _ in 0..20 {
        assert_eq!(ask(&gateway).await.unwrap(), "A");
        sleep(ms(40)).await;
    }
    redis.restart().await;
    eventually("the store is back", async || {
        gateway.log().contains("is back")
    })
    .await;
    assert_eq!(gateway.log().matches("is away").count(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn passwords_and_tls_come_through_the_url() {
    let (folder, server) = (scratch(), primary([ok()]).serve().unwrap());
    let certify = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -keyout key -out certificate \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    run(Command::new("openssl")
        .current_dir(&folder)
        .args(certify.split_whitespace()));
    let [key, certificate] =
        ["key", "certificate"].map(|name| folder.join(name).display().to_string());
    let tls = format!(
        "--port 0 --tls-port {{port}} --tls-auth-clients no --tls-key-file {key} --tls-cert-file {certificate}"
    );
    let redis = Redis::start(&format!("{tls} --requirepass SECRET@1")).await;
    for (password, connects) in [("SECRET%401", true), ("SECRET-wrong", false)] {
        let config = config(
            &server,
            &format!("rediss://:{password}@127.0.0.1:{}", redis.port),
            "budgets.cap.tokens = 9000",
        );
        let gateway = Gateway::start(&config, &[("SSL_CERT_FILE", &certificate)]);
        assert_eq!(
            ask(&gateway).await.unwrap() == "A",
            connects,
            "{}",
            gateway.log()
        );
        assert!(!gateway.log().contains("SECRET"));
    }
}
