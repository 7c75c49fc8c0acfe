//! From a rule as it was typed to proto3 JSON.
//!
//! YAML guesses a scalar's type from its look, which turns the label `1.10` into 1.1. Here the
//! field's type decides, and text is taken from the source. Names of fields and enum values may
//! have any letter case, with or without underscores.

use std::{collections::BTreeMap, fmt};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor, value},
};
use serde_json::{Map, Value, json};
use serde_saphyr::Spanned;

use super::Whole;
use crate::model::{Error, lenient::parse_duration};

/// The console adds them to the rules that it lists.
const IGNORED_FIELDS: [&str; 2] = ["editable", "deleteable"];

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Node(Spanned<Shape>);

enum Shape {
    Null,
    Bool(bool),
    Number,
    Text(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;
        impl<'de> Visitor<'de> for Any {
            type Value = Shape;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a part of a rule")
            }
            fn visit_unit<E>(self) -> Result<Shape, E> {
                Ok(Shape::Null)
            }
            fn visit_bool<E>(self, value: bool) -> Result<Shape, E> {
                Ok(Shape::Bool(value))
            }
            fn visit_i64<E>(self, _: i64) -> Result<Shape, E> {
                Ok(Shape::Number)
            }
            fn visit_u64<E>(self, _: u64) -> Result<Shape, E> {
                Ok(Shape::Number)
            }
            fn visit_i128<E>(self, _: i128) -> Result<Shape, E> {
                Ok(Shape::Number)
            }
            fn visit_u128<E>(self, _: u128) -> Result<Shape, E> {
                Ok(Shape::Number)
            }
            fn visit_f64<E>(self, _: f64) -> Result<Shape, E> {
                Ok(Shape::Number)
            }
            fn visit_str<E>(self, value: &str) -> Result<Shape, E> {
                Ok(Shape::Text(value.into()))
            }
            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Shape, A::Error> {
                Deserialize::deserialize(value::SeqAccessDeserializer::new(items)).map(Shape::List)
            }
            fn visit_map<A: MapAccess<'de>>(self, pairs: A) -> Result<Shape, A::Error> {
                Deserialize::deserialize(value::MapAccessDeserializer::new(pairs)).map(Shape::Map)
            }
        }
        deserializer.deserialize_any(Any)
    }
}

fn same_name(a: &str, b: &str) -> bool {
    let letters = |name: &str| name.replace('_', "").to_lowercase();
    letters(a) == letters(b)
}

impl Node {
    /// The rules in it: it may be one, a list, or a list with lists pasted into it.
    pub(super) fn flatten(&self) -> Vec<&Self> {
        match &self.0.value {
            Shape::List(items) => items.iter().flat_map(Self::flatten).collect(),
            Shape::Null => Vec::new(),
            _ => vec![self],
        }
    }

    pub(super) fn place(&self, path: &str) -> String {
        format!("{path} (line {})", self.0.referenced.line())
    }

    fn wrong(&self, path: &str, problem: impl fmt::Display) -> Error {
        Error::invalid(format!("{}: {problem}", self.place(path)))
    }

    /// A scalar as it was typed.
    fn text<'a>(&'a self, path: &str, source: &'a str) -> Result<&'a str, Error> {
        let typed = || {
            let span = self.0.defined.span();
            source.get(span.byte_offset()? as usize..)?.get(..span.byte_len()? as usize)
        };
        match &self.0.value {
            Shape::Text(text) => Some(&**text),
            Shape::Bool(_) | Shape::Number => typed(),
            _ => None,
        }
        .ok_or_else(|| self.wrong(path, "expected a single value"))
    }

    fn pairs(&self, path: &str) -> Result<&BTreeMap<String, Self>, Error> {
        match &self.0.value {
            Shape::Map(pairs) => Ok(pairs),
            _ => Err(self.wrong(path, "expected a map")),
        }
    }

    /// Reads it as a `message`. `path` is its place in `source`, the manifest.
    pub(super) fn to_json(
        &self,
        message: &MessageDescriptor,
        path: &str,
        source: &str,
    ) -> Result<Value, Error> {
        let is_map = matches!(self.0.value, Shape::Map(_));
        match (message.full_name(), message.get_field_by_name("value")) {
            ("google.protobuf.Any", _) => self.any(message, path, source),
            ("google.protobuf.Duration", _) => parse_duration(self.text(path, source)?)
                .map(|time| json!(format!("{}.{:09}s", time.as_secs(), time.subsec_nanos())))
                .map_err(|problem| self.wrong(path, problem)),
            (name, Some(wrapped)) if name.starts_with("google.protobuf.") => {
                self.single(&wrapped, path, source)
            }
            ("v1.MatchString", _) if !is_map => Ok(json!({"value": self.text(path, source)?})),
            _ => self.fields(message, path, source).map(Value::Object),
        }
    }

