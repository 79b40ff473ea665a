//! Keys that expire, such as OAuth's tokens.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use tower::BoxError;

use crate::types::payload::HttpRequest;

/// A source of tokens for a [`Provider`](crate::Provider).
///
/// A token is kept until shortly before it expires, or until the provider answers 401. However many calls are
/// under way, there is one fetch at a time.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::Provider;
/// use llm_tower::authorize::{Credentials, Token};
///
/// struct TokenFile(&'static str);
///
/// #[async_trait::async_trait]
/// impl Credentials for TokenFile {
///     fn identity(&self) -> &str {
///         self.0
///     }
///
///     async fn fetch(&self) -> Result<Token, tower::BoxError> {
///         let text = tokio::fs::read_to_string(self.0).await?;
///         Ok(Token::bearer(&text)?.expires_in(Duration::from_secs(600)))
///     }
/// }
///
/// let provider = Provider::new("acme", "https://acme.example/v1")?.credentials(TokenFile("/run/secrets/acme"));
/// # Ok::<(), llm_tower::ConfigError>(())
/// ```
#[async_trait]
pub trait Credentials: Send + Sync + 'static {
    /// Names the account, in the same way whatever its token is. Circuits and limits are kept under it.
    fn identity(&self) -> &str;

    /// Gets a new token. It has 10 seconds.
    async fn fetch(&self) -> Result<Token, BoxError>;
}

type Signer = dyn Fn(&mut HttpRequest) -> Result<(), BoxError> + Send + Sync;

/// What authorizes requests for a while. Errors redact it, like a key.
#[derive(Clone)]
pub struct Token {
    signer: Arc<Signer>,
    pub(super) life: Option<Duration>,
    /// Tells it from the others that its cache has fetched.
    pub(super) serial: u64,
}

impl Token {
    /// A token for the `authorization` header.
    pub fn bearer(secret: &str) -> Result<Self, BoxError> {
        if secret.trim().is_empty() {
            return Err("the token is empty".into());
        }
        Self::header(AUTHORIZATION, &format!("Bearer {}", secret.trim()))
    }

    /// A token that goes in a header as it is.
    pub fn header(name: HeaderName, secret: &str) -> Result<Self, BoxError> {
        let mut value = HeaderValue::from_str(secret.trim())
            .map_err(|_| "the token holds a character that a header cannot")?;
        value.set_sensitive(true);
        Ok(Self::signing(move |request| {
            request.headers_mut().insert(&name, value.clone());
            Ok(())
        }))
    }

    /// A token that signs each attempt, after the last change to it. Mark the headers that it adds as sensitive.
    pub fn signing(
        sign: impl Fn(&mut HttpRequest) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            signer: Arc::new(sign),
            life: None,
            serial: 0,
        }
    }

    /// Says for how long it is good. By default it is kept until it is refused.
    #[must_use]
    pub fn expires_in(self, life: Duration) -> Self {
        Self {
            life: Some(life),
            ..self
        }
    }

    pub(crate) fn sign(&self, request: &mut HttpRequest) -> Result<(), BoxError> {
        (self.signer)(request)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("life", &self.life)
            .finish_non_exhaustive()
    }
}
