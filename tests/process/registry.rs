//! The binary: registry.
