//! The cost of a pick in process.

fn main() {}
