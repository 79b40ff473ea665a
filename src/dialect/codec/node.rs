//! JSON that is being written. It keeps the order of keys, and borrows what it only carries.

use std::borrow::Cow;
use std::fmt;

use crate::dialect::editor::{EventWriter, StreamEvent};
use crate::dialect::framing::lines_of;
use crate::dialect::json::{Fields, Json};

#[derive(Clone, Debug)]
pub(super) enum Node<'a> {
    /// Valid JSON, as it was read.
    Raw(Cow<'a, str>),
    Text(Cow<'a, str>),
    /// One text in pieces, so that large media is not copied to join them.
    Joined(Vec<&'a str>),
    List(Vec<Node<'a>>),
    /// Keys are as they stand in JSON, with their escapes.
    Object(Vec<(&'a str, Node<'a>)>),
}

pub(super) const NULL: Node<'static> = Node::Raw(Cow::Borrowed("null"));
pub(super) const EMPTY_LIST: Node<'static> = Node::List(Vec::new());

pub(super) fn object<'a>() -> Node<'a> {
    Node::Object(Vec::new())
}

/// An object of this `type`.
pub(super) fn typed(kind: &str) -> Node<'_> {
    object().with("type", kind)
}

/// An object with one field.
pub(super) fn field<'a>(key: &'a str, value: impl Into<Node<'a>>) -> Node<'a> {
    object().with(key, value)
}

/// A copy of an object, less some of its fields.
pub(super) fn without<'a>(fields: &Fields<'a>, keys: &[&str]) -> Node<'a> {
    let kept = fields.all().filter(|(key, _)| !keys.contains(key));
    kept.fold(object(), |copy, (key, value)| copy.with(key, value))
}

/// A tool's arguments as a stream has them: JSON inside a string.
pub(super) fn quoted(arguments: Json<'_>) -> Node<'_> {
    if arguments.raw().starts_with('"') {
        arguments.into()
    } else if arguments.is_present() {
        arguments.raw().into()
    } else {
        "{}".into()
    }
}

pub(super) fn raw(json: &str) -> Node<'_> {
    Node::Raw(json.into())
}

impl<'a> Node<'a> {
    /// Adds a field to an object.
    #[must_use]
    pub(super) fn with(mut self, key: &'a str, value: impl Into<Self>) -> Self {
        self.push(key, value);
        self
    }

    /// Adds a field if there is a value.
    #[must_use]
    pub(super) fn with_some(self, key: &'a str, value: Option<impl Into<Self>>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Adds a field unless its list or object is empty.
    #[must_use]
    pub(super) fn with_filled(self, key: &'a str, value: impl Into<Self>) -> Self {
        match value.into() {
            Self::List(items) if items.is_empty() => self,
            Self::Object(fields) if fields.is_empty() => self,
            Self::Text(text) if text.is_empty() => self,
            value => self.with(key, value),
        }
    }

    pub(super) fn push(&mut self, key: &'a str, value: impl Into<Self>) {
        if let Self::Object(fields) = self {
            fields.push((key, value.into()));
        }
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        self.to_vec_of_about(256)
    }

    pub(super) fn to_vec_of_about(&self, bytes: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(bytes);
        self.write(&mut out);
        out
    }

    pub(super) fn to_text(&self) -> String {
        String::from_utf8(self.to_vec()).expect("every part is text")
    }

    /// Writes it as the data of an event.
    pub(super) fn emit(&self, name: impl Into<Cow<'static, str>>, out: &mut EventWriter) {
        out.write(&StreamEvent {
            name: name.into(),
            data: self.to_vec(),
        });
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
