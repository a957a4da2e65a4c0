//! Measures one workload, from its start until the subject is quiet.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::{
    procfs::Proc,
    replicas::{Launch, Replicas},
    results::{Figures, Metric},
    testbed::Testbed,
};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A subject is quiet once it has gone this long without a pass or a write, and on less than [`IDLE_CPU`].
const QUIET: Duration = Duration::from_millis(500);
const IDLE_CPU: Duration = Duration::from_millis(50);
/// Time for an allocator to hand memory back.
const REST: Duration = Duration::from_secs(2);

pub(crate) struct Meter<'a> {
    bed: &'a Testbed,
    server: Proc,
    passes: u64,
    writes: u64,
    cpu: Duration,
    server_cpu: Duration,
    start: Instant,
}

impl<'a> Meter<'a> {
    /// Starts the subject, and measures from its first instruction.
    pub(crate) fn launch(bed: &'a Testbed, launch: Launch) -> Result<(Self, Replicas)> {
        Ok((Self::new(bed, 0, Duration::ZERO)?, Replicas::start(bed, launch)?))
    }

    /// Measures a subject that is already running.
    pub(crate) fn attach(bed: &'a Testbed, operator: &mut Replicas) -> Result<Self> {
        operator.reset_peak()?;
        Self::new(bed, operator.passes()?, operator.cpu()?)
    }

    /// Lets a paused subject go on, and measures from there.
    pub(crate) fn resume(bed: &'a Testbed, operator: &mut Replicas) -> Result<Self> {
        operator.reset_peak()?;
        let meter = Self::new(bed, 0, operator.cpu()?)?;
        operator.signal(Signal::CONT)?;
        // It cannot answer any sooner.
        Ok(Self { passes: operator.passes()?, ..meter })
    }

    fn new(bed: &'a Testbed, passes: u64, cpu: Duration) -> Result<Self> {
        let (server, writes) = (bed.api_server()?, bed.audit.writes()?);
        Ok(Self { bed, server, passes, writes, cpu, server_cpu: server.cpu()?, start: Instant::now() })
    }

    /// For work that leaves no trace in the cluster.
    pub(crate) async fn until_passes(&self, operator: &mut Replicas, passes: u64) -> Result<()> {
        while operator.passes()? - self.passes < passes {
            ensure!(self.start.elapsed() < self.bed.patience, "fewer than {passes} passes have run");
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Call this when the visible work is done. Passes and writes that follow still count, in the wall time too.
    pub(crate) async fn finish(self, operator: &mut Replicas) -> Result<Figures> {
        let end = settle(self.bed, operator).await?;
        Ok(vec![
            (Metric::Reconciles, (operator.passes()? - self.passes) as f64),
            (Metric::Writes, (self.bed.audit.writes()? - self.writes) as f64),
            (Metric::Cpu, operator.cpu()?.saturating_sub(self.cpu).as_secs_f64()),
            (Metric::ServerCpu, self.server.cpu()?.saturating_sub(self.server_cpu).as_secs_f64()),
            (Metric::Peak, operator.peak_mib()?),
            (Metric::Wall, (end - self.start).as_secs_f64()),
        ])
    }
}

/// Waits until the subject is quiet, and returns when it last began a pass or finished a write.
pub(crate) async fn settle(bed: &Testbed, operator: &mut Replicas) -> Result<Instant> {
    let start = Instant::now();
    let (mut work, mut worked_at) = ((operator.passes()?, bed.audit.writes()?), start);
    let (mut cpu, mut busy_at) = (operator.cpu()?, start);
    while busy_at.elapsed() < QUIET {
        ensure!(start.elapsed() < bed.patience, "the subject does not come to rest");
        sleep(POLL_INTERVAL).await;
        let (work_now, cpu_now) = ((operator.passes()?, bed.audit.writes()?), operator.cpu()?);
        if work_now != work {
            (work, worked_at) = (work_now, Instant::now());
            (cpu, busy_at) = (cpu_now, worked_at);
        } else if cpu_now > cpu + IDLE_CPU {
            (cpu, busy_at) = (cpu_now, Instant::now());
        }
    }
    Ok(worked_at)
}

/// The resident memory after a rest.
pub(crate) async fn memory_at_rest(bed: &Testbed, operator: &mut Replicas) -> Result<Figures> {
    settle(bed, operator).await?;
    sleep(REST).await;
    operator.reset_peak()?;
    Ok(vec![(Metric::Peak, operator.peak_mib()?)])
}
