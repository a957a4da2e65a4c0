#![doc = include_str!("../README.md")]

mod cluster;
mod crd;
mod error;
mod kubeconfig;
mod os;

pub use cluster::{Cluster, ClusterBuilder, FrozenEtcd, Snapshot};
pub use crd::install_crd;
pub use error::{Error, Result};
