//! Tools of kinds that only the caller's format has. Each goes to the model as a plain function.

use std::borrow::Cow;

use foldhash::HashMap;

/// The namespace of the tools that have none of their own.
const DEFAULT_NAMESPACE: &str = "functions";

/// What the caller knows each such function as, by the function's name.
pub(crate) type Aliases = HashMap<String, Alias>;

pub(crate) struct Alias {
    pub kind: ToolKind,
    pub name: String,
    /// Empty if it is in none.
    pub namespace: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ToolKind {
    Function,
    /// It takes free text, which the function has as its one parameter.
    Custom,
    /// It finds more tools.
    Search,
}

/// The name of the function that stands for a tool in a namespace.
pub(crate) fn flat_name<'a>(namespace: &str, name: Cow<'a, str>) -> Cow<'a, str> {
    match namespace {
        "" | DEFAULT_NAMESPACE => name,
        _ => format!("{}__{name}", namespace.trim_end_matches('_')).into(),
    }
}
