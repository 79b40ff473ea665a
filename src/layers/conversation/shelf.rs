//! One caller's part of the store.
//!
//! A record's key is a hash of its id, its tenant, and any provider's key that the caller brought. So nobody else can
//! read or replace it. A second key, of the id alone, names the tenant, which is how another's id is known.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tower::BoxError;

use super::store::ConversationStore;
use crate::call::request::ModelRequest;
use crate::dialect::request::recalled::Record;
use crate::types::target::store_key;

const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Shelf {
    store: Arc<dyn ConversationStore>,
    /// A hash of the tenant's name, or of there being none.
    tenant: String,
    credential: String,
    /// Once the store has failed, this call does not wait for it again.
    has_failed: AtomicBool,
}

fn hashed(parts: &[&str]) -> String {
    format!("{:x}", Sha256::digest(store_key(parts)))
}

impl Shelf {
    pub(super) fn of(request: &ModelRequest, store: Arc<dyn ConversationStore>) -> Self {
        let tenant = request.tenant().map_or(vec![], |name| vec!["tenant", name]);
        Self {
            store,
            tenant: hashed(&tenant),
            credential: request.target().credential().unwrap_or_default().to_owned(),
            has_failed: AtomicBool::new(false),
        }
    }

    fn key(&self, id: &str) -> String {
        hashed(&["record", &self.tenant, &self.credential, id])
    }

    pub(super) async fn get(&self, id: &str) -> Option<Record> {
        let value = self.ask(self.store.get(&self.key(id))).await??;
        serde_json::from_slice(&value).ok()
    }

    pub(super) async fn is_anothers(&self, id: &str) -> bool {
        let owner = self.ask(self.store.get(&hashed(&["owner", id]))).await;
        owner.flatten().is_some_and(|owner| owner != self.tenant)
    }

    pub(super) async fn put(&self, id: &str, record: &Record) {
        let value = serde_json::to_string(record).expect("a record is plain JSON");
        // The store counts a value's length, so it must have no spare capacity.
        let value = Bytes::from(value.into_bytes().into_boxed_slice());
        self.ask(self.store.put(&self.key(id), value)).await;
        self.ask(
            self.store
                .put(&hashed(&["owner", id]), self.tenant.clone().into()),
        )
        .await;
    }

    async fn ask<T>(&self, request: impl Future<Output = Result<T, BoxError>>) -> Option<T> {
        if self.has_failed.load(Relaxed) {
            return None;
        }
        let answer = tokio::time::timeout(PATIENCE, request)
            .await
            .ok()
            .and_then(Result::ok);
        if answer.is_none() {
            self.has_failed.store(true, Relaxed);
            tracing::warn!(target: "llm_tower", "the store of conversations has failed or is too slow");
        }
        answer
    }
}
