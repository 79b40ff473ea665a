//! A choice among fixed words, however it is typed: `OpenAI`, `open-ai` and `openai` are the same.

use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, Error as _, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use crate::dialect::errors::fields::normal;

/// One of the unit variants of the enum `T`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Word<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let typed = String::deserialize(input)?;
        T::deserialize(Spelling(&typed))
            .map(Self)
            .map_err(D::Error::custom)
    }
}

/// Gives an enum the variant that the text spells.
struct Spelling<'a>(&'a str);

impl<'de> Deserializer<'de> for Spelling<'_> {
    type Error = Error;

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let variant = variants
            .iter()
            .copied()
            .find(|variant| normal(variant) == normal(self.0));
        visitor.visit_enum(StrDeserializer::new(variant.unwrap_or(self.0)))
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.0)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
