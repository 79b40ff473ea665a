use crate::common::*;

#[test]
fn the_target_is_worked_out_from_the_request() {
    let of = |url: &str, key: &str| {
        let request = http::Request::post(url).header("authorization", format!("Bearer {key}"));
        ModelRequest::from_http(request.body(r#"{"model": "in-body"}"#.into()).unwrap())
            .unwrap()
            .target()
            .clone()
    };
    let cases = [
        (
            "https://api.openai.com/v1/chat/completions",
            "openai",
            "in-body",
        ),
        (
            "https://generativelanguage.googleapis.com/v1/models/flash:generateContent",
            "gemini",
            "flash",
        ),
        (
            "https://x.example/openai/deployments/prod/chat/completions?api-version=1",
            "x.example",
            "prod",
        ),
        (
            "http://x.example:8/model/vendor.large%3A0/converse",
            "x.example:8",
            "vendor.large:0",
        ),
    ];
    for (url, provider, model) in cases {
        assert_eq!(
            of(url, "one"),
            Target::new(provider, model).with_credential("one")
        );
        assert_ne!(of(url, "one"), of(url, "two"));
    }
}

#[cfg(feature = "reqwest-middleware")]
#[tokio::test]
async fn an_upload_that_cannot_be_replayed_is_sent_once() {
    let provider = primary([status(500)]);
    let (server, stack) = (
        provider.serve().unwrap(),
        StackLayer::default().retry(RetryLayer::without_sleeping),
    );
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(adapter::ModelMiddleware::new(stack))
        .build();
    let body = r#"{"model": "a"}"#;
    let upload = reqwest::Body::wrap_stream(futures_util::stream::iter([Ok::<_, BoxError>(body)]));
    for (body, calls) in [(upload, 1), (body.into(), 5)] {
        let response = client
            .post(format!("{}/audio/speech", server.url()))
            .body(body)
            .send()
            .await
            .unwrap();
        assert_eq!(
            (
                response.status().as_u16(),
                response.url().path(),
                provider.calls("a")
            ),
            (500, "/v1/audio/speech", calls)
        );
        assert_eq!(
            response.extensions().get::<ModelError>().unwrap().kind(),
            Kind::ServerError
        );
    }
}
