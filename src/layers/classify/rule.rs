use serde::Deserialize;

use super::reply::Reply;
use super::verdict::{Classifier, Verdict};
use crate::types::kind::Kind;

/// A classifier made of conditions, which must all hold. It looks at errors only.
///
/// ```
/// use llm_tower::classify::Rule;
/// use llm_tower::{ClassifyLayer, Kind};
///
/// let rule = Rule::new("acme.maintenance", Kind::Overloaded).provider("acme").status(400).phrase("maintenance");
/// let layer = ClassifyLayer::default().classifier(rule);
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default)]
    name: String,
    kind: Kind,
    provider: Option<String>,
    status: Option<u16>,
    code: Option<String>,
    phrase: Option<String>,
}

impl Rule {
    /// A rule that gives `kind` to every error, until conditions narrow it.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            provider: None,
            status: None,
            code: None,
            phrase: None,
        }
    }

    /// Only from the provider of this name.
    #[must_use]
    pub fn provider(self, provider: impl Into<String>) -> Self {
        Self {
            provider: Some(provider.into()),
            ..self
        }
    }

    /// Only with this status.
    #[must_use]
    pub fn status(self, status: u16) -> Self {
        Self {
            status: Some(status),
            ..self
        }
    }

    /// Only with this code, type or reason.
    #[must_use]
    pub fn code(self, code: impl Into<String>) -> Self {
        Self {
            code: Some(code.into()),
            ..self
        }
    }

    /// Only with this text in the message, in any case.
    #[must_use]
    pub fn phrase(self, phrase: impl Into<String>) -> Self {
        Self {
            phrase: Some(phrase.into()),
            ..self
        }
    }
}

impl Classifier for Rule {
    fn classify(&self, reply: &Reply<'_>) -> Option<Verdict> {
        let holds = reply.is_error()
            && self
                .provider
                .as_ref()
                .is_none_or(|provider| provider == reply.target().provider())
            && self
                .status
                .is_none_or(|status| reply.status().is_some_and(|actual| actual == status))
            && self.code.as_ref().is_none_or(|code| reply.has_code(code))
            && self.phrase.as_ref().is_none_or(|phrase| {
                reply
                    .message()
                    .to_lowercase()
                    .contains(&phrase.to_lowercase())
            });
        holds.then(|| Verdict::new(self.kind, self.name.clone()))
    }
}
