//! One call's share of its tenant's rate limits.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::meters::{Meters, Obstacle};
use crate::call::attempt::{AttemptHandle, Guard};
use crate::call::ending::Ending;
use crate::call::terms::Terms;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;

pub(super) struct Permit {
    meters: Arc<Mutex<Meters>>,
    tenant: Arc<str>,
    estimated_input: f64,
}

impl Permit {
    pub(super) fn acquire(
        meters: Arc<Mutex<Meters>>,
        tenant: Arc<str>,
        terms: &Terms,
        estimated_input: u32,
    ) -> Result<Self, ModelError> {
        let estimated_input = f64::from(estimated_input);
        let taken = meters
            .lock()
            .take(&tenant, terms, estimated_input, Instant::now());
        taken.map_err(refusal)?;
        Ok(Self {
            meters,
            tenant,
            estimated_input,
        })
    }
}

fn refusal(obstacle: Obstacle) -> ModelError {
    match obstacle {
        Obstacle::Wait(wait) => ModelError::refusal(
            Kind::RateLimited,
            "tenant_limited",
            "the tenant is over its rate limit",
        )
        .with_resume(Resume::After(wait))
        .with_user_message("You are over your rate limit. Please try again later."),
        Obstacle::TooManyTenants => ModelError::refusal(
            Kind::Overloaded,
            "too_many_tenants",
            "too many tenants are using their rate limits",
        ),
    }
}

impl Guard for Permit {
    fn end(&mut self, _: &AttemptHandle, ending: Ending, _: Option<&mut ModelError>) {
        let used = match ending {
            Ending::NotSent | Ending::Rejected => 0.0,
            Ending::Finished {
                usage: Some(usage), ..
            } => usage.total() as f64,
            Ending::Finished { output_seen, .. } | Ending::CutShort { output_seen, .. } => {
                self.estimated_input + f64::from(output_seen)
            }
        };
        self.meters
            .lock()
            .release(&self.tenant, self.estimated_input - used, Instant::now());
    }
}
