//! The framework against a real API server. One binary, so that the tests share a control plane.

#![allow(clippy::unwrap_used)]

mod basics;
mod consistency;
mod controls;
mod dependents;
mod kit;
mod operations;
mod scopes;
mod sources;
mod support;
mod understanding;
#[cfg(feature = "webhooks")]
mod webhooks;
mod workflows;
