//! The `polaris-agent` binary.

fn main() {}
