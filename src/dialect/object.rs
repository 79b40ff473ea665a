//! A JSON object that can be edited without disturbing what is not understood.
//!
//! `serde_json::Value` would sort keys and round numbers, and the order of a schema's properties
//! changes what a model writes.

use bytes::Bytes;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Object(IndexMap<String, Box<RawValue>>);

impl Object {
    pub(crate) fn parse(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    /// A field, unless it is missing or null.
    pub(crate) fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0
            .get(key)
            .map(Box::as_ref)
            .filter(|raw| raw.get() != "null")
    }

    /// A field, if it is a `T`.
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    pub(crate) fn text(&self, key: &str) -> Option<String> {
        self.get(key)
    }

    pub(crate) fn is(&self, key: &str, text: &str) -> bool {
        self.text(key).is_some_and(|actual| actual == text)
    }

    /// A field that is a list of objects, or else an empty list.
    pub(crate) fn objects(&self, key: &str) -> Vec<Self> {
        self.get(key).unwrap_or_default()
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.insert(
            key.to_owned(),
            to_raw_value(&value).expect("only maps with other than string keys can fail"),
        );
    }

    #[must_use]
    pub(crate) fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.set(key, value);
        self
    }

    /// Edits a field that is an object, and says whether `edit` changed it.
    pub(crate) fn edit(&mut self, key: &str, edit: impl FnOnce(&mut Self) -> bool) -> bool {
        let Some(mut inner) = self.get::<Self>(key) else {
            return false;
        };
        let changed = edit(&mut inner);
        if changed {
            self.set(key, inner);
        }
        changed
    }

    /// The same, for each object of a list.
    pub(crate) fn edit_each(&mut self, key: &str, mut edit: impl FnMut(&mut Self) -> bool) -> bool {
        let mut items = self.objects(key);
        let changed = items
            .iter_mut()
            .fold(false, |changed, item| edit(item) | changed);
        if changed {
            self.set(key, items);
        }
        changed
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Box<RawValue>> {
        self.0.shift_remove(key)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        serde_json::to_vec(self)
            .expect("the keys are strings")
            .into()
    }
}
