//! Plugs the layers into HTTP clients, SDKs and servers.

#[cfg(feature = "async-openai")]
mod async_openai;
mod client;
#[cfg(feature = "reqwest")]
mod default_clients;
mod end_user;
mod gather;
mod http_layer;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(feature = "reqwest")]
pub(crate) mod reqwest;
mod responder;
#[cfg(any(feature = "async-openai", feature = "reqwest-middleware"))]
mod sdk;
mod server;
pub(crate) mod transport;

#[cfg(feature = "async-openai")]
pub use self::async_openai::OpenAiService;
pub use self::http_layer::{HttpLayer, HttpService};
#[cfg(feature = "reqwest-middleware")]
pub use self::middleware::ModelMiddleware;
#[cfg(feature = "reqwest-middleware")]
#[doc(hidden)]
pub use self::middleware::RestOfChain;
#[cfg(feature = "reqwest")]
#[doc(hidden)]
pub use self::reqwest::Reqwest;
pub use self::responder::Responder;
pub use self::transport::{CONNECT_TIMEOUT, Transport};
