//! The operator as a process, against a real API server and a real PostgreSQL.

#![allow(clippy::unwrap_used)]

mod crashes;
mod life;
mod relay;
mod support;
