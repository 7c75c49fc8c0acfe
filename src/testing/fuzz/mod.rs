//! Seeded fuzzing of the parsers that are our own: good samples with a few changes each.
//!
//! `FUZZ_CASES=20000 FUZZ_SEED=7 cargo test fuzz` runs more, and others. No case dials anything.

mod mutate;
mod requests;
mod rules;
mod settings;

use std::fmt::Debug;

use proptest::{
    prelude::*,
    test_runner::{RngSeed, TestRunner},
};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

/// Runs `check` on `cases` inputs. If it panics, the test fails with the smallest such input.
fn fuzz<T: Debug>(cases: u32, inputs: impl Strategy<Value = T>, check: impl Fn(T)) {
    let variable = |name| std::env::var(name).ok().map(|it| it.parse::<u32>().unwrap());
    let mut runner = TestRunner::new(ProptestConfig {
        cases: variable("FUZZ_CASES").unwrap_or(cases),
        rng_seed: RngSeed::Fixed(variable("FUZZ_SEED").unwrap_or(1).into()),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let passes = |input| {
        check(input);
        Ok(())
    };
    runner.run(&inputs, passes).unwrap_or_else(|failure| panic!("{failure}"));
}

fn runtime(paused: bool) -> Runtime {
    Builder::new_current_thread().enable_all().start_paused(paused).build().unwrap()
}

/// The recorded scenarios of every topic.
fn scenarios() -> Vec<Value> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/answers");
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    let all: String = paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    serde_json::Deserializer::from_str(&all).into_iter().map(Result::unwrap).collect()
}
