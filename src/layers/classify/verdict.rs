use std::borrow::Cow;
use std::time::Duration;

use super::reply::Reply;
use super::transport;
use crate::dialect::errors::judge;
use crate::types::facts::Facts;
use crate::types::kind::Kind;
use crate::util::time::FOREVER;

/// What a rule found. It states facts, and the layers above decide what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The kind of failure, or `None` if the reply is good.
    pub kind: Option<Kind>,
    /// The name of the rule.
    pub rule: Cow<'static, str>,
    /// Waits and token counts. What a rule leaves unset is read from the reply.
    pub facts: Facts,
}

impl Verdict {
    /// The reply is a failure of this kind.
    pub fn new(kind: Kind, rule: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind: Some(kind),
            rule: rule.into(),
            facts: Facts::default(),
        }
    }

    /// The response is good, whatever later rules would say. The service's own error stays an error.
    pub fn accept(rule: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind: None,
            rule: rule.into(),
            facts: Facts::default(),
        }
    }

    /// States how long to wait.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.facts.retry_after = Some(wait.min(FOREVER));
        self
    }

    /// What the built-in rules make of an error. `None` if the reply reports none.
    pub fn builtin(reply: &Reply<'_>) -> Option<Self> {
        if !reply.is_error() {
            return None;
        }
        let mut facts = reply.facts();
        let (rule, kind) = match reply.error {
            Some(error) => transport::judge(error, reply.envelope(), &facts),
            None => judge::kind(
                reply.status?.as_u16(),
                reply.headers,
                reply.envelope(),
                &facts,
            ),
        };
        reply.discount_success_headers(kind, &mut facts);
        Some(Self {
            kind: Some(kind),
            rule: rule.into(),
            facts,
        })
    }
}

/// A rule of your own. It sees every reply, good ones too, before the built-in rules do.
///
/// The first classifier with an answer wins. Closures are classifiers:
///
/// ```
/// use llm_tower::{ClassifyLayer, Kind, Reply, Verdict};
///
/// let layer = ClassifyLayer::default().classifier(|reply: &Reply<'_>| {
///     reply.has_code("warming_up").then(|| Verdict::new(Kind::Overloaded, "acme.warming_up"))
/// });
/// ```
pub trait Classifier: Send + Sync + 'static {
    /// Says what the reply is, or `None` to leave it to the next rule.
    fn classify(&self, reply: &Reply<'_>) -> Option<Verdict>;
}

impl<F: Fn(&Reply<'_>) -> Option<Verdict> + Send + Sync + 'static> Classifier for F {
    fn classify(&self, reply: &Reply<'_>) -> Option<Verdict> {
        self(reply)
    }
}
