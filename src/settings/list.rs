//! For `#[serde(with)]` on a list that a flag or a variable gives as text with commas.

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, IntoDeserializer},
};

pub(super) fn serialize<T: Serialize, S: Serializer>(items: &T, to: S) -> Result<S::Ok, S::Error> {
    items.serialize(to)
}

pub(super) fn deserialize<'de, T, D>(from: D) -> Result<Vec<T>, D::Error>
where
    T: Deserialize<'de>,
    D: Deserializer<'de>,
{
    let texts = unsplit(from)?;
    let items = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
    items
        .filter(|item| !item.is_empty())
        .map(|item| T::deserialize(item.into_deserializer()))
        .collect()
}

/// One text or several, commas and all.
pub(super) fn unsplit<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected text or a list of text")]
    enum Texts {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Texts::deserialize(from)? {
        Texts::One(text) => vec![text],
        Texts::Many(texts) => texts,
    })
}

/// An optional list that, if given, is not empty: an unset variable in a template must not turn a
/// production agent standalone.
pub(super) mod filled {
    pub(in crate::settings) use super::serialize;
    use super::{Deserializer, Error};

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Vec<String>>, D::Error> {
        let items = super::deserialize(from)?;
        if items.is_empty() {
            return Err(Error::custom("it is empty: name at least one HOST:PORT, or leave it out"));
        }
        Ok(Some(items))
    }
}
