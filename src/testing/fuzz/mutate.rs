//! Changes that keep enough of a sample's shape to get past the first check.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

const WORDS: &[&str] = &[
    "",
    " ",
    "*",
    "/",
    ".",
    "..",
    ",",
    ":",
    "~",
    "%",
    "%ff",
    "%00",
    "$",
    "${",
    "$header.",
    "(",
    "[",
    "]",
    "{",
    "}",
    "'",
    "\"",
    "\\",
    "#",
    "&",
    "=",
    "&a ",
    "*a",
    "<<: ",
    "- ",
    "\n",
    "\t",
    "\r\n",
    "\0",
    "é",
    "订单",
    "\u{feff}",
    "null",
    "true",
    "0",
    "-1",
    "1.10",
    "1e999",
    "NaN",
    "0x10",
    "65536",
    "4294967295",
    "18446744073709551616",
    "0s",
    "1ns",
    "-1s",
    "315576000000s",
    "9~1",
    "(a*)*\\1b",
    "REGEX",
    "RANGE",
    "NOT_IN",
    "PARAMETER",
    "VARIABLE",
    "UNIRATE",
];

/// A sample with words put in, or in place of a few characters.
pub(super) fn text(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    let samples: Vec<Vec<char>> = samples.iter().map(|it| it.chars().collect()).collect();
    let edits = vec((any::<Index>(), 0..6_usize, select(WORDS)), 1..4);
    (select(samples), edits).prop_map(|(mut text, edits)| {
        for (place, dropped, word) in edits {
            let start = place.index(text.len() + 1);
            text.splice(start..text.len().min(start + dropped), word.chars());
        }
        text.into_iter().collect()
    })
}

/// Values to put in the place of others.
#[derive(Clone, Debug)]
pub(super) struct Edits(Vec<(Index, Value)>);

pub(super) fn edits() -> impl Strategy<Value = Edits> {
    let numbers =
        [0, 1, -1, 2, 65_535, 65_536, i32::MAX.into(), u32::MAX.into(), i64::MAX, i64::MIN];
    let others = json!([null, true, false, 0.5, 1e300, [], {}, [null], {"": ""}, "x".repeat(5000)]);
    let value = prop_oneof![
        2 => select(WORDS).prop_map(Value::from),
        2 => select(numbers.to_vec()).prop_map(Value::from),
        1 => select(others.as_array().unwrap().clone()),
    ];
    vec((any::<Index>(), value), 1..5).prop_map(Edits)
}

impl Edits {
    /// Applies those edits that leave `sample` `acceptable`.
    pub(super) fn apply(&self, sample: &Value, acceptable: impl Fn(&Value) -> bool) -> Value {
        self.0.iter().fold(sample.clone(), |sample, (place, value)| {
            let (mut pointers, mut edited) = (Vec::new(), sample.clone());
            walk(&sample, String::new(), &mut pointers);
            *edited.pointer_mut(place.get::<String>(&pointers)).unwrap() = value.clone();
            if acceptable(&edited) { edited } else { sample }
        })
    }
}

/// One of `samples`, edited.
pub(super) fn json(samples: Vec<Value>) -> impl Strategy<Value = Value> {
    (select(samples), edits()).prop_map(|(sample, edits)| edits.apply(&sample, |_| true))
}

fn walk(value: &Value, pointer: String, found: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        walk(item, format!("{pointer}/{index}"), found);
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        walk(item, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), found);
    }
    found.push(pointer);
}
