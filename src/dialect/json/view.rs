//! Reads JSON in place. A field may be missing, null or of an unexpected type, and a string may hold half a surrogate
//! pair. serde checks the text once, and values stay unparsed until they are asked for.

use std::borrow::Cow;
use std::ops::Range;

use indexmap::IndexMap;
use regex::Captures;
use serde::de::{Error, IgnoredAny};
use serde_json::value::RawValue;
use simdutf8::basic::from_utf8;

use super::structure::Parts;
use crate::util::text::pattern;

/// Room for this many fields is made at once. Up to twice as many are searched for a repeated key one by one.
const USUAL_FIELDS: usize = 8;

/// The keys that lead to a value, outermost first.
pub(crate) type Path = &'static [&'static str];

/// One valid value, unparsed. The default stands for a missing field.
#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub(crate) fn parse(text: &'a str) -> serde_json::Result<Self> {
        // `RawValue` would check the text twice.
        serde_json::from_str::<IgnoredAny>(text)?;
        Ok(Self::known_valid(text))
    }

    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        Self::parse(str::from_utf8(bytes).ok()?).ok()
    }

    /// For text that serde has checked, or that we have written.
    pub(crate) fn known_valid(text: &'a str) -> Self {
        Self(text.trim_ascii())
    }

    pub(crate) fn raw(self) -> &'a str {
        self.0
    }

    /// Where it stands in the text that it was read from.
    pub(crate) fn place_in(self, text: &[u8]) -> Range<usize> {
        let start = self.0.as_ptr().addr() - text.as_ptr().addr();
        start..start + self.0.len()
    }

    /// Neither missing nor null.
    pub(crate) fn is_present(self) -> bool {
        !matches!(self.0, "" | "null")
    }

    /// Present, and not `false` or an empty string, list or object.
    pub(crate) fn is_filled(self) -> bool {
        match self.0.as_bytes() {
            b"" | b"null" | b"false" | b"\"\"" => false,
            [b'[' | b'{', inside @ .., _] => !inside.trim_ascii().is_empty(),
            _ => true,
        }
    }

    /// Filled, and not an object of zero values, which servers in Go write for one that is absent.
    pub(crate) fn says_something(self) -> bool {
        if self.is_object() {
            let fields = self.fields();
            fields
                .all()
                .any(|(_, value)| value.is_filled() && value.0 != "0")
        } else {
            self.is_filled()
        }
    }

    pub(crate) fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub(crate) fn is_list(self) -> bool {
        self.0.starts_with('[')
    }

    pub(crate) fn is_text(self) -> bool {
        self.0.starts_with('"')
    }

    /// A string's text with its escapes left in, which suits types and reasons. Otherwise empty.
    pub(crate) fn word(self) -> &'a str {
        self.0
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or_default()
    }

    /// A string's text. `None` for anything else, and for half a surrogate pair.
    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        if !self.is_text() {
            return None;
        }
        if !self.0.contains('\\') {
            return Some(self.word().into());
        }
        serde_json::from_str::<String>(self.0).ok().map(Cow::Owned)
    }

    /// A whole number of zero or more, even if it is quoted or written as a fraction.
    pub(crate) fn count(self) -> Option<u32> {
        if !self.is_present() {
            return None;
        }
        let plain = self.0.parse().ok();
        plain.or_else(|| self.number().map(|number| number as u32))
    }

    pub(crate) fn count_or_zero(self) -> u32 {
        self.count().unwrap_or(0)
    }

    /// A number of zero or more, even if it is quoted.
    pub(crate) fn number(self) -> Option<f64> {
        let number: f64 = self.0.trim_matches('"').parse().ok()?;
        (number >= 0.0).then_some(number)
    }

    /// This value, or `other` if this one is missing or null.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_present() { self } else { other }
    }

    /// One field of an object. To read several, use [`fields`](Self::fields).
    pub(crate) fn get(self, key: &str) -> Self {
        if !self.is_object() {
            return Self::default();
        }
        let mut parts = Parts::of(self.0);
        let named = entries(&mut parts).filter(|(name, _)| unescaped(name) == key);
        named.last().map(|(_, value)| value).unwrap_or_default()
    }

    /// An object's fields. Anything else has none.
    pub(crate) fn fields(self) -> Fields<'a> {
        if !self.is_object() {
            return Fields::default();
        }
        Fields::of(&mut Parts::of(self.0))
    }

    /// The same, and in the same pass the [`objects`](Self::objects) under each key that is wanted and not null.
    pub(crate) fn fields_with_objects(
        self,
        is_wanted: impl Fn(&str) -> bool,
        mut visit: impl FnMut(&'a str, Option<Vec<Fields<'a>>>),
    ) -> Fields<'a> {
        if !self.is_object() {
            return Fields::default();
        }
        let mut entries = Vec::with_capacity(USUAL_FIELDS);
        let mut parts = Parts::of(self.0);
        while let Some(key) = parts.next().map(|key| Self(key).word()) {
            let (value, objects) = match parts.peek() {
                Some(b'[') if is_wanted(key) => parts.take_reading(objects_among),
                _ => (parts.next().unwrap_or_default(), None),
            };
            if Self(value).is_present() && is_wanted(key) {
                visit(key, objects);
            }
            entries.push((key, Self(value)));
        }
        Fields::new(entries)
    }

    /// A list's items. Anything else has none.
    pub(crate) fn items(self) -> Vec<Self> {
        if self.is_list() {
            Parts::of(self.0).map(Self).collect()
        } else {
            Vec::new()
        }
    }

    /// The fields of each item. `None` unless it is a list of objects.
    pub(crate) fn objects(self) -> Option<Vec<Fields<'a>>> {
        self.is_list()
            .then(|| objects_among(&mut Parts::of(self.0)))?
    }
}

