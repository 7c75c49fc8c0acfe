//! The binary: config.
