use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::retry_on_intr,
    process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid},
};

use super::{ScratchDir, watchdog::Watchdog};
use crate::{Error, Result, error::During};

/// Generous, because parallel tests start several control planes on few cores.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const LOG_TAIL_LINES: usize = 3;

/// A process group and its working directory. When this process ends the group is killed, then the directory removed.
#[derive(Debug)]
pub(crate) struct ProcessGroup {
    // Fields drop in order, and the directory waits for the members to die.
    leader: Watchdog,
    dir: ScratchDir,
}

impl ProcessGroup {
    pub(crate) fn new() -> Result<Self> {
        Self::ended_by("KILL")
    }

    /// For members that must tidy up. `signal` is `KILL`, or one of `HUP`, `INT` and `TERM`.
    pub(crate) fn ended_by(signal: &str) -> Result<Self> {
        let leader = Watchdog::spawn(r#"kill -s "$1" 0"#, &[signal.as_ref()]).during("start /bin/sh")?;
        Ok(Self { leader, dir: ScratchDir::new()? })
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Runs `command` in the group, with its output in `<name>.log`.
    pub(crate) fn spawn(&self, name: &'static str, command: &mut Command) -> Result<Process> {
        let log = self.dir().join(format!("{name}.log"));
        let child = self.spawn_logged(command, &log).during(format!("run {}", command.get_program().display()))?;
        Ok(Process { name, child, log, pauses: 0 })
    }

    fn spawn_logged(&self, command: &mut Command, log: &Path) -> io::Result<Child> {
        let log = File::create(log)?;
        command
            .current_dir(self.dir())
            .process_group(self.leader.process_group())
            .stdin(self.dir.lease()?)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
    }
}

/// A member of a [`ProcessGroup`], killed on drop.
#[derive(Debug)]
pub(crate) struct Process {
    name: &'static str,
    child: Child,
    log: PathBuf,
    pauses: usize,
}

impl Process {
    /// Polls `is_ready`, and gives up as soon as the process has ended.
    pub(crate) fn wait_until(&mut self, mut is_ready: impl FnMut(&Self) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !is_ready(self) {
            self.ensure_running()?;
            if Instant::now() > deadline {
                return Err(Error::NotReady { what: self.name.to_owned(), waited: PATIENCE, detail: self.log_tail() });
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    pub(crate) fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait().during(format!("check on {}", self.name))? {
            None => Ok(()),
            Some(status) => Err(Error::Exited { component: self.name, status, log_tail: self.log_tail() }),
        }
    }

    /// Stops the process until each pause has been matched by a [`resume`](Self::resume).
    pub(crate) fn pause(&mut self) -> Result<()> {
        if self.pauses == 0 {
            self.signal(Signal::STOP)?;
            // Signals are asynchronous, and callers rely on every thread having stopped.
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&self.child)), options))
                .during(format!("wait for {} to stop", self.name))?;
        }
        self.pauses += 1;
        Ok(())
    }

    pub(crate) fn resume(&mut self) -> Result<()> {
        self.pauses = self.pauses.saturating_sub(1);
        if self.pauses == 0 { self.signal(Signal::CONT) } else { Ok(()) }
    }

    /// No component has state worth a graceful stop, and the API server takes a minute over one.
    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        if lines.is_empty() {
            return "it logged nothing".to_owned();
        }
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join(" | ")
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        // The id of a child that has been reaped may be someone else's by now.
        self.ensure_running()?;
        kill_process(Pid::from_child(&self.child), signal).during(format!("signal {}", self.name))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
