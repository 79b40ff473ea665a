//! The provider's own tools that a target may go without.

use std::sync::Arc;

/// The other names under which vendors search the web, without their underscores.
const WEB_SEARCHES: [&str; 2] = ["googlesearch", "novagrounding"];

/// An extension on an HTTP request that holds its route's [optional tools](crate::Route::optional_tools).
#[derive(Clone, Debug, Default)]
pub struct OptionalTools(Arc<[String]>);

impl OptionalTools {
    /// These tools, by their types or names.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names.into_iter().map(|name| letters(&name.into()));
        Self(names.filter(|name| !name.is_empty()).collect())
    }

    /// Whether a tool of this type is one of them. A name covers all types that begin with it, such as its dated versions.
    pub fn include(&self, kind: &str) -> bool {
        let kind = letters(kind);
        let is_search = WEB_SEARCHES.iter().any(|name| kind.starts_with(name));
        self.0
            .iter()
            .any(|name| kind.starts_with(name) || is_search && name == "websearch")
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A name that is the same in camel case and in snake case.
fn letters(name: &str) -> String {
    name.trim().replace('_', "").to_lowercase()
}
