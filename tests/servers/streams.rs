//! Many streams to one host that offers HTTP/2, through the gateway example.

use axum::body::Body;
use axum::routing::post;
use futures_util::stream;
use tokio::sync::Barrier;

use crate::common::process::Gateway;
use crate::common::*;
use crate::proxy::Proxy;

const END: &str =
    "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

fn event(text: &str) -> String {
    format!(
        "data: {}\n\n",
        json!({"choices": [{"delta": {"content": text}}]})
    )
}

async fn serve_streams(events: impl Fn(Value) -> Body + Clone + Send + Sync + 'static) -> String {
    let answer = async move |request: String| {
        let body = events(serde_json::from_str(&request).unwrap());
        ([("content-type", "text/event-stream")], body)
    };
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(2_048).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let router = axum::Router::new().route("/v1/chat/completions", post(answer));
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

fn gateway_before(proxy: &Proxy, backup_url: &str) -> Gateway {
    let config = format!(
        "providers.acme.base_url = '{}'\nproviders.spare.base_url = '{backup_url}'\nroutes.chat.targets = ['acme/a', 'spare/b']",
        proxy.url
    );
    Gateway::start(&config, &[("SSL_CERT_FILE", &proxy.certificate())])
}

async fn begin(http: &reqwest::Client, gateway: &Gateway, user: &str) -> reqwest::Response {
    let body = json!({"model": "chat", "stream": true, "user": user});
    let request = http.post(format!("{}/chat/completions", gateway.url));
    request.body(body.to_string()).send().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx"]
async fn a_thousand_streams_are_open_at_once_and_none_goes_to_the_backup() {
    let all_are_open = Arc::new(Barrier::new(1_000));
    let upstream = serve_streams(move |_| {
        let all_are_open = all_are_open.clone();
        let end = stream::once(async move {
            all_are_open.wait().await;
            END.to_owned()
        });
        Body::from_stream(stream::iter([event("A")]).chain(end).map(Ok::<_, BoxError>))
    });
    let proxy = Proxy::nginx_with_tls(&upstream.await).await;
    let backup = primary([]);
    let backup_server = backup.serve().unwrap();
    let gateway = gateway_before(&proxy, &backup_server.url());

    let http = reqwest::Client::new();
    let read = async |_| begin(&http, &gateway, "").await.text().await.unwrap();
    let streams = timeout(secs(120), join_all((0..1_000).map(read)))
        .await
        .unwrap();
    assert_eq!(backup.calls("b"), 0);
    assert!(streams.iter().all(|text| text.ends_with(END)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx"]
async fn callers_that_stop_reading_hold_up_nobody_else() {
    let upstream = serve_streams(|request| {
        let events = if request["user"] == "idle" {
            2_000
        } else {
            100
        };
        let text = stream::repeat(event(&"A".repeat(10_000))).take(events);
        Body::from_stream(
            text.chain(stream::iter([END.to_owned()]))
                .map(Ok::<_, BoxError>),
        )
    });
    let proxy = Proxy::nginx_with_tls(&upstream.await).await;
    let backup = primary([]);
    let backup_server = backup.serve().unwrap();
    let gateway = gateway_before(&proxy, &backup_server.url());

    let http = reqwest::Client::new();
    let _unread = join_all((0..3).map(|_| begin(&http, &gateway, "idle"))).await;
    for _ in 0..20 {
        let read = async { begin(&http, &gateway, "").await.text().await.unwrap() };
        assert!(timeout(secs(60), read).await.unwrap().ends_with(END));
        sleep(ms(200)).await;
    }
    assert_eq!(backup.calls("b"), 0);
}
