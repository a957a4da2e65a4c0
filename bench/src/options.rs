//! The command line.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};
use serde::{Deserialize, Serialize};

use crate::subject::Subject;

/// Compares trimtab with other operator frameworks on a real control plane
#[derive(Parser)]
pub(crate) struct Options {
    /// Change the defaults to one round of the Rust subjects at 1,000 primaries, without the slow extra workloads
    #[arg(long)]
    quick: bool,

    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    subjects: Vec<Subject>,

    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,

    /// Numbers of primaries [default: 1000,10000]
    #[arg(long, value_delimiter = ',', value_parser = positive())]
    sizes: Vec<usize>,

    /// How many Pods to cache
    #[arg(long, default_value_t = 20_000, value_parser = positive())]
    pub(crate) pods: usize,

    /// How many foreign updates make up the churn
    #[arg(long, default_value_t = 20_000, value_parser = positive())]
    pub(crate) updates: usize,

    /// How often to run each subject, or 0 to report the samples alone [default: 3]
    #[arg(long)]
    rounds: Option<usize>,

    /// Print one line of JSON per figure in place of the tables
    #[arg(long)]
    pub(crate) json: bool,

    /// Keep every round's figures in this file, together with those that it already has
    #[arg(long, value_name = "FILE")]
    pub(crate) samples: Option<PathBuf>,

    /// Also put the tables into this page, and draw the chart beside it
    #[arg(long, value_name = "FILE")]
    pub(crate) page: Option<PathBuf>,

    /// Run the subjects as they were last built
    #[arg(long)]
    pub(crate) no_build: bool,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1_000_000)
}

impl Options {
    pub(crate) fn subjects(&self) -> BTreeSet<Subject> {
        match self.subjects[..] {
            [] if self.quick => [Subject::Trimtab, Subject::KubeRuntime, Subject::KubeRuntimeTuned].into(),
            [] => Subject::value_variants().iter().copied().collect(),
            _ => self.subjects.iter().copied().collect(),
        }
    }

    pub(crate) fn workloads(&self) -> Vec<Workload> {
        Workload::value_variants().iter().copied().filter(|workload| self.wants(*workload)).collect()
    }

    pub(crate) fn sizes(&self) -> BTreeSet<usize> {
        match self.sizes[..] {
            [] if self.quick => [1_000].into(),
            [] => [1_000, 10_000].into(),
            _ => self.sizes.iter().copied().collect(),
        }
    }

    /// The subjects of each round. Each round starts with another, so that none is always first or last.
    pub(crate) fn rounds(&self, subjects: &[Subject]) -> impl Iterator<Item = Vec<Subject>> {
        let rounds = self.rounds.unwrap_or(if self.quick { 1 } else { 3 });
        (0..rounds).map(|round| subjects.iter().copied().cycle().skip(round).take(subjects.len()).collect())
    }

    pub(crate) fn measures(&self) -> bool {
        self.rounds != Some(0)
    }

    pub(crate) fn wants(&self, workload: Workload) -> bool {
        match self.workloads[..] {
            [] if self.quick => !matches!(workload, Workload::Refilled | Workload::Rebuild) && !workload.is_on_shards(),
            [] => true,
            _ => self.workloads.contains(&workload),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Workload {
    /// Start on primaries that have no children yet
    Create,
    /// Start on the converged cluster
    Restart,
    /// Follow one edit of each primary
    Edit,
    /// Sit through foreign updates to fields of the children that the operator does not read
    Churn,
    /// The delay from one edit to its status, with nothing else to do
    LatencyIdle,
    /// The same while every other primary has work waiting
    LatencyBacklog,
    /// The memory left after all objects are deleted
    Deleted,
    /// The memory after as many have been made again, which shows whether what was freed is reused
    Refilled,
    /// The memory of a new process with one primary, to compare those with
    Fresh,
    /// The memory that the primaries and their children take in one replica of trimtab
    Unsharded,
    /// The same in the largest of three that share them
    Sharded,
    /// Start, and cache all Pods
    Cache,
    /// The memory once they are cached
    CacheSteady,
    /// List them again after the watch has expired
    Relist,
    /// Time each of trimtab's features, at the largest size and at a hundredth of it
    Width,
    /// Build a Rust subject again after an edit
    Rebuild,
}

impl Workload {
    pub(crate) fn is_on_sites(self) -> bool {
        self < Self::Cache
    }

    pub(crate) fn is_on_shards(self) -> bool {
        matches!(self, Self::Unsharded | Self::Sharded)
    }

    pub(crate) fn is_on_pods(self) -> bool {
        matches!(self, Self::Cache | Self::CacheSteady | Self::Relist)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
