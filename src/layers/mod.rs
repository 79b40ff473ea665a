//! One folder for each layer. Layers never import each other, and talk only through [`call`](crate::call).

pub mod authorize;
pub mod breaker;
pub mod budget;
pub mod classify;
pub mod compact;
pub mod conversation;
pub mod count;
pub mod fallback;
pub mod hedge;
pub mod limit;
pub mod mend;
pub mod observe;
pub mod resume;
pub mod retry;
pub mod tenant;
#[cfg(feature = "translate")]
pub mod translate;
#[cfg(feature = "validate")]
pub mod validate;
