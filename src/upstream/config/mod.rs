//! The config service of Polaris.
