//! Plugs the layers into HTTP clients, SDKs and servers.

#[cfg(feature = "async-openai")]
mod async_openai;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(any(feature = "async-openai", feature = "reqwest-middleware"))]
mod sdk;
mod server;
mod transport;

#[cfg(feature = "async-openai")]
pub use self::async_openai::OpenAiService;
#[cfg(feature = "reqwest-middleware")]
pub use self::middleware::{ModelMiddleware, RestOfChain};
#[cfg(feature = "reqwest")]
pub use self::reqwest::Reqwest;
pub use self::transport::Transport;

/// How long a connection may take by default, as in the official SDKs.
pub const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
