//! What tests share.

mod agent;
mod client;
mod fuzz;
pub(crate) mod names;
pub(crate) mod scripted;

pub(crate) use agent::{TestAgent, engine, engine_on, eventually, file, settings, within};
pub(crate) use client::Client;
