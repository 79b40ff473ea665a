//! The targets that an operator has taken out of service.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::target::{ByTarget, Target};

#[derive(Default)]
pub(super) struct OutOfService {
    targets: RwLock<ByTarget<()>>,
    /// Spares every call the lock while there are none.
    has_any: AtomicBool,
}

impl OutOfService {
    pub(super) fn change(&self, change: impl FnOnce(&mut ByTarget<()>)) {
        let mut targets = self.targets.write();
        change(&mut targets);
        self.has_any.store(!targets.is_empty(), Relaxed);
    }

    pub(super) fn check(&self, target: &Target) -> Result<(), ModelError> {
        if self.has_any.load(Relaxed) && self.targets.read().get(target).is_some() {
            let message = "the target has been taken out of service";
            return Err(ModelError::refusal(
                Kind::Overloaded,
                "out_of_service",
                message,
            ));
        }
        Ok(())
    }
}
