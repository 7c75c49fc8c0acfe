//! State on disk: a locked, private directory, and folders of JSON documents in it.

mod data_dir;
mod folder;

pub(crate) use data_dir::DataDir;
pub(crate) use folder::{Durability, Folder};
