//! What Linux knows about a process.

use std::{fs, process, time::Duration};

use anyhow::{Context, Result};

/// The unit of `/proc/PID/stat`, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(crate) struct Proc(pub(crate) u32);

impl Proc {
    /// The child of this process that runs the program `name`.
    pub(crate) fn child(name: &str) -> Result<Self> {
        let mut all =
            fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).map(Self);
        let is_child = |proc: &Self| proc.stat(4).is_ok_and(|parent| parent == u64::from(process::id()));
        all.find(|proc| is_child(proc) && proc.read("comm").is_ok_and(|comm| comm.trim() == name))
            .with_context(|| format!("{name} is not running"))
    }

    /// User and system time. Ticks are rounded down and the scheduler forgets threads that have ended, so the larger
    /// of the two is the closer.
    pub(crate) fn cpu(self) -> Result<Duration> {
        let ticks = u32::try_from(self.stat(14)? + self.stat(15)?)?;
        let nanos = fs::read_dir(format!("/proc/{}/task", self.0))?.filter_map(|thread| {
            let schedstat = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            schedstat.split(' ').next()?.parse::<u64>().ok()
        });
        Ok(Duration::from_nanos(nanos.sum()).max(TICK * ticks))
    }

    /// The highest resident memory since the start or the last [`reset_peak`](Self::reset_peak).
    pub(crate) fn peak_mib(self) -> Result<f64> {
        let status = self.read("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the process has ended")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    pub(crate) fn reset_peak(self) -> Result<()> {
        fs::write(format!("/proc/{}/clear_refs", self.0), "5").context("cannot reset the peak memory")
    }

    /// A field as proc(5) numbers them. The second is the program's name, which can hold spaces.
    fn stat(self, field: usize) -> Result<u64> {
        let stat = self.read("stat")?;
        let value = stat.rsplit(") ").next().and_then(|rest| rest.split(' ').nth(field - 3));
        Ok(value.context("stat is too short")?.parse()?)
    }

    fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}
