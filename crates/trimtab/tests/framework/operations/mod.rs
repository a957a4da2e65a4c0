//! Probes, election, shutdown, overload and what the operator reports.

mod converter;
mod election;
mod events;
mod kit;
mod overload;
mod pacing;
mod pause;
mod probes;
mod reports;
mod scale;
mod shards;
