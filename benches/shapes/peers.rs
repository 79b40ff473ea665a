//! What a Rust program would use without us. Both back off from 0.5 to 8 s for ever, and keep to any stated wait.

use std::num::NonZeroU32;

use backon::Retryable;
use governor::Quota;
use tokio::sync::Semaphore;

use crate::support::paused_governor::{Governor, governor, until_ready};
use crate::support::shapes::{Batch, Figures, Shape, Simulated};
use crate::support::*;

/// The provider's limit, as a client that has been told it keeps to it.
struct Told {
    /// Behind a lock, so that callers wait in order and do not all wake for each permit.
    rate: Option<tokio::sync::Mutex<Governor>>,
    slots: Semaphore,
}

impl Told {
    fn new(shape: Option<Shape>) -> Self {
        let evenly = |per_second: f64| Quota::with_period(secs(1).div_f64(per_second)).unwrap();
        let quota = match shape {
            Some(Shape::Bucket { burst, per_second }) => {
                Some(evenly(per_second).allow_burst(NonZeroU32::new(burst as u32).unwrap()))
            }
            Some(Shape::Sliding { amount, window } | Shape::Fixed { amount, window }) => {
                Some(evenly(amount / window))
            }
            _ => None,
        };
        let slots = match shape {
            Some(Shape::Concurrency(calls)) => calls,
            _ => Semaphore::MAX_PERMITS,
        };
        Self {
            rate: quota.map(governor).map(tokio::sync::Mutex::new),
            slots: Semaphore::new(slots),
        }
    }

    async fn attempt(
        &self,
        provider: &Mutex<Simulated>,
        tokens: u32,
    ) -> Result<(), Option<Duration>> {
        let _slot = self.slots.acquire().await;
        if let Some(rate) = &self.rate {
            until_ready(&*rate.lock().await, 1).await;
        }
        let reply = provider.lock().unwrap().call(tokens);
        sleep(reply.after).await;
        reply.is_accepted.then_some(()).ok_or(reply.wait)
    }
}

async fn knowing(shape: Option<Shape>, batch: &Batch) -> Figures {
    let told = Arc::new(Told::new(shape));
    let send = move |provider: Arc<Mutex<Simulated>>, tokens| {
        let told = told.clone();
        async move {
            let attempt = || told.attempt(&provider, tokens);
            let retrying = attempt.retry(endless_backoff());
            retrying.adjust(|stated, own| stated.or(own)).await.is_ok()
        }
    };
    batch.run(send).await
}

pub async fn backon(batch: &Batch) -> Figures {
    knowing(None, batch).await
}

/// With governor for a rate, or a semaphore for concurrency.
pub async fn backon_told_the_limit(batch: &Batch) -> Figures {
    knowing(batch.shapes.first().copied(), batch).await
}
