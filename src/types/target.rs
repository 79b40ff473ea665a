use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// In the place of a model's or a route's name, it stands for any.
pub(crate) const ANY_MODEL: &str = "*";

/// Who is called: a provider, a model and which credential. Cheap to clone and to look up.
///
/// All shared state is keyed by it, so one tenant's dead key never shuts out another's.
///
/// ```
/// use llm_tower::Target;
///
/// let target = Target::new("openai", "small").with_credential("sk-secret");
/// assert!(!target.to_string().contains("secret"));
/// assert_ne!(target, Target::new("openai", "small"));
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Name", into = "Name")]
pub struct Target(Arc<Inner>);

// The parts of a target. They are aligned away from the reference count, which every call writes, so that
// reading them stays fast.
#[repr(align(64))]
struct Inner {
    name: Name,
    hash: u64,
    /// The target as its route lists it, if this one has another credential. It is no part of the name.
    listed: Option<Target>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Name {
    provider: String,
    model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    credential: Option<String>,
}

impl Target {
    /// A model at a provider. Both names are yours to choose.
    pub fn new(provider: impl Into<String>, model: impl Into<String>) -> Self {
        Name {
            provider: provider.into(),
            model: model.into(),
            credential: None,
        }
        .into()
    }

    /// Stands for a route, which [`FallbackLayer`](crate::FallbackLayer) resolves to real targets.
    pub fn route(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// The same model under one credential. Only a fingerprint of the secret is kept.
    #[must_use]
    pub fn with_credential(&self, secret: impl AsRef<[u8]>) -> Self {
        self.with_fingerprint(Some(&fingerprint(secret.as_ref())))
    }

    pub(crate) fn with_fingerprint(&self, fingerprint: Option<&str>) -> Self {
        Name {
            credential: fingerprint.map(str::to_owned),
            ..self.0.name.clone()
        }
        .into()
    }

    /// This target under the credential that a request really carries.
    pub(crate) fn under(&self, secret: Option<&[u8]>) -> Self {
        let listed = self.listed();
        match secret.map(|secret| listed.with_credential(secret)) {
            Some(sent) if sent != *listed => Self(Arc::new(Inner {
                name: sent.0.name.clone(),
                hash: sent.0.hash,
                listed: Some(listed.clone()),
            })),
            _ => listed.clone(),
        }
    }

    /// The target that this one was before a request's own credential took the place of its.
    pub(crate) fn listed(&self) -> &Self {
        self.0.listed.as_ref().unwrap_or(self)
    }

    /// Whether both are at one provider under one credential, whatever their models.
    pub(crate) fn has_account_of(&self, other: &Self) -> bool {
        self.provider() == other.provider() && self.credential() == other.credential()
    }

    /// Whether it stands for a route, and not for a model at a provider.
    pub fn is_route(&self) -> bool {
        self.provider().is_empty()
    }

    /// The provider's name. Empty for a route.
    pub fn provider(&self) -> &str {
        &self.0.name.provider
    }

    /// The model's name, or the route's.
    pub fn model(&self) -> &str {
        &self.0.name.model
    }

    /// The credential's fingerprint, if there is one.
    pub fn credential(&self) -> Option<&str> {
        self.0.name.credential.as_deref()
    }

    /// Names this target in a store that other processes share.
    pub(crate) fn store_key(&self) -> String {
        store_key(&[
            self.provider(),
            self.model(),
            self.credential().unwrap_or_default(),
        ])
    }
}

/// Settings by target. One made without a credential applies under every credential, and one for
/// the model `*` to each of the provider's models.
#[derive(Clone, Debug)]
pub(crate) struct ByTarget<T>(foldhash::HashMap<Target, T>);

impl<T> ByTarget<T> {
    pub(crate) fn insert(&mut self, target: Target, setting: T) {
        self.0.insert(target, setting);
    }

    pub(crate) fn remove(&mut self, target: &Target) {
        self.0.remove(target);
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, target: &Target) -> Option<&T> {
        if self.is_empty() {
            return None;
        }
        self.0
            .get(target)
            .or_else(|| self.for_model(target, target.model()))
            .or_else(|| self.for_model(target, ANY_MODEL))
    }

    fn for_model(&self, target: &Target, model: &str) -> Option<&T> {
        let unkeyed = Target::new(target.provider(), model);
        let credentials = [target.credential(), target.listed().credential(), None];
        credentials
            .into_iter()
            .find_map(|credential| self.0.get(&unkeyed.with_fingerprint(credential)))
    }
}

impl<T> Default for ByTarget<T> {
    fn default() -> Self {
        Self(foldhash::HashMap::default())
    }
}

/// Joins names so that no name can pass for another, or for a Redis hash tag.
pub(crate) fn store_key(parts: &[&str]) -> String {
    parts
        .iter()
        .map(|part| escape(part).to_string())
        .collect::<Vec<_>>()
        .join(":")
}

/// Percent-encodes all but the characters that mean nothing in a URL or a key.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.');
    percent_encoding::utf8_percent_encode(text, RESERVED)
}

pub(crate) fn fingerprint(secret: &[u8]) -> String {
    Sha256::digest(secret)[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl From<Name> for Target {
    fn from(name: Name) -> Self {
        static SEED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        Self(Arc::new(Inner {
            hash: SEED.hash_one(&name),
            name,
            listed: None,
        }))
    }
}

impl From<Target> for Name {
    fn from(target: Target) -> Self {
        target.0.name.clone()
    }
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.hash == other.0.hash && self.0.name == other.0.name)
    }
}

impl Eq for Target {}

impl Hash for Target {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names can come from a request, and must not forge lines in a log.
        if !self.is_route() {
            write!(f, "{}/", self.provider().escape_debug())?;
        }
        write!(f, "{}", self.model().escape_debug())?;
        self.credential()
            .map_or(Ok(()), |print| write!(f, "#{print:.6}"))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({self})")
    }
}
