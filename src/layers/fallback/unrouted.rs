//! A request that names its own target. With no route it has no backup, probes or copies, but its default timeout
//! still waits for a target that is working through a queue.

use std::pin::pin;

use tokio::time::{Instant, timeout};
use tower::{BoxError, Service};

use super::responsiveness::{AnswerMode, Record};
use super::wait::{LONGEST_QUIET, Wait};
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::types::error::ModelError;

pub(super) async fn finish<S, P>(
    future: Forward<S, P>,
    record: Record,
    mode: AnswerMode,
) -> Result<S::Response, ModelError>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    let attempt = future.attempt().clone();
    let mut future = pin!(future);
    loop {
        let result = timeout(LONGEST_QUIET, &mut future).await;
        let now = Instant::now();
        let mut target = record.lock();
        if let Ok(result) = result {
            if let Some(sent_at) = attempt.last_sent_at().filter(|_| result.is_ok()) {
                target.answered(mode, sent_at, now);
            }
            return result;
        }
        if let Some((sent_at, answered_at)) = attempt.in_flight_since().zip(target.answered_at)
            && !Wait::is_overtaken(&target, sent_at, now)
        {
            attempt.call().heard_from_target(answered_at);
        }
    }
}
