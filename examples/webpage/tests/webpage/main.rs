//! The `webpage` program as a real process, against a real API server.

#![allow(clippy::unwrap_used)]

mod commands;
mod consistency;
mod dependents;
mod manifests;
mod operations;
mod support;
mod understanding;
