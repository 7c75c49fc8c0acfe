//! The binary: cli.
