//! Lets a conversation that a provider stores go on at another. See [`ConversationLayer`].

pub(crate) mod layer;
mod memory;
mod recall;
mod remember;
mod shelf;
mod store;

pub use self::layer::{Conversation, ConversationLayer};
pub use self::memory::MemoryStore;
pub use self::store::ConversationStore;
