//! Says where in the file an error is.

use std::ops::Range;

use toml::Spanned;
use toml::de::DeTable;

use crate::types::config_error::ConfigError;

/// The file's text, for turning spans into line numbers.
#[derive(Clone, Copy)]
pub(super) struct Source<'a>(pub &'a str);

impl Source<'_> {
    /// The line itself is never quoted, since it may hold a secret.
    pub(super) fn error(
        self,
        span: Range<usize>,
        key: impl std::fmt::Display,
        cause: impl std::fmt::Display,
    ) -> ConfigError {
        let line = self
            .0
            .bytes()
            .take(span.start)
            .filter(|&byte| byte == b'\n')
            .count()
            + 1;
        ConfigError::new(format!("line {line}: {key}: {cause}"))
    }
}

/// The dotted key of the innermost entry that holds this position.
pub(super) fn key_at(table: &DeTable<'_>, position: usize) -> Option<String> {
    table.iter().find_map(|(key, value)| {
        let items = value
            .get_ref()
            .as_array()
            .map_or(std::slice::from_ref(value), |array| &array[..]);
        let name = if key.get_ref().contains(['/', '.']) {
            format!("{:?}", key.get_ref())
        } else {
            key.to_string()
        };
        let mut spans = items
            .iter()
            .map(Spanned::span)
            .chain([key.span(), value.span()]);
        match items
            .iter()
            .find_map(|item| key_at(item.get_ref().as_table()?, position))
        {
            Some(rest) => Some(format!("{name}.{rest}")),
            None => spans.any(|span| span.contains(&position)).then_some(name),
        }
    })
}
