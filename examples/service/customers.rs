//! Stands in for the application's database of customers and sessions.

use llm_tower::limit::Rate;
use llm_tower::tenant::{Tenants, Terms};
use tower::BoxError;

pub struct Customers;

pub fn tenant_of_session(token: &str) -> Option<&'static str> {
    match token {
        "demo-trial" => Some("trial"),
        "demo-business" => Some("business"),
        _ => None,
    }
}

#[async_trait::async_trait]
impl Tenants for Customers {
    async fn terms(&self, tenant: &str) -> Result<Terms, BoxError> {
        if tenant != "business" {
            return Ok(Terms::default().requests(Rate::per_minute(3)));
        }
        let terms = Terms::default().cap("monthly", 5_000_000.0).concurrency(50);
        match std::env::var("BUSINESS_KEY") {
            Ok(own_key) => Ok(terms.key("main", &own_key)?),
            Err(_) => Ok(terms),
        }
    }
}
