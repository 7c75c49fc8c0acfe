//! The binary: lifecycle.
