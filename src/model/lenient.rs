//! The forms that callers' languages produce for text, maps and durations.

use std::{fmt, time::Duration};

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Text, for which a number or a boolean passes.
#[derive(Clone, Debug, Default, PartialEq, Eq, utoipa::ToSchema)]
pub(crate) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar;
        impl Visitor<'_> for Scalar {
            type Value = String;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text, a number or a boolean")
            }
            fn visit_str<E>(self, value: &str) -> Result<String, E> {
                Ok(value.into())
            }
            fn visit_bool<E>(self, value: bool) -> Result<String, E> {
                Ok(value.to_string())
            }
            fn visit_i64<E>(self, value: i64) -> Result<String, E> {
                Ok(value.to_string())
            }
            fn visit_u64<E>(self, value: u64) -> Result<String, E> {
                Ok(value.to_string())
            }
            fn visit_f64<E>(self, value: f64) -> Result<String, E> {
                Ok(format!("{value:?}"))
            }
        }
        deserializer.deserialize_any(Scalar).map(Self)
    }
}

pub(crate) fn optional_text<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<String>, D::Error> {
    Ok(Option::<Text>::deserialize(from)?.map(|text| text.0))
}

/// A map of [`Text`], for which `[]` (PHP's empty map) and `null` (Go's) pass.
pub(crate) fn text_pairs<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, String)>, D::Error> {
    struct Map;
    impl<'de> Visitor<'de> for Map {
        type Value = Vec<(String, String)>;
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a map from text to text")
        }
        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut pairs = Vec::new();
            while let Some((key, Text(value))) = map.next_entry()? {
                pairs.push((key, value));
            }
            Ok(pairs)
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            match items.next_element::<IgnoredAny>()? {
                None => Ok(Vec::new()),
                Some(_) => Err(de::Error::invalid_type(de::Unexpected::Seq, &self)),
            }
        }
        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }
    }
    deserializer.deserialize_any(Map)
}

/// Reads `500ms`, `30s` or a number of seconds, up to a year so that no deadline overflows.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.filter(|duration| *duration <= YEAR).ok_or_else(|| {
        format!(
            "{text:?} is not a duration of 0 to 365 days, such as 500ms, 30s or a number of seconds"
        )
    })
}

/// For `#[serde(with)]` on a `Duration`.
pub(crate) mod duration {
    pub(crate) use humantime_serde::serialize;

    use super::{Deserialize, Deserializer, Duration, Text, de, parse_duration};

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        parse_duration(&Text::deserialize(from)?.0).map_err(de::Error::custom)
    }
}

/// For `#[serde(default, with)]` on an `Option<Duration>`.
pub(crate) mod optional_duration {
    pub(crate) use humantime_serde::serialize;

    use super::{Deserialize, Deserializer, Duration, Text, de, parse_duration};

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        let text = Option::<Text>::deserialize(from)?;
        text.map(|text| parse_duration(&text.0)).transpose().map_err(de::Error::custom)
    }
}
