//! How a layer above Fallback has it start the next target beside a slow one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::types::target::Target;

/// Says when one call is to be hedged. [`HedgeLayer`](crate::HedgeLayer) has one, and so can a layer of your own.
pub trait HedgeTrigger: Send + Sync + 'static {
    /// How long the call waits for its first target alone. `None` if it is not to be hedged.
    fn delay(&self, first: &Target) -> Option<Duration>;

    /// Asked once the delay has passed, if another target can be started. It may still say no.
    fn approve(&self) -> bool {
        true
    }

    /// Hears that a hedge which it approved was not sent after all.
    fn refund(&self) {}
}

/// The extension that takes a [`HedgeTrigger`] to the Fallback below.
///
/// ```
/// use std::sync::Arc;
/// use std::time::Duration;
/// use llm_tower::call::{HedgeTrigger, Hedging};
/// use llm_tower::{ModelRequest, Target};
///
/// struct Impatient;
///
/// impl HedgeTrigger for Impatient {
///     fn delay(&self, _: &Target) -> Option<Duration> {
///         Some(Duration::from_secs(1))
///     }
/// }
///
/// let mut request = ModelRequest::new(Target::route("chat"), "Hello");
/// request.extensions_mut().insert(Hedging(Arc::new(Impatient)));
/// ```
#[derive(Clone)]
pub struct Hedging(pub Arc<dyn HedgeTrigger>);

impl fmt::Debug for Hedging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hedging").finish_non_exhaustive()
    }
}
