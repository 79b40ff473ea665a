use std::ops::{Deref, DerefMut};

/// Gives a value cache lines of its own. A lock or a reference count that every call writes then does not
/// cost other threads their copy of the settings beside it.
#[derive(Clone, Default)]
#[repr(align(64))]
pub(crate) struct Padded<T>(T);

impl<T> From<T> for Padded<T> {
    fn from(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Padded<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
