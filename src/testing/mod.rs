//! What tests share.

mod agent;
mod client;
pub(crate) mod scripted;

pub(crate) use agent::{TestAgent, engine, engine_on, eventually, file, settings, within};
pub(crate) use client::Client;
