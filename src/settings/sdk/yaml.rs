//! YAML as JSON, but a number or boolean whose spelling JSON would change stays text: the zone
//! `1.10` is not `1.1`. Where a setting wants a number, text passes.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor, value},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::model::Error;

pub(super) fn read(yaml: &str) -> Result<Value, Error> {
    // A snippet would quote the line, maybe a token's.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let root = serde_saphyr::from_str_with_options(yaml, options);
    Ok(convert(root.map_err(|error| Error::invalid(error.to_string()))?, yaml))
}

enum Node {
    Text(Value),
    Guessed(Value),
    List(Vec<Spanned<Node>>),
    Map(BTreeMap<String, Spanned<Node>>),
}

fn convert(node: Spanned<Node>, yaml: &str) -> Value {
    let span = node.defined.span();
    let typed = || yaml.get(span.byte_offset()? as usize..)?.get(..span.byte_len()? as usize);
    match node.value {
        Node::Text(text) => text,
        Node::Guessed(guess) => {
            typed().filter(|typed| **typed != *guess.to_string()).map_or(guess, Value::from)
        }
        Node::List(items) => items.into_iter().map(|item| convert(item, yaml)).collect(),
        Node::Map(pairs) => {
            pairs.into_iter().map(|(key, value)| (key, convert(value, yaml))).collect()
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AnyNode)
    }
}

struct AnyNode;

impl<'de> Visitor<'de> for AnyNode {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a setting")
    }
    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Text(Value::Null))
    }
    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.into()))
    }
    fn visit_bool<E>(self, guess: bool) -> Result<Node, E> {
        Ok(Node::Guessed(guess.into()))
    }
    fn visit_i64<E>(self, guess: i64) -> Result<Node, E> {
        Ok(Node::Guessed(guess.into()))
    }
    fn visit_u64<E>(self, guess: u64) -> Result<Node, E> {
        Ok(Node::Guessed(guess.into()))
    }
    fn visit_f64<E>(self, guess: f64) -> Result<Node, E> {
        Ok(Node::Guessed(guess.into()))
    }
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Node, A::Error> {
        Vec::deserialize(value::SeqAccessDeserializer::new(items)).map(Node::List)
    }
    fn visit_map<A: MapAccess<'de>>(self, pairs: A) -> Result<Node, A::Error> {
        BTreeMap::deserialize(value::MapAccessDeserializer::new(pairs)).map(Node::Map)
    }
}
