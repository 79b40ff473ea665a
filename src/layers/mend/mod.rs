//! Makes the change that a refusal asks for, and tries again. See [`MendLayer`].

pub(crate) mod layer;
mod lessons;
mod mender;

pub use self::layer::{Mend, MendLayer};
pub use self::mender::Mender;
