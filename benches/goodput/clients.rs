//! Our stack and its peers, each as a function that sends one request and says whether it was answered.

use std::num::NonZeroU32;

use backon::Retryable;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use governor::Quota;

use crate::support::metered::Metered;
use crate::support::paused_governor::{Governor, governor, until_ready};
use crate::support::*;
use crate::{LIMITS, Shared};

type Sender = Arc<dyn Fn(u32) -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Configured,
    Learned,
    Blind,
    Backon,
    OneGovernor,
    TwoGovernors,
    Ideal,
}

impl Client {
    pub fn name(self) -> &'static str {
        match self {
            Self::Configured => "llm-tower, told both limits",
            Self::Learned => "llm-tower, headers only",
            Self::Blind => "llm-tower, 429s only",
            Self::Backon => "backon",
            Self::OneGovernor => "backon + governor on requests",
            Self::TwoGovernors => "backon + governors, told both limits",
            Self::Ideal => "ideal: first come, first served",
        }
    }

    pub fn sender(self, provider: &Shared) -> Sender {
        let [requests, tokens] = LIMITS.map(|limit| Rate::per_minute(limit as u64));
        match self {
            Self::Configured => ours(
                Limits::default().requests(requests).tokens(tokens),
                provider.clone(),
            ),
            Self::Learned | Self::Blind => ours(Limits::default(), provider.clone()),
            Self::Backon => backon(0, provider.clone()),
            Self::OneGovernor => backon(1, provider.clone()),
            Self::TwoGovernors => backon(2, provider.clone()),
            Self::Ideal => ideal(provider.clone()),
        }
    }
}

fn ours(limits: Limits, provider: Shared) -> Sender {
    let provider = primary([]).respond("a", move |it| {
        provider
            .lock()
            .unwrap()
            .answer(*it.request.extensions().get().unwrap())
    });
    let client = stack("a")
        .limiter(|_| RateLimitLayer::new(limits))
        .layer(provider);
    Arc::new(move |tokens| {
        let mut request = request().with_estimate(Estimate::rough(
            (f64::from(tokens) * (0.7 + 0.6 * fastrand::f64())) as u32,
        ));
        request.payload_mut().extensions_mut().insert(tokens);
        client
            .clone()
            .oneshot(request)
            .map(|outcome| outcome.is_ok())
            .boxed()
    })
}

async fn send_raw(provider: &Shared, tokens: u32) -> Result<(), Duration> {
    let result = provider.lock().unwrap().charge(tokens);
    sleep(if result.is_ok() {
        usual_latency()
    } else {
        ms(50)
    })
    .await;
    result
}

fn backon(governors: usize, provider: Shared) -> Sender {
    let for_limit =
        |limit: &f64| governor(Quota::per_minute(NonZeroU32::new(*limit as u32).unwrap()));
    let governors: Arc<[Governor]> = LIMITS[..governors].iter().map(for_limit).collect();
    Arc::new(move |tokens| {
        let (governors, provider) = (governors.clone(), provider.clone());
        Box::pin(async move {
            let attempt = || async {
                for (governor, cost) in governors.iter().zip([1, tokens]) {
                    until_ready(governor, cost).await;
                }
                send_raw(&provider, tokens).await
            };
            let backoff = endless_backoff();
            // The provider states its waits in whole seconds.
            let keep_to_stated = |wait: &Duration, own: Option<Duration>| {
                own.max(Some(secs(wait.as_secs_f64().ceil() as u64)))
            };
            attempt.retry(backoff).adjust(keep_to_stated).await.is_ok()
        })
    })
}

fn ideal(provider: Shared) -> Sender {
    let mirror = Arc::new(tokio::sync::Mutex::new(Metered::full(LIMITS, false)));
    Arc::new(move |tokens| {
        let (mirror, provider) = (mirror.clone(), provider.clone());
        Box::pin(async move {
            let mut turn = mirror.lock().await;
            while let Err(wait) = turn.charge(tokens) {
                sleep(wait).await;
            }
            drop(turn);
            send_raw(&provider, tokens).await.is_ok()
        })
    })
}
