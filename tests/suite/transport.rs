//! The default transport on real sockets: dead connections, proxies and a shortage of file descriptors.

use std::process::Command;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::common::process::{Batch, batch_lines, finish};
use crate::common::*;

/// Passes connections on to `upstream`. Those that are open when `cut` is signalled swallow their bytes from then on.
async fn relay(upstream: &str, cut: watch::Sender<()>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let upstream = upstream
        .parse::<http::Uri>()
        .unwrap()
        .authority()
        .unwrap()
        .to_string();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(&upstream).await.unwrap();
            let mut cut = cut.subscribe();
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    _ = cut.changed() => drop(tokio::io::copy(&mut near, &mut tokio::io::sink()).await),
                }
            });
        }
    });
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_get_past_a_pool_of_connections_that_swallow_their_bytes() {
    let timeouts = classify::Timeouts::default();
    // By default a probe and a copy connect anew. With a timeout, the retry does.
    for (races, timeouts) in [(true, timeouts), (false, timeouts.first_token(secs(2)))] {
        let server = primary([ok().after(ms(100))]).serve().unwrap();
        let cut = watch::Sender::new(());
        let provider = Provider::new("acme", &relay(&server.url(), cut.clone()).await).unwrap();
        let stack = StackLayer::new(Route::new([provider.model("a")]).race(races));
        let client = stack
            .classify(|layer| layer.timeouts(timeouts))
            .client()
            .unwrap();
        let ask = async |calls| {
            let call = |number| timeout(secs(60), send(&client, numbered(number)));
            for outcome in join_all((0..calls).map(call)).await {
                outcome.unwrap().unwrap();
            }
        };
        ask(40).await;
        cut.send_replace(());
        sleep(ms(500)).await;
        ask(3).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_wait_for_a_file_descriptor_and_stay_with_their_target() {
    for host in ["127.0.0.1", "localhost"] {
        let provider = primary([ok().after(secs(1))]);
        let server = provider.serve().unwrap();
        let url = server.url().replace("127.0.0.1", host);
        let config = format!(
            "providers.acme.base_url = '{url}'\nroutes.chat.targets = ['acme/a', 'acme/b']"
        );
        let batch = Batch::new(&config, batch_lines(500).as_bytes());
        let unlimited = batch.command();
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"ulimit -n 128 && exec "$0" "$@""#]);
        limited
            .arg(unlimited.get_program())
            .args(unlimited.get_args());
        let (status, report) = finish(&mut limited);
        assert_eq!(
            (status, report.as_str()),
            (0, "500 answered, 0 failed, 0 left to do\n")
        );
        assert_eq!((provider.calls("a"), provider.calls("b")), (500, 0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_systems_proxy_is_used_for_all_but_loopback() {
    let (direct, proxy) = (primary([ok()]), primary([ok()]));
    let (direct_server, proxy_server) = (direct.serve().unwrap(), proxy.serve().unwrap());
    let urls = [
        direct_server.url(),
        direct_server.url().replace("127.0.0.1", "localhost"),
        "http://acme.example/v1".to_owned(),
    ];
    for url in urls {
        let config = format!("providers.acme.base_url = '{url}'\nroutes.chat.targets = ['acme/a']");
        let batch = Batch::new(&config, batch_lines(1).as_bytes());
        let mut command = batch.command();
        command.env_clear().env("HTTP_PROXY", proxy_server.url());
        assert_eq!(finish(&mut command).0, 0);
    }
    assert_eq!((direct.calls("a"), proxy.calls("a")), (2, 1));
}
