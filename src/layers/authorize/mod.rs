//! Gives each attempt a fresh token, for providers whose keys expire. See [`Credentials`] and [`AuthorizeLayer`].

pub(crate) mod layer;

pub use self::layer::{Authorize, AuthorizeLayer};
#[cfg(feature = "aws")]
pub use crate::provider::aws::AwsCredentials;
pub use crate::provider::credentials::{Credentials, Token};
pub use crate::provider::tokens::TokenCache;
