mod fleet;
mod protocol;
