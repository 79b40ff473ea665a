use async_trait::async_trait;
use tower::BoxError;

use crate::call::terms::Terms;

/// The application's lookup of its tenants. It is asked once for each call, so cache what is slow to find.
///
/// A closure from a name to [`Terms`] is one too.
///
/// ```
/// use llm_tower::tenant::{Tenants, Terms};
///
/// struct Accounts;
///
/// #[async_trait::async_trait]
/// impl Tenants for Accounts {
///     async fn terms(&self, tenant: &str) -> Result<Terms, tower::BoxError> {
///         Ok(Terms::default().cap("monthly", if tenant == "acme" { 500.0 } else { 5.0 }))
///     }
/// }
/// ```
#[async_trait]
pub trait Tenants: Send + Sync + 'static {
    /// An error fails the call, with the code `tenant_lookup_failed` unless it is a `ModelError`.
    async fn terms(&self, tenant: &str) -> Result<Terms, BoxError>;
}

#[async_trait]
impl<F: Fn(&str) -> Terms + Send + Sync + 'static> Tenants for F {
    async fn terms(&self, tenant: &str) -> Result<Terms, BoxError> {
        Ok(self(tenant))
    }
}
