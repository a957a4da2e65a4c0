//! The running processes of one subject.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Child, ChildStdin, ChildStdout, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::time::{sleep, timeout};

use crate::{procfs::Proc, subject::Subject, testbed::Testbed};

/// What to start.
#[derive(Clone, Copy)]
pub(crate) struct Launch {
    pub(crate) subject: Subject,
    /// `sites` or `census`.
    pub(crate) role: &'static str,
    pub(crate) replicas: usize,
    /// Further arguments for each replica.
    pub(crate) args: &'static [&'static str],
}

impl Launch {
    pub(crate) fn one(subject: Subject, role: &'static str) -> Self {
        Self { subject, role, replicas: 1, args: &[] }
    }
}

/// Passes and CPU time are those of all replicas together, and memory is that of the largest. They are killed on drop.
pub(crate) struct Replicas {
    all: Vec<Replica>,
    patience: Duration,
}

impl Replicas {
    pub(crate) fn start(bed: &Testbed, launch: Launch) -> Result<Self> {
        let all = (0..launch.replicas).map(|_| Replica::start(bed, launch)).collect::<Result<_>>()?;
        Ok(Self { all, patience: bed.patience })
    }

    pub(crate) fn passes(&mut self) -> Result<u64> {
        self.all.iter_mut().map(Replica::passes).sum()
    }

    pub(crate) fn cpu(&self) -> Result<Duration> {
        self.procs().map(Proc::cpu).sum()
    }

    pub(crate) fn peak_mib(&self) -> Result<f64> {
        self.procs().try_fold(0.0, |peak, proc| Ok(proc.peak_mib()?.max(peak)))
    }

    pub(crate) fn reset_peak(&self) -> Result<()> {
        self.procs().try_for_each(Proc::reset_peak)
    }

    pub(crate) fn kill(&mut self) {
        self.all.clear();
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        self.all.iter().try_for_each(|replica| Ok(kill_process(Pid::from_child(&replica.child), signal)?))
    }

    /// Waits for `work`, unless a replica ends or it takes too long.
    pub(crate) async fn until<T>(&mut self, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let work = timeout(self.patience, work);
        let death = async {
            while self.all.iter_mut().all(|replica| matches!(replica.child.try_wait(), Ok(None))) {
                sleep(Duration::from_millis(250)).await;
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome.unwrap_or_else(|_| Err(anyhow!("nothing after {:?}", self.patience))),
            () = death => Err(anyhow!("the process has ended")),
        };
        let logs = || self.all.iter().map(Replica::log_tail).collect::<String>();
        outcome.map_err(|error| anyhow!("waiting for {what}: {error:#}{}", logs()))
    }

    fn procs(&self) -> impl Iterator<Item = Proc> {
        self.all.iter().map(|replica| Proc(replica.child.id()))
    }
}

struct Replica {
    child: Child,
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
    log: NamedTempFile,
}

impl Replica {
    fn start(bed: &Testbed, launch: Launch) -> Result<Self> {
        let log = NamedTempFile::with_prefix("trimtab-bench-")?;
        let mut command = launch.subject.command()?;
        command
            .args(launch.args)
            // The user's proxy, log level and runtime settings would change what is measured.
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("KUBECONFIG", bed.cluster.kubeconfig())
            .env("BENCH_ROLE", launch.role)
            .envs(bed.streams_lists.then_some(("BENCH_STREAMING_LISTS", "1")))
            // The kernel hangs up on an orphaned group that is stopped, so not even a paused subject outlives the driver.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen()?);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let (questions, answers) = child.stdin.take().zip(child.stdout.take()).context("the subject has no pipes")?;
        Ok(Self { child, questions, answers: BufReader::new(answers), log })
    }

    fn passes(&mut self) -> Result<u64> {
        let mut answer = String::new();
        if self.questions.write_all(b"\n").and_then(|()| self.answers.read_line(&mut answer)).unwrap_or(0) == 0 {
            bail!("the process has ended{}", self.log_tail());
        }
        answer.trim().parse().with_context(|| format!("{answer:?} is not a number of passes"))
    }

    fn log_tail(&self) -> String {
        let log = fs::read_to_string(self.log.path()).unwrap_or_default();
        let lines: Vec<_> = log.lines().filter(|line| !line.starts_with(char::is_whitespace)).collect();
        lines[lines.len().saturating_sub(5)..].iter().map(|line| format!("\n  | {line:.400}")).collect()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
