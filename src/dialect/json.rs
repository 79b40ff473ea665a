//! Reads JSON as providers write it: a field may repeat, be null or have an unexpected type, and a
//! string may hold half a surrogate pair. Values stay raw until they are asked for.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use regex::Captures;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use simdutf8::basic::from_utf8;

use super::structure;
use super::text::pattern;

/// Room for this many is made at once.
const USUAL_FIELDS: usize = 8;

/// One valid value, unparsed. The default stands for a missing field.
#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// For text that serde has checked, or that we have written.
    pub(super) fn known_valid(text: &'a str) -> Self {
        Self(text.trim_ascii())
    }

    pub(crate) fn raw(self) -> &'a str {
        self.0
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
            self.fields()
                .values()
                .any(|value| value.is_filled() && value.0 != "0")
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

    /// A string's text with its escapes left in, which suits types and reasons. Otherwise empty.
    pub(crate) fn word(self) -> &'a str {
        self.0
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or_default()
    }

    /// A string's text. `None` for anything else, and for half a surrogate pair.
    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        if !self.0.starts_with('"') {
            return None;
        }
        if !self.0.contains('\\') {
            return Some(self.word().into());
        }
        serde_json::from_str::<String>(self.0).ok().map(Cow::Owned)
    }

    /// A whole number of zero or more, even if it is quoted or written as a fraction.
    pub(crate) fn count(self) -> Option<u32> {
        self.number().map(|number| number as u32)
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
        let named = self.entries().filter(|(name, _)| name.word() == key);
        named.last().map(|(_, value)| value).unwrap_or_default()
    }

    /// An object's fields. Anything else has none.
    pub(crate) fn fields(self) -> Fields<'a> {
        let mut fields = Vec::new();
        if self.is_object() {
            fields.reserve(USUAL_FIELDS);
            fields.extend(self.entries().map(|(key, value)| (key.word(), value)));
        }
        Fields(fields)
    }

    /// An object's keys, as JSON, each with its value.
    pub(super) fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut parts = structure::parts(if self.is_object() { self.0 } else { "{}" }).map(Self);
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    /// A list's items. Anything else has none.
    pub(crate) fn items(self) -> Vec<Self> {
        if self.is_list() {
            structure::parts(self.0).map(Self).collect()
        } else {
            Vec::new()
        }
    }

    /// The fields of each item. `None` unless it is a list of objects.
    pub(crate) fn objects(self) -> Option<Vec<Fields<'a>>> {
        let items = self.is_list().then(|| structure::parts(self.0).map(Self))?;
        items
            .map(|item| item.is_object().then(|| item.fields()))
            .collect()
    }

    /// The value as a `T` if it is an object, and otherwise the default.
    pub(crate) fn read<T: Tolerant<'a>>(self) -> T {
        if self.is_object() {
            parse(self.0).unwrap_or_default()
        } else {
            T::default()
        }
    }
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(raw: &'a RawValue) -> Self {
        Self(raw.get())
    }
}

impl<'de> Deserialize<'de> for Json<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(input).map(Self::from)
    }
}

/// All the fields of an object.
#[derive(Default)]
pub(crate) struct Fields<'a>(Vec<(&'a str, Json<'a>)>);

impl<'a> Fields<'a> {
    /// Of fields with the same name the last counts, as in Python and JavaScript.
    pub(crate) fn get(&self, key: &str) -> Json<'a> {
        self.0
            .iter()
            .rfind(|(name, _)| *name == key)
            .map(|(_, value)| *value)
            .unwrap_or_default()
    }

    /// A field under its name in camel case or in snake case, both of which Gemini takes.
    pub(crate) fn either_case(&self, camel_case: &str) -> Json<'a> {
        let mut fields = self.present();
        let found = fields.find(|(key, _)| is_key(key.as_bytes(), camel_case));
        found.map(|(_, value)| value).unwrap_or_default()
    }

    /// All fields, in order.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        self.0.iter().copied()
    }

    /// The fields whose values are not null.
    pub(crate) fn present(&self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        self.all().filter(|(_, value)| value.is_present())
    }

    /// The keys whose values are not null.
    pub(crate) fn present_keys(&self) -> impl Iterator<Item = &'a str> {
        self.present().map(|(key, _)| key)
    }

    fn values(&self) -> impl Iterator<Item = Json<'a>> {
        self.0.iter().map(|(_, value)| *value)
    }
}

impl<'a> Tolerant<'a> for Fields<'a> {
    fn field<A: MapAccess<'a>>(&mut self, key: &'a str, object: &mut A) -> Result<(), A::Error> {
        self.0.push((key, object.next_value()?));
        Ok(())
    }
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

/// A type that is filled in one pass from whatever JSON stands in its place.
pub(crate) trait Tolerant<'a>: Default {
    /// Takes the value of one field of an object.
    fn field<A: MapAccess<'a>>(&mut self, _key: &'a str, object: &mut A) -> Result<(), A::Error> {
        skip_value(object)
    }

    /// Takes the next item of a list, and says whether there was one.
    fn item<A: SeqAccess<'a>>(&mut self, list: &mut A) -> Result<bool, A::Error> {
        Ok(list.next_element::<IgnoredAny>()?.is_some())
    }
}

pub(crate) fn skip_value<'a, A: MapAccess<'a>>(object: &mut A) -> Result<(), A::Error> {
    object.next_value::<IgnoredAny>().map(drop)
}

/// Gives a [`Tolerant`] type to serde.
pub(crate) struct Lenient<T>(pub T);

impl<'de, T: Tolerant<'de>> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(AnyValue(PhantomData)).map(Self)
    }
}

struct AnyValue<T>(PhantomData<T>);

impl<'de, T: Tolerant<'de>> Visitor<'de> for AnyValue<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<T, A::Error> {
        let mut value = T::default();
        while let Some(key) = object.next_key::<Json<'de>>()? {
            value.field(key.word(), &mut object)?;
        }
        Ok(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<T, A::Error> {
        let mut value = T::default();
        while value.item(&mut list)? {}
        Ok(value)
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_bool<E>(self, _: bool) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_i64<E>(self, _: i64) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_u64<E>(self, _: u64) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_f64<E>(self, _: f64) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_str<E>(self, _: &str) -> Result<T, E> {
        Ok(T::default())
    }
}

pub(crate) fn parse<'a, T: Tolerant<'a>>(text: &'a str) -> serde_json::Result<T> {
    serde_json::from_str(text).map(|Lenient(value)| value)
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
