//! The small extensions by which one layer asks something of another.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::types::error::ModelError;
use crate::types::target::Target;

/// An extension by which a layer says that it needs the attempt's usage.
///
/// A Chat Completions stream reports usage only if it is asked to. Classify then asks, and keeps the extra
/// event from the caller.
#[derive(Clone, Copy, Debug, Default)]
pub struct NeedsUsage;

/// An extension by which Mend says that the model never writes more tokens than this. A budget then holds no more.
#[derive(Clone, Copy, Debug)]
pub struct OutputCeiling(pub u32);

/// An extension by which a layer asks for the id under which the provider stores the response. Classify sets it.
#[derive(Clone, Debug, Default)]
pub struct ResponseId(pub Arc<OnceLock<String>>);

/// An extension that asks the transport not to use a pooled connection, since those may have died without a word.
///
/// Retry adds it after a timeout or a broken connection, and Fallback to probes and copies.
#[derive(Clone, Copy, Debug)]
pub struct NewConnection;

/// An extension that has Retry hand back the first failure, since the caller makes the retries itself.
#[derive(Clone, Copy, Debug)]
pub struct NoRetries;

/// An extension on an HTTP request that asks the transport to leave out any key in its client's default headers.
///
/// Fallback adds it for each provider but the one that such a key is meant for.
#[derive(Clone, Copy, Debug)]
pub struct WithholdClientKeys;

/// An extension by which Fallback says that each of the tenant's keys names a provider on its routes, so none is misspelt.
///
/// Copy it to a request that you make on the call's behalf, such as for a summary. The stack that serves that request
/// then need not know those providers.
#[derive(Clone, Copy, Debug)]
pub struct TenantKeysChecked;

/// An extension by which a layer says that it has rules for particular targets, and has already
/// applied them to this request. A Fallback below it would slip past those rules, so it fails the call
/// with the code `misplaced_layer` if its route has such a target.
#[derive(Clone)]
pub struct FixedTarget {
    layer: &'static str,
    has_rules_for: Arc<dyn Fn(&Target) -> bool + Send + Sync>,
}

impl FixedTarget {
    /// `layer` is the name that the error gives.
    pub fn new(
        layer: &'static str,
        has_rules_for: impl Fn(&Target) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            layer,
            has_rules_for: Arc::new(has_rules_for),
        }
    }

    /// Fails if the request must not be sent on to this other target.
    pub fn check(&self, target: &Target) -> Result<(), ModelError> {
        if !(self.has_rules_for)(target) {
            return Ok(());
        }
        let layer = self.layer;
        let message = format!(
            "`{layer}` has settings for {target}, but it is above `FallbackLayer`, where no target is chosen yet; put it below"
        );
        Err(ModelError::application(message).with_code("misplaced_layer"))
    }
}

impl fmt::Debug for FixedTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FixedTarget").field(&self.layer).finish()
    }
}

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

/// An extension by which [`ResumeLayer`](crate::resume::ResumeLayer) says that it will continue the stream if that breaks.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Resumable {
    /// Whether this request already continues a stream.
    pub is_continuation: bool,
    /// The text that the caller has had. The answer to this request is only the rest.
    pub said: Arc<str>,
    /// Targets whose streams keep breaking. Fallback leaves them out, if the route has others.
    pub passed_over: Vec<Target>,
}

impl fmt::Debug for Resumable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resumable")
            .field("is_continuation", &self.is_continuation)
            .finish_non_exhaustive()
    }
}
