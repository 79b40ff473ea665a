//! One call's share of its tenant's rate limits.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::rates::{Obstacle, TenantRates};
use crate::call::attempt::{AttemptHandle, Guard};
use crate::call::ending::Ending;
use crate::call::terms::Terms;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;

pub(super) struct TenantPermit {
    rates: Arc<Mutex<TenantRates>>,
    tenant: Arc<str>,
    estimated_input: f64,
}

impl TenantPermit {
    pub(super) fn acquire(
        rates: Arc<Mutex<TenantRates>>,
        tenant: Arc<str>,
        terms: &Terms,
        estimated_input: u32,
    ) -> Result<Self, ModelError> {
        let estimated_input = f64::from(estimated_input);
        let taken = rates
            .lock()
            .take(&tenant, terms, estimated_input, Instant::now());
        taken.map_err(refusal)?;
        Ok(Self {
            rates,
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

impl Guard for TenantPermit {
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
        self.rates
            .lock()
            .release(&self.tenant, self.estimated_input - used, Instant::now());
    }
}
