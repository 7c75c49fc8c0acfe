//! Registering, beating and deregistering.
