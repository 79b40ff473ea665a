//! Tokens that expire.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use llm_tower::authorize::{Credentials, Token};

use crate::common::*;

/// Gives `token-number-1`, `token-number-2` and so on, each after a second and for an hour.
#[derive(Clone, Default)]
struct Issuer {
    fetches: Arc<AtomicU32>,
    failure: Arc<Mutex<Option<&'static str>>>,
}

#[async_trait::async_trait]
impl Credentials for Issuer {
    fn identity(&self) -> &str {
        "issuer"
    }

    async fn fetch(&self) -> Result<Token, BoxError> {
        let number = self.fetches.fetch_add(1, Relaxed) + 1;
        sleep(secs(1)).await;
        let failure = *self.failure.lock().unwrap();
        match failure {
            Some("panic") => panic!("the issuer is broken"),
            Some("hang") => std::future::pending().await,
            Some(message) => Err(message.into()),
            None => Ok(Token::bearer(&format!("token-number-{number}"))?.expires_in(secs(3_600))),
        }
    }
}

impl Issuer {
    fn provider(&self) -> Provider {
        Provider::new("acme", "https://acme.example/v1")
            .unwrap()
            .credentials(self.clone())
    }

    /// `b` is another provider's.
    fn stack(&self) -> StackLayer {
        StackLayer::new(Route::new([self.provider().model("a"), target("b").into()]))
    }

    fn fetches(&self) -> u32 {
        self.fetches.load(Relaxed)
    }
}

fn token_of(received: &testing::Received) -> &str {
    received.request.headers()["authorization"]
        .to_str()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn callers_share_one_fetch_and_never_wait_for_a_renewal() {
    let (issuer, provider) = (Issuer::default(), primary([ok()]));
    let client = issuer.stack().layer(provider.clone());
    join_all((0..50).map(|_| call(&client))).await;
    assert_eq!(issuer.fetches(), 1);
    let later = at_intervals(secs(60), 120, |_| is_served(&client, request())).await;
    assert!(later.iter().all(|&seconds| seconds == Some(0.0)));
    assert_eq!(
        token_of(provider.received("a").last().unwrap()),
        "Bearer token-number-3"
    );
}

#[tokio::test(start_paused = true)]
async fn a_revoked_token_is_replaced_once_for_all_and_the_target_stays_the_same() {
    let issuer = Issuer::default();
    let provider = primary([]).respond("a", |received| {
        if token_of(received).ends_with('1') {
            status(401)
        } else {
            ok()
        }
        .after(ms(100))
    });
    let stack = issuer
        .stack()
        .limiter(|_| RateLimitLayer::new(Limits::default().concurrency(60)));
    let client = stack.layer(provider.clone());
    for response in join_all((0..50).map(|number| send(&client, numbered(number)))).await {
        assert_eq!(*response.unwrap().target(), issuer.provider().target("a"));
    }
    assert_eq!((issuer.fetches(), provider.calls("a")), (2, 100));
    assert_eq!(stack.circuits().targets(), [issuer.provider().target("a")]);
}

#[tokio::test(start_paused = true)]
async fn an_account_that_is_refused_does_not_flood_its_issuer_or_show_its_token() {
    let issuer = Issuer::default();
    let provider = primary([]).respond("a", |received| {
        Answer::error(401, &format!("Bad: {}", &token_of(received)[7..]))
    });
    let client = issuer.stack().layer(provider);
    for number in 0..20 {
        let response = send(&client, numbered(number)).await.unwrap();
        assert!(
            response.target().model() == "b" && !format!("{response:?}").contains("token-number")
        );
    }
    assert_eq!(issuer.fetches(), 2);
}

#[tokio::test(start_paused = true)]
async fn credentials_that_fail_send_the_call_on_and_are_asked_again() {
    for failure in [
        "Bearer abcdefghijklmnopqrstuvwxyz was refused",
        "panic",
        "hang",
    ] {
        let issuer = Issuer::default();
        *issuer.failure.lock().unwrap() = Some(failure);
        let client = issuer.stack().layer(primary([ok()]));
        let response = call(&client).await.unwrap();
        let refusal = &response.attempts()[0];
        assert!(
            refusal.code == "credentials_unavailable" && !refusal.message.contains("abcdef"),
            "{refusal:?}"
        );
        *issuer.failure.lock().unwrap() = None;
        sleep(secs(20)).await;
        assert_eq!(served_by(call(&client).await), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_token_serves_while_its_renewal_fails() {
    let issuer = Issuer::default();
    let client = issuer.stack().layer(primary([ok()]));
    call(&client).await.unwrap();
    *issuer.failure.lock().unwrap() = Some("down");
    sleep(secs(3_400)).await;
    for _ in 0..10 {
        assert_eq!(served_by(call(&client).await), "a");
        sleep(secs(10)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_signature_covers_the_body_that_is_sent() {
    struct Length;

    #[async_trait::async_trait]
    impl Credentials for Length {
        fn identity(&self) -> &str {
            "length"
        }

        async fn fetch(&self) -> Result<Token, BoxError> {
            Ok(Token::signing(|request| {
                let length = request.body().len();
                request.headers_mut().insert("x-signature", length.into());
                Ok(())
            }))
        }
    }

    let signed = Provider::new("acme", "https://acme.example/v1")
        .unwrap()
        .credentials(Length);
    let budgets = BudgetLayer::new([budget::Budget::tokens("cap", 9_000)]);
    let provider = primary([Answer::stream(["A"])]);
    let client = StackLayer::new(Route::new([signed.model("a")]))
        .budget(budgets)
        .layer(provider.clone());
    send(&client, stream_request()).await.unwrap();
    let sent = provider.received("a").remove(0).request;
    assert_eq!(sent.headers()["x-signature"], sent.body().len().to_string());
    assert_eq!(
        sent_json(&provider, "a")["stream_options"]["include_usage"],
        true
    );
}

#[tokio::test]
async fn a_stack_with_no_authorize_layer_says_so() {
    let route = Route::new([Issuer::default().provider().model("a")]);
    let client = ServiceBuilder::new()
        .layer(FallbackLayer::new(route))
        .layer(ClassifyLayer::default())
        .service(primary([ok()]));
    assert!(
        call(&client)
            .await
            .unwrap_err()
            .message()
            .contains("AuthorizeLayer")
    );
}
