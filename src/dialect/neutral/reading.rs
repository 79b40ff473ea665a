//! What all readers of requests do.

use std::fmt::Display;

use super::conversation::{CacheLife, Part, Text};
use crate::dialect::json::view::{Fields, Json, is_key};
use crate::types::error::ModelError;

pub(crate) type Result<T> = std::result::Result<T, ModelError>;

/// The refusal that skips a target. `what` is the part of the request that it cannot take.
pub(crate) fn cannot_carry(what: impl Display) -> ModelError {
    ModelError::unsupported(format_args!("{what} in translation"))
}

/// The same, for one of a list of types.
pub(crate) fn cannot_carry_type(what: &str, kind: &str) -> ModelError {
    cannot_carry(format_args!("{what} of the type `{kind:.64}`"))
}

/// Refuses a field that is neither read nor a hint, unless it asks for what would happen anyway. Returns the hints
/// that the request has, which are left out.
pub(crate) fn check_fields(
    fields: &Fields<'_>,
    read: &[&str],
    hints: &[&'static str],
) -> Result<Vec<&'static str>> {
    let mut left_out = Vec::new();
    for (key, value) in fields.present() {
        let is_named = |name: &&str| is_key(key.as_bytes(), name);
        let is_default = match key {
            "n" | "candidateCount" | "candidate_count" => value.raw() == "1",
            "top_logprobs" => value.raw() == "0",
            // An empty object switches this on.
            "search_parameters" => false,
            _ => !value.is_filled(),
        };
        if is_default || read.iter().any(is_named) {
            continue;
        }
        let hint = hints.iter().copied().find(is_named);
        left_out.push(hint.ok_or_else(|| cannot_carry(format_args!("`{key:.64}`")))?);
    }
    Ok(left_out)
}

/// A string, or nothing if it is missing.
pub(crate) fn text(value: Json<'_>) -> Result<Text<'_>> {
    if !value.is_present() {
        return Ok("".into());
    }
    value
        .text()
        .ok_or_else(|| cannot_carry("a value that is not text where text belongs"))
}

/// A list of objects, or nothing if it is missing.
pub(crate) fn objects(value: Json<'_>) -> Result<Vec<Fields<'_>>> {
    if !value.is_present() {
        return Ok(Vec::new());
    }
    value
        .objects()
        .ok_or_else(|| cannot_carry("a value that is not a list of objects where one belongs"))
}

/// One string, or a list of them.
pub(crate) fn texts(value: Json<'_>) -> Result<Vec<Text<'_>>> {
    let items = if value.is_list() {
        value.items()
    } else {
        vec![value]
    };
    items
        .into_iter()
        .filter(|item| item.is_filled())
        .map(text)
        .collect()
}

/// Content that is a string, or a list of parts which `read_part` adds one by one.
pub(crate) fn content<'a>(
    value: Json<'a>,
    read_part: impl Fn(&Fields<'a>, &mut Vec<Part<'a>>) -> Result<()>,
) -> Result<Vec<Part<'a>>> {
    if let Some(text) = value.text() {
        return Ok(vec![Part::Text(text)]);
    }
    let mut parts = Vec::new();
    for part in objects(value)? {
        read_part(&part, &mut parts)?;
        parts.extend(cache_life(part.get("cache_control")).map(Part::CachePoint));
    }
    Ok(parts)
}

pub(crate) fn cache_life(control: Json<'_>) -> Option<CacheLife> {
    let life = if control.get("ttl").word() == "1h" {
        CacheLife::Hour
    } else {
        CacheLife::Brief
    };
    control.is_object().then_some(life)
}

/// A tool call's arguments, which should be JSON in a string but can be the JSON itself.
pub(crate) fn arguments(value: Json<'_>) -> Text<'_> {
    value.text().unwrap_or(value.raw().into())
}

/// A schema as it stands, or nothing.
pub(crate) fn schema(value: Json<'_>) -> Text<'_> {
    if value.is_present() {
        value.raw().into()
    } else {
        "".into()
    }
}

pub(crate) fn is_true(value: Json<'_>) -> bool {
    value.raw() == "true"
}
