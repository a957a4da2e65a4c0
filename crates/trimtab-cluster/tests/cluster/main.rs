//! Tests against the real control plane. Those that leave it running share one, each in its own namespace.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod control_plane;
mod lifetime;
mod proxy;
mod support;
