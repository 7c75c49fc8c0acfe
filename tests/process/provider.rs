//! The binary: provider.
