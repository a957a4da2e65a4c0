//! What sharding saves: the memory that the sites take in one replica, and in the largest of three.

use anyhow::Result;

use super::{Chain, check};
use crate::{
    meter::{Meter, memory_at_rest},
    options::Workload,
    replicas::{Launch, Replicas},
    results::{Figures, Metric},
};

impl Chain<'_> {
    /// Both figures are above those of a process that has nothing to watch.
    pub(super) async fn shards(&self) -> Result<Vec<(Workload, Figures)>> {
        let launch = |replicas, args| Launch { replicas, args, ..self.launch };
        let (mut creators, _) = Chain { launch: launch(3, &["--sharded"]), ..*self }.create().await?;
        let after_creating = self.resident(&mut creators).await?;
        drop(creators);
        check::converged(self.bed, self.size).await?;

        // Under another name, so as not to wait for the Lease of those that were killed.
        let three = self.restarted(launch(3, &["--sharded", "--leader-election-id=again"]), self.size).await?;
        let one = self.restarted(self.launch, self.size).await?;
        let empty = self.restarted(launch(1, &["--namespace=kube-public"]), 0).await?;
        let above_empty = |mib: f64| vec![(Metric::Peak, mib - empty)];
        Ok(vec![(Workload::Unsharded, above_empty(one)), (Workload::Sharded, above_empty(three.max(after_creating)))])
    }

    async fn restarted(&self, launch: Launch, passes: usize) -> Result<f64> {
        let (meter, mut operator) = Meter::launch(self.bed, launch)?;
        meter.until_passes(&mut operator, passes as u64).await?;
        self.resident(&mut operator).await
    }

    async fn resident(&self, operator: &mut Replicas) -> Result<f64> {
        memory_at_rest(self.bed, operator).await?;
        operator.peak_mib()
    }
}
