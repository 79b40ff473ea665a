//! Tower layers that make calls to language models survive real providers.
//!
//! [`ClassifyLayer`] tells what a failure really is. [`RetryLayer`], [`FallbackLayer`], [`RateLimitLayer`]
//! and [`CircuitBreakerLayer`] act on it, in any subset and order, over any `Service<`[`ModelRequest`]`>`.
//!
//! ```
//! use llm_tower::testing::{Answer, ScriptedProvider};
//! use llm_tower::{CircuitBreakerLayer, ClassifyLayer, FallbackLayer, RateLimitLayer, RetryLayer};
//! use llm_tower::{Kind, ModelRequest, Provider, Route};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
//! let acme = Provider::new("acme", "https://api.example.com/v1")?.api_key("secret-key")?;
//! // A real program uses `Transport` here.
//! let transport = ScriptedProvider::default()
//!     .script("large", [Answer::error(429, "You exceeded your current quota.")])
//!     .script("small", [Answer::text("Hello")]);
//!
//! let client = ServiceBuilder::new()
//!     .layer(FallbackLayer::new(Route::new([acme.model("large"), acme.model("small")])))
//!     .layer(RetryLayer::default())
//!     .layer(CircuitBreakerLayer::default())
//!     .layer(RateLimitLayer::default())
//!     .layer(ClassifyLayer::default())
//!     .service(transport);
//!
//! let body = serde_json::json!({"model": "chat", "messages": [{"role": "user", "content": "Hi"}]});
//! let response = client.oneshot(ModelRequest::json("/chat/completions", &body)?).await?;
//! assert_eq!(response.target().model(), "small");
//! assert_eq!(response.attempts()[0].kind, Kind::QuotaExhausted);
//! # Ok(()) }
//! ```
//!
//! [`StackLayer`] builds that order in one call. Agents also get [`tools`], [`compact`], [`Scope`] and
//! [`decision`]. Services get [`RunningStack`], [`tenant`] and [`Health`].
//! To write a layer of your own, start at [`call`].
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `reqwest` | A ready-made transport, with rustls |
//! | `config` | `Config`: the stack from a TOML file |
//! | `translate` | Routes that mix OpenAI's, Anthropic's, Google's and Amazon's formats |
//! | `validate` | Checks of answers against their request's schemas |
//! | `mcp` | Tool breakers for `rmcp` clients |
//! | `aws` | Requests to Bedrock that are signed with SigV4 |
//! | `async-openai`, `reqwest-middleware` | The [`adapter`]s for those clients |
//! | `redis` | A [`fleet`] on Redis or Valkey |
//! | `sqlite` | Budgets and daily limits that outlast a process. `config` turns it on |
//! | `prices` | A catalogue of vendors' prices, for [`budget`]s |
//! | `metrics` | An observer for the `metrics` crate |
//! | `testing` | A scripted provider and fault injection. It turns on `translate` |

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod adapter;
pub mod call;
pub mod decision;
pub mod dialect;
pub mod fleet;
mod layers;
mod provider;
mod stack;
#[cfg(feature = "testing")]
pub mod testing;
pub mod tools;
mod types;
mod util;

pub use self::adapter::{HttpLayer, Transport};
pub use self::call::event::{CircuitState, Event, Observer};
pub use self::call::request::ModelRequest;
pub use self::call::response::{Classified, ModelResponse};
pub use self::call::scope::Scope;
pub use self::call::service::ModelClient;
pub use self::call::settings::Priority;
pub use self::dialect::answer::content::{AnswerContent, FinishReason, ToolCall};
pub use self::dialect::answer::events::AnswerEvent;
pub use self::dialect::formats::api::Api;
pub use self::layers::breaker::CircuitBreakerLayer;
pub use self::layers::budget::BudgetLayer;
pub use self::layers::classify::{Classifier, ClassifyLayer, Reply, Verdict};
pub use self::layers::fallback::{Destination, FallbackLayer, Route, Routes};
pub use self::layers::hedge::HedgeLayer;
pub use self::layers::limit::RateLimitLayer;
pub use self::layers::retry::RetryLayer;
#[cfg(feature = "translate")]
pub use self::layers::translate;
#[cfg(feature = "validate")]
pub use self::layers::validate;
pub use self::layers::{
    authorize, breaker, budget, classify, compact, conversation, count, fallback, hedge, limit,
    mend, observe, resume, retry, tenant,
};
pub use self::provider::Provider;
#[cfg(feature = "config")]
pub use self::stack::config::Config;
pub use self::stack::health::{Health, TargetHealth};
pub use self::stack::layer::StackLayer;
pub use self::stack::plugin::Plugin;
pub use self::stack::running::RunningStack;
pub use self::types::attempt::{Action, Attempt};
pub use self::types::body::Body;
pub use self::types::config_error::ConfigError;
pub use self::types::error::ModelError;
pub use self::types::facts::Facts;
pub use self::types::kind::{Class, Kind};
pub use self::types::payload::HttpRequest;
pub use self::types::target::Target;
pub use self::types::usage::{Estimate, Tier, Usage};

/// Compiles the code in the README and the docs.
#[cfg(all(doctest, feature = "redis", feature = "validate", feature = "prices"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/agents.md")]
#[doc = include_str!("../docs/bounds.md")]
#[doc = include_str!("../docs/budgets.md")]
#[doc = include_str!("../docs/classification.md")]
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/credentials.md")]
#[doc = include_str!("../docs/fleet.md")]
#[doc = include_str!("../docs/outages.md")]
#[doc = include_str!("../docs/rate-limits.md")]
#[doc = include_str!("../docs/routes.md")]
#[doc = include_str!("../docs/services.md")]
#[doc = include_str!("../docs/streams.md")]
#[doc = include_str!("../docs/telemetry.md")]
#[doc = include_str!("../docs/translation.md")]
#[doc = include_str!("../docs/writing-a-layer.md")]
mod manual {}
