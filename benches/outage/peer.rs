//! The two ways in which tower-resilience gets past a bad primary: a timeout with a breaker, and a hedge.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower_resilience::circuitbreaker::{CircuitBreakerLayer, CircuitState};
use tower_resilience::fallback::FallbackLayer;
use tower_resilience::hedge::HedgeLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;

use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    timeout: Duration,
    failures: usize,
    open_for: Duration,
}

impl Tuning {
    /// The timeouts lie just past the slowest healthy answer, and just leave the backup its time.
    pub fn all() -> impl Iterator<Item = Self> {
        let timeouts = [ms(3_100), ms(4_900)].into_iter();
        let with_streaks = timeouts.flat_map(|timeout| [2, 5].map(|failures| (timeout, failures)));
        with_streaks.flat_map(|(timeout, failures)| {
            [secs(5), secs(30)].map(|open_for| Self {
                timeout,
                failures,
                open_for,
            })
        })
    }
}

#[derive(Clone, Copy, Debug)]
struct Failed;

async fn ask(provider: ScriptedProvider, model: &'static str) -> Result<(), Failed> {
    match provider.oneshot(request_to(model, json!({}))).await {
        Ok(response) if response.status().is_success() => Ok(()),
        _ => Err(Failed),
    }
}

/// Makes one call, and says whether it was answered.
pub type Peer = Box<dyn Fn() -> BoxFuture<'static, bool>>;

/// The delays lie at the median answer, at the p95, and just past the slowest.
pub const HEDGE_DELAYS: [Duration; 3] = [ms(2_000), ms(2_900), ms(3_100)];

/// Its hedge calls one service twice, so the second copy of each request goes to the backup.
pub fn with_hedge(provider: ScriptedProvider, delay: Duration) -> Peer {
    let either = move |has_left: Arc<AtomicBool>| {
        let is_hedge = has_left.swap(true, Ordering::Relaxed);
        ask(provider.clone(), if is_hedge { "b" } else { "a" })
    };
    let service = HedgeLayer::new(delay).layer(service_fn(either));
    Box::new(move || {
        let outcome = service.clone().oneshot(Arc::default());
        outcome.map(|outcome| outcome.is_ok()).boxed()
    })
}

pub fn with_timeout(provider: ScriptedProvider, tuning: Tuning) -> Peer {
    // Its breaker reads the real clock. So it gets no open period, and we keep calls from it for one.
    let open_until = Arc::new(Mutex::new(Instant::now()));
    let on_open = open_until.clone();
    let breaker = CircuitBreakerLayer::builder()
        .consecutive_failures(tuning.failures)
        .permitted_calls_in_half_open(1)
        .wait_duration_in_open(Duration::from_nanos(1))
        .on_state_transition(move |_, state| {
            if state == CircuitState::Open {
                *on_open.lock().unwrap() = Instant::now() + tuning.open_for;
            }
        });
    let while_open = move |()| {
        let is_open = Instant::now() < *open_until.lock().unwrap();
        if is_open {
            Err(std::fmt::Error)
        } else {
            Ok(())
        }
    };
    let backup = provider.clone();
    let service = ServiceBuilder::new()
        .layer(FallbackLayer::service(move |()| ask(backup.clone(), "b")))
        .map_err(|_| Failed)
        .filter(while_open)
        .map_err(|_| std::fmt::Error)
        .layer(breaker.build().expect("the settings are valid"))
        .layer(
            TimeLimiterLayer::builder()
                .timeout_duration(tuning.timeout)
                .build(),
        )
        .service_fn(move |()| ask(provider.clone(), "a"));
    Box::new(move || {
        let outcome = service.clone().oneshot(());
        outcome.map(|outcome| outcome.is_ok()).boxed()
    })
}
