//! Keeps a panic in user code from reaching other calls.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::error::ModelError;

/// Runs a hook that belongs to one call, and fails that call if it panics.
///
/// Hooks that run inside `Service::call` need this: under tower's `Buffer` one task runs them all, and
/// its death would fail every call from then on. So do hooks that run in destructors, where a second
/// panic would abort the process.
pub(crate) fn contain<T>(hook: &str, run: impl FnOnce() -> T) -> Result<T, ModelError> {
    catch_unwind(AssertUnwindSafe(run)).map_err(|_| {
        // The panic's own message is left out, since it may quote a key or a prompt.
        ModelError::application(format!("the application's {hook} panicked"))
            .with_code("hook_panicked")
    })
}
