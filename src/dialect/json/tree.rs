//! JSON that is being written or edited. It borrows whatever it only carries, and opens only what is looked into.
//!
//! `serde_json::Value` would sort keys and round numbers, and the order of a schema's properties changes what a
//! model writes.

use std::borrow::Cow;
use std::fmt;

use super::view::{Fields, Json, Path, is_key, unescaped};
use crate::util::text::lines_of;

#[derive(Clone, Debug)]
pub(crate) enum Node<'a> {
    /// Valid JSON, as it was read.
    Raw(Cow<'a, str>),
    Text(Cow<'a, str>),
    /// One text in pieces, so that large media is not copied to join them.
    Joined(Vec<&'a str>),
    List(Vec<Node<'a>>),
    /// Keys are as they stand in JSON, with their escapes.
    Object(Vec<(&'a str, Node<'a>)>),
}

pub(crate) const NULL: Node<'static> = Node::Raw(Cow::Borrowed("null"));
pub(crate) const EMPTY_LIST: Node<'static> = Node::List(Vec::new());

pub(crate) fn object<'a>() -> Node<'a> {
    Node::Object(Vec::new())
}

/// An object of this `type`.
pub(crate) fn typed(kind: &str) -> Node<'_> {
    object().with("type", kind)
}

/// An object with one field.
pub(crate) fn field<'a>(key: &'a str, value: impl Into<Node<'a>>) -> Node<'a> {
    object().with(key, value)
}

/// A copy of an object, less some of its fields.
pub(crate) fn without<'a>(fields: &Fields<'a>, keys: &[&str]) -> Node<'a> {
    let kept = fields.all().filter(|(key, _)| !keys.contains(key));
    kept.fold(object(), |copy, (key, value)| copy.with(key, value))
}

/// A tool's arguments as a stream has them: JSON inside a string.
pub(crate) fn quoted(arguments: Json<'_>) -> Node<'_> {
    if arguments.raw().starts_with('"') {
        arguments.into()
    } else if arguments.is_present() {
        arguments.raw().into()
    } else {
        "{}".into()
    }
}

pub(crate) fn raw(json: &str) -> Node<'_> {
    Node::Raw(json.into())
}

impl<'a> Node<'a> {
    /// Adds a field to an object.
    #[must_use]
    pub(crate) fn with(mut self, key: &'a str, value: impl Into<Self>) -> Self {
        self.push(key, value);
        self
    }

    /// Adds a field if there is a value.
    #[must_use]
    pub(crate) fn with_some(self, key: &'a str, value: Option<impl Into<Self>>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Adds a field unless its list or object is empty.
    #[must_use]
    pub(crate) fn with_filled(self, key: &'a str, value: impl Into<Self>) -> Self {
        match value.into() {
            Self::List(items) if items.is_empty() => self,
            Self::Object(fields) if fields.is_empty() => self,
            Self::Text(text) if text.is_empty() => self,
            value => self.with(key, value),
        }
    }

    pub(crate) fn push(&mut self, key: &'a str, value: impl Into<Self>) {
        if let Self::Object(fields) = self {
            fields.push((key, value.into()));
        }
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        self.to_vec_of_about(256)
    }

    pub(crate) fn to_vec_of_about(&self, bytes: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(bytes);
        self.write(&mut out);
        out
    }

    pub(crate) fn to_text(&self) -> String {
        String::from_utf8(self.to_vec()).expect("every part is text")
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            // Between tokens a line break is only white space, and some clients read an event by the line.
            Self::Raw(json) => {
                lines_of(json.as_bytes()).for_each(|line| out.extend_from_slice(line))
            }
            Self::Text(text) => serde_json::to_writer(out, text).expect("a vector takes all"),
            Self::Joined(pieces) => {
                let text = fmt::from_fn(|f| pieces.iter().try_for_each(|piece| f.write_str(piece)));
                serde_json::to_writer(out, &format_args!("{text}")).expect("a vector takes all");
            }
            Self::List(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    item.write(out);
                }
                out.push(b']');
            }
            Self::Object(fields) => {
                out.push(b'{');
                for (index, (key, value)) in fields.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    out.push(b'"');
                    out.extend_from_slice(key.as_bytes());
                    out.extend_from_slice(b"\":");
                    value.write(out);
                }
                out.push(b'}');
            }
        }
    }
}

/// Editing. An object's fields can be read and changed once it is open, as all are that these methods hand out.
impl<'a> Node<'a> {
    /// Splits a borrowed object or list into its parts, which stay as they were read.
    fn open(&mut self) -> &mut Self {
        if let Self::Raw(Cow::Borrowed(text)) = *self {
            let json = Json::known_valid(text);
            if json.is_object() {
                *self = without(&json.fields(), &[]);
            } else if json.is_list() {
                *self = json.items().into();
            }
        }
        self
    }

    fn place_of(&self, is_wanted: impl Fn(&str) -> bool) -> Option<usize> {
        self.entries()
            .iter()
            .position(|(key, _)| is_wanted(&unescaped(key)))
    }

