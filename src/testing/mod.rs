//! A test kit: a provider that follows a script, and a layer that injects faults.
//!
//! ```
//! use llm_tower::testing::{Answer, ScriptedProvider};
//! use llm_tower::{ModelRequest, StackLayer};
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), tower::BoxError> {
//! let provider = ScriptedProvider::default().script("small", [Answer::error(503, "Busy"), Answer::text("Hi")]);
//! let request = ModelRequest::json("https://example.com/v1/chat/completions", &serde_json::json!({"model": "small"}))?;
//! let response = StackLayer::default().layer(provider.clone()).oneshot(request).await?;
//! assert_eq!((response.attempts().len(), provider.calls("small")), (1, 2));
//! # Ok(()) }
//! ```

mod answer;
mod fault;
mod provider;
mod script;
mod server;

pub use self::answer::Answer;
#[doc(hidden)]
pub use self::answer::ScriptedBody;
pub use self::fault::{FaultLayer, Faulty, TypedFaultLayer, TypedFaulty};
pub use self::provider::{Received, ScriptedProvider};
pub use self::server::Server;
