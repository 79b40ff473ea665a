//! Makes a conversation fit the model's window. See [`CompactLayer`].

mod compactor;
mod cut;
pub(crate) mod drop_oldest;
pub(crate) mod layer;
mod shorten;
mod summarize;

pub use self::compactor::{Compactor, conflict};
pub use self::drop_oldest::DropOldest;
pub use self::layer::{Compact, CompactLayer};
pub use self::summarize::Summarize;
