//! What one tenant is allowed.

use std::fmt;

use crate::types::bucket::Rate;
use crate::types::config_error::ConfigError;
use crate::types::credential::checked_key;

/// One tenant's caps, rate limits and keys. By default it has none of its own.
///
/// ```
/// use llm_tower::limit::Rate;
/// use llm_tower::tenant::Terms;
///
/// let terms = Terms::default().cap("monthly", 50.0).requests(Rate::per_minute(60)).key("openai", "sk-theirs")?;
/// # Ok::<(), llm_tower::ConfigError>(())
/// ```
#[derive(Clone, Default)]
pub struct Terms {
    pub(crate) caps: Vec<(String, f64)>,
    pub(crate) requests: Option<Rate>,
    pub(crate) tokens: Option<Rate>,
    pub(crate) concurrency: Option<u32>,
    keys: Vec<(String, String)>,
    may_use_operators_keys: bool,
}

impl Terms {
    /// Replaces the cap of a budget that is kept [per tenant](crate::budget::Budget::per_tenant), in that budget's
    /// unit. If there is no such budget, the tenant's calls fail with `budget_unavailable`.
    #[must_use]
    pub fn cap(mut self, budget: impl Into<String>, cap: f64) -> Self {
        self.caps.push((budget.into(), cap));
        self
    }

    /// Limits calls. A call counts once, however many attempts it takes.
    #[must_use]
    pub fn requests(self, rate: Rate) -> Self {
        Self {
            requests: Some(rate),
            ..self
        }
    }

    /// Limits input and output tokens together. Output counts once it is written, so a long answer delays later calls.
    /// Of several attempts only the last counts here, while a cap counts them all.
    #[must_use]
    pub fn tokens(self, rate: Rate) -> Self {
        Self {
            tokens: Some(rate),
            ..self
        }
    }

    /// Limits calls in flight. A stream counts until its last event.
    #[must_use]
    pub fn concurrency(self, calls: u32) -> Self {
        Self {
            concurrency: Some(calls),
            ..self
        }
    }

    /// Has the [`Provider`](crate::Provider) of this name called with the tenant's key, in the place of its own key
    /// or credentials. The key gets its own circuits and limits.
    ///
    /// A tenant that has brought a key is served only by providers for which it has one, unless you
    /// [allow](Self::allow_operator_keys) the others. Where we cannot tell whether the key applies, the call is refused
    /// with `unknown_provider`. So a request that takes no route, or goes to a [`Destination`](crate::Destination) of
    /// your own, is sent only if it carries the tenant's key or its target
    /// [names that key](crate::Target::with_credential).
    pub fn key(mut self, provider: impl Into<String>, key: &str) -> Result<Self, ConfigError> {
        self.keys
            .push((provider.into(), checked_key(key)?.to_owned()));
        Ok(self)
    }

    /// Lets a tenant that has brought a key be served with yours, by the providers for which it has none.
    #[must_use]
    pub fn allow_operator_keys(self) -> Self {
        Self {
            may_use_operators_keys: true,
            ..self
        }
    }

    /// Whether a provider may serve it, with either's key.
    pub(crate) fn allows_provider(&self, provider: &str) -> bool {
        self.may_use_operators_keys || self.keys.is_empty() || self.key_for(provider).is_some()
    }

    /// Each provider's name, and the tenant's key for it.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.keys
            .iter()
            .map(|(provider, key)| (&**provider, &**key))
    }

    /// The tenant's key for a provider.
    pub fn key_for(&self, provider: &str) -> Option<&str> {
        let (_, key) = self.keys.iter().rfind(|(name, _)| name == provider)?;
        Some(key)
    }
}

impl fmt::Debug for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Terms")
            .field("caps", &self.caps)
            .finish_non_exhaustive()
    }
}
