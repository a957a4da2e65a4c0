#![doc = include_str!("../README.md")]

mod cluster;
mod crd;
mod error;
mod kubeconfig;
mod os;
#[cfg(feature = "postgres")]
mod postgres;
mod proxy;

pub use cluster::{Cluster, ClusterBuilder, FrozenEtcd, Snapshot};
pub use crd::install_crd;
pub use error::{Error, Result};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub use proxy::{Fault, Held, Injected, Match, Paused, Proxy, Request, Rewriting, Verb};
