//! What the driver and the Rust subjects have in common, so that the subjects differ only in their framework.

pub mod children;
mod passes;
mod resources;

pub use self::{
    passes::Passes,
    resources::{Census, CensusSpec, CensusStatus, Site, SiteSpec, SiteStatus},
};

/// Whether the driver has asked for the operator that caches Pods, and not the one that serves sites.
pub fn takes_census() -> bool {
    std::env::var("BENCH_ROLE").is_ok_and(|role| role == "census")
}