/// An object's keys and values as they stand, so a key may repeat.
fn entries<'a>(object: &mut Parts<'a>) -> impl Iterator<Item = (&'a str, Json<'a>)> {
    std::iter::from_fn(|| Some((Json(object.next()?).word(), Json(object.next()?))))
}

fn objects_among<'a>(list: &mut Parts<'a>) -> Option<Vec<Fields<'a>>> {
    let mut objects = Vec::new();
    while let Some(opening) = list.peek() {
        if opening != b'{' {
            return None;
        }
        let (_, fields) = list.take_reading(Fields::of);
        objects.push(fields);
    }
    Some(objects)
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(raw: &'a RawValue) -> Self {
        Self(raw.get())
    }
}

/// The fields of an object, with each key once.
#[derive(Default)]
pub(crate) struct Fields<'a> {
    /// Keys are as they stand in the text, with their escapes.
    entries: Vec<(&'a str, Json<'a>)>,
    has_escaped_key: bool,
    /// Whether the text has a key more than once.
    pub repeats_key: bool,
}

impl<'a> Fields<'a> {
    /// Checks an object and finds its fields.
    pub(crate) fn parse(text: &'a str) -> serde_json::Result<Self> {
        let json = Json::parse(text)?;
        if !json.is_object() {
            return Err(Error::custom("expected an object"));
        }
        Ok(json.fields())
    }

    fn of(object: &mut Parts<'a>) -> Self {
        let mut found = Vec::with_capacity(USUAL_FIELDS);
        found.extend(entries(object));
        Self::new(found)
    }

    /// A repeated key keeps its first place and takes its last value.
    fn new(mut entries: Vec<(&'a str, Json<'a>)>) -> Self {
        let count = entries.len();
        let has_escaped_key = entries.iter().any(|(key, _)| has_escape(key));
        let is_repeat = |index: usize| {
            entries[..index]
                .iter()
                .any(|(key, _)| *key == entries[index].0)
        };
        if has_escaped_key || count > 2 * USUAL_FIELDS || (1..count).any(is_repeat) {
            let by_key = entries.into_iter().map(|entry| (unescaped(entry.0), entry));
            entries = by_key.collect::<IndexMap<_, _>>().into_values().collect();
        }
        Self {
            repeats_key: entries.len() < count,
            entries,
            has_escaped_key,
        }
    }

    pub(crate) fn get(&self, key: &str) -> Json<'a> {
        let named = self.all().find(|(name, _)| self.unescaped(name) == key);
        named.map(|(_, value)| value).unwrap_or_default()
    }

    /// A field under its name in camel case or in snake case, both of which Gemini takes.
    pub(crate) fn either_case(&self, key: &str) -> Json<'a> {
        let is_spelling = |name: &str| is_key(name.as_bytes(), key);
        let spelt = self
            .present()
            .find(|(name, _)| is_spelling(&self.unescaped(name)));
        spelt.map(|(_, value)| value).unwrap_or_default()
    }

    /// Whether it has this key in either case, even with null for its value.
    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.all()
            .any(|(name, _)| is_key(self.unescaped(name).as_bytes(), key))
    }

    /// The value at the end of a path, whose keys may be in either case.
    pub(crate) fn at(&self, path: Path) -> Json<'a> {
        let first = self.either_case(path[0]);
        path[1..]
            .iter()
            .fold(first, |holder, key| holder.fields().either_case(key))
    }

    fn unescaped<'k>(&self, key: &'k str) -> Cow<'k, str> {
        if self.has_escaped_key {
            unescaped(key)
        } else {
            key.into()
        }
    }

    /// All fields, in order.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        self.entries.iter().copied()
    }

    /// The fields whose values are not null.
    pub(crate) fn present(&self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        self.all().filter(|(_, value)| value.is_present())
    }

    /// The keys whose values are not null.
    pub(crate) fn present_keys(&self) -> impl Iterator<Item = &'a str> {
        self.present().map(|(key, _)| key)
    }
}

fn has_escape(key: &str) -> bool {
    key.bytes().any(|byte| byte == b'\\')
}

/// A key with its escapes decoded. One that holds half a surrogate pair stays as it is.
pub(crate) fn unescaped(key: &str) -> Cow<'_, str> {
    if !has_escape(key) {
        return key.into();
    }
    serde_json::from_str::<String>(&format!("\"{key}\"")).map_or(key.into(), Cow::Owned)
}

/// Gemini takes each key in camel case and in snake case.
pub(crate) fn is_key(key: &[u8], name: &str) -> bool {
    fn letters(word: &[u8]) -> impl Iterator<Item = u8> {
        word.iter()
            .filter(|&&byte| byte != b'_')
            .map(u8::to_ascii_lowercase)
    }
    key.first() == name.as_bytes().first() && letters(key).eq(letters(name.as_bytes()))
}

/// llama.cpp can end a string in the middle of a character. The strict check is much the quicker.
pub(crate) fn lossy_text(json: &[u8]) -> Cow<'_, str> {
    from_utf8(json).map_or_else(|_| String::from_utf8_lossy(json), Into::into)
}

/// Replaces the `NaN` and `Infinity` that Python writes, and reads, with null.
pub(crate) fn without_special_floats(text: &str) -> Cow<'_, str> {
    let string_or_float = pattern!(r#"(?s)"(?:[^"\\]|\\.)*"?|(?<float>-?Infinity|NaN)"#);
    string_or_float.replace_all(text, |found: &Captures<'_>| match found.name("float") {
        Some(_) => "null".to_owned(),
        None => found[0].to_owned(),
    })
}