    pub(crate) fn entries(&self) -> &[(&'a str, Self)] {
        match self {
            Self::Object(fields) => fields,
            _ => &[],
        }
    }

    /// A field, unless it is missing or null.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let (_, value) = &self.entries()[self.place_of(|name| name == key)?];
        Some(value).filter(|value| !matches!(value, Self::Raw(json) if json == "null"))
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// A field that is a string.
    pub(crate) fn text(&self, key: &str) -> Option<String> {
        match self.get(key)? {
            Self::Raw(json) => Json::known_valid(json).text().map(Cow::into_owned),
            Self::Text(text) => Some(text.to_string()),
            _ => None,
        }
    }

    pub(crate) fn is(&self, key: &str, text: &str) -> bool {
        self.text(key).is_some_and(|actual| actual == text)
    }

    /// A field that is a number of zero or more.
    pub(crate) fn number(&self, key: &str) -> Option<f64> {
        Json::known_valid(&self.get(key)?.to_text()).number()
    }

    /// A field, opened.
    pub(crate) fn child(&mut self, key: &str) -> Option<&mut Self> {
        let place = self.place_of(|name| name == key)?;
        let Self::Object(fields) = self else {
            return None;
        };
        Some(fields[place].1.open())
    }

    /// A field that is a list, with each of its items opened.
    pub(crate) fn list(&mut self, key: &str) -> Option<&mut Vec<Self>> {
        let Self::List(items) = self.child(key)? else {
            return None;
        };
        for item in items.iter_mut() {
            item.open();
        }
        Some(items)
    }

    /// Replaces a field, or adds it at the end.
    pub(crate) fn set(&mut self, key: &'a str, value: impl Into<Self>) {
        match (self.place_of(|name| name == key), self) {
            (Some(place), Self::Object(fields)) => fields[place].1 = value.into(),
            (_, object) => object.push(key, value),
        }
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Self> {
        match (self.place_of(|name| name == key)?, self) {
            (place, Self::Object(fields)) => Some(fields.remove(place).1),
            _ => None,
        }
    }

    /// Edits each item of a list. Like `edit` and the methods below, it says whether it changed anything.
    pub(crate) fn edit_each(&mut self, key: &str, mut edit: impl FnMut(&mut Self) -> bool) -> bool {
        let mut changed = false;
        for item in self.list(key).into_iter().flatten() {
            changed |= edit(item);
        }
        changed
    }

    /// Keeps only these items of a list.
    pub(crate) fn retain(&mut self, key: &str, stays: impl FnMut(&Self) -> bool) -> bool {
        self.list(key).is_some_and(|items| {
            let count = items.len();
            items.retain(stays);
            items.len() < count
        })
    }

    /// The JSON at the end of a path. Behind a list, it is that of the first item that has any.
    pub(crate) fn json_at(&mut self, path: Path) -> Option<String> {
        let mut found = None;
        self.edit_at(path, &mut |holder, key| {
            found = found.take().or_else(|| holder.get(key).map(Node::to_text));
            false
        });
        found
    }

    /// Sets the value at the end of a path, and makes the objects on the way that are missing.
    pub(crate) fn set_at(&mut self, path: Path, value: impl Into<Self>) {
        let key = self.spelling_of(path[0]).unwrap_or(path[0]);
        if path.len() == 1 {
            return self.set(key, value);
        }
        if !matches!(self.child(key), Some(Self::Object(_))) {
            self.set(key, object());
        }
        if let Some(inner) = self.child(key) {
            inner.set_at(&path[1..], value);
        }
    }

    pub(crate) fn remove_at(&mut self, path: Path) -> bool {
        self.edit_at(path, &mut |holder, key| holder.remove(key).is_some())
    }

    /// How this object spells a key that may be in camel case or in snake case.
    fn spelling_of(&self, name: &'static str) -> Option<&'a str> {
        let place = self.place_of(|key| is_key(key.as_bytes(), name))?;
        let key = self.entries()[place].0;
        // Keys are looked up with their escapes decoded, so one that has any goes by our spelling.
        Some(if key.contains('\\') { name } else { key })
    }

    /// Gives `edit` each object that has the path's last key, and its spelling of that key. A list on the way stands
    /// for each of its items.
    pub(crate) fn edit_at(
        &mut self,
        path: Path,
        edit: &mut dyn FnMut(&mut Self, &'a str) -> bool,
    ) -> bool {
        let Some(key) = self.spelling_of(path[0]) else {
            return false;
        };
        let rest = &path[1..];
        if rest.is_empty() {
            return edit(self, key);
        }
        let in_object = self
            .child(key)
            .is_some_and(|inner| inner.edit_at(rest, edit));
        in_object || self.edit_each(key, |inner| inner.edit_at(rest, edit))
    }
}

impl<'a> From<&'a str> for Node<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a String> for Node<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Node<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a Cow<'_, str>> for Node<'a> {
    fn from(text: &'a Cow<'_, str>) -> Self {
        Self::Text(Cow::Borrowed(text))
    }
}

impl<'a> From<Cow<'a, str>> for Node<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<Json<'a>> for Node<'a> {
    fn from(json: Json<'a>) -> Self {
        if json.is_present() {
            raw(json.raw())
        } else {
            NULL
        }
    }
}

impl<'a, T: Into<Node<'a>>> From<Vec<T>> for Node<'a> {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<'a, T: Into<Node<'a>>> FromIterator<T> for Node<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<'a, T: Into<Node<'a>>> From<Option<T>> for Node<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(NULL, Into::into)
    }
}

macro_rules! from_scalar {
    ($($scalar:ty),*) => {$(
        impl From<$scalar> for Node<'_> {
            fn from(value: $scalar) -> Self {
                Self::Raw(serde_json::to_string(&value).expect("any scalar can be written").into())
            }
        }
    )*};
}

from_scalar!(bool, u32, u64, usize, f64);
