use async_trait::async_trait;
use bytes::Bytes;
use tower::BoxError;

/// Where a [`ConversationLayer`](super::ConversationLayer) keeps what it remembers. Give it one on a shared database if
/// a conversation's turns can reach several processes.
///
/// Keys are hashes that keep tenants apart. Values hold prompts and answers. A store may forget any value, and should
/// keep those that are still being read. If it fails or takes over 5 s, the call goes on as if it had nothing.
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::Mutex;
///
/// use bytes::Bytes;
/// use llm_tower::conversation::ConversationStore;
/// use tower::BoxError;
///
/// struct Forever(Mutex<HashMap<String, Bytes>>);
///
/// #[async_trait::async_trait]
/// impl ConversationStore for Forever {
///     async fn get(&self, key: &str) -> Result<Option<Bytes>, BoxError> {
///         Ok(self.0.lock().unwrap().get(key).cloned())
///     }
///
///     async fn put(&self, key: &str, value: Bytes) -> Result<(), BoxError> {
///         self.0.lock().unwrap().insert(key.to_owned(), value);
///         Ok(())
///     }
/// }
/// ```
#[async_trait]
pub trait ConversationStore: Send + Sync + 'static {
    /// The value under a key, if it is still there.
    async fn get(&self, key: &str) -> Result<Option<Bytes>, BoxError>;

    /// Keeps a value, in the place of any other under its key.
    async fn put(&self, key: &str, value: Bytes) -> Result<(), BoxError>;
}
