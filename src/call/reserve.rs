//! What a layer's future keeps in case its first attempt fails.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

/// A layer's shared state, and an inner service to clone for later attempts.
///
/// Most calls never need that clone. Keeping this instead costs one reference count, however deep the
/// stack is.
pub(crate) struct Reserve<S, T>(Arc<Parts<S, T>>);

// Every call writes the reference count, so what is only read stays off its cache line.
#[repr(align(64))]
struct Parts<S, T> {
    inner: Mutex<S>,
    shared: Arc<T>,
}

impl<S, T> Reserve<S, T> {
    #[inline]
    pub(crate) fn new(inner: S, shared: Arc<T>) -> Self {
        let inner = Mutex::new(inner);
        Self(Arc::new(Parts { inner, shared }))
    }

    pub(crate) fn shared(&self) -> &T {
        &self.0.shared
    }

    pub(crate) fn clone_inner(&self) -> S
    where
        S: Clone,
    {
        self.0.inner.lock().clone()
    }
}

impl<S, T> Clone for Reserve<S, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S, T> fmt::Debug for Reserve<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reserve").finish_non_exhaustive()
    }
}
