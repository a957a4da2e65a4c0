//! The `webpage` example.

#[path = "webpage/main.rs"]
mod program;

pub(crate) use serde_json::json;

pub(crate) use self::program::*;