    fn fields(
        &self,
        message: &MessageDescriptor,
        path: &str,
        source: &str,
    ) -> Result<Map<String, Value>, Error> {
        let mut fields = Map::new();
        for (name, node) in self.pairs(path)? {
            if name == "@type" || IGNORED_FIELDS.contains(&&**name) {
                continue;
            }
            let path = format!("{path}.{name}");
            let Some(field) = message.fields().find(|field| same_name(field.name(), name)) else {
                let known: Vec<_> = message.fields().map(|field| field.name().to_owned()).collect();
                return Err(node
                    .wrong(&path, format!("unknown field; expected one of {}", known.join(", "))));
            };
            if !matches!(node.0.value, Shape::Null)
                && fields.insert(field.name().into(), node.field(&field, &path, source)?).is_some()
            {
                return Err(node.wrong(&path, "the field is given twice"));
            }
        }
        Ok(fields)
    }

    /// With no `@type`, it is the usual message for its field.
    fn any(&self, any: &MessageDescriptor, path: &str, source: &str) -> Result<Value, Error> {
        let pairs = self.pairs(path)?;
        let name = match pairs.get("@type") {
            Some(url) => url.text(path, source)?.rsplit('/').next().unwrap_or_default(),
            None if path.to_lowercase().ends_with("selector") => "v1.ServiceSelector",
            None if pairs.contains_key("service") => "v1.NearbyRoutingConfig",
            None => "v1.RuleRoutingConfig",
        };
        let message =
            any.parent_pool().get_message_by_name(name).filter(|it| it.package_name() == "v1");
        let message =
            message.ok_or_else(|| self.wrong(path, format!("unknown `@type` {name:?}")))?;
        let mut fields = self.fields(&message, path, source)?;
        fields.insert("@type".into(), format!("type.googleapis.com/{name}").into());
        Ok(fields.into())
    }

    fn field(&self, field: &FieldDescriptor, path: &str, source: &str) -> Result<Value, Error> {
        if let (true, Kind::Message(entry)) = (field.is_map(), field.kind()) {
            let values = entry.map_entry_value_field();
            let read = |(key, node): (&String, &Self)| {
                Ok((key.clone(), node.single(&values, &format!("{path}.{key}"), source)?))
            };
            return self.pairs(path)?.iter().map(read).collect();
        }
        match &self.0.value {
            _ if !field.is_list() => self.single(field, path, source),
            Shape::List(items) => (items.iter().enumerate())
                .map(|(index, item)| item.single(field, &format!("{path}[{index}]"), source))
                .collect(),
            _ => Err(self.wrong(path, "expected a list")),
        }
    }

    /// One value of `field`'s type.
    fn single(&self, field: &FieldDescriptor, path: &str, source: &str) -> Result<Value, Error> {
        let whole = |least: i64, most: i64| {
            let number = Whole::read(self.text(path, source)?).map(|Whole(number)| number);
            let number = number.filter(|number| (least..=most).contains(number));
            let range =
                || self.wrong(path, format!("expected a whole number from {least} to {most}"));
            number.map(Value::from).ok_or_else(range)
        };
        match field.kind() {
            Kind::Message(message) => self.to_json(&message, path, source),
            Kind::Bool => match self.0.value {
                Shape::Bool(value) => Ok(value.into()),
                _ => (self.text(path, source)?.parse().map(Value::Bool))
                    .map_err(|_| self.wrong(path, "expected true or false")),
            },
            Kind::Enum(choices) => {
                let typed = self.text(path, source)?;
                let chosen = (choices.values())
                    .find(|one| same_name(one.name(), typed) || typed.parse() == Ok(one.number()));
                chosen.map(|one| one.name().into()).ok_or_else(|| {
                    let names: Vec<_> = choices.values().map(|one| one.name().to_owned()).collect();
                    self.wrong(path, format!("expected one of {}", names.join(", ")))
                })
            }
            Kind::Uint32 => whole(0, u32::MAX.into()),
            Kind::Int32 => whole(i32::MIN.into(), i32::MAX.into()),
            Kind::Int64 => whole(i64::MIN, i64::MAX),
            _ => self.text(path, source).map(Value::from),
        }
    }
}
