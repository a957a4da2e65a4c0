use std::{
    ffi::OsStr,
    io::{self, PipeWriter},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

/// A shell that runs a command once every copy of its lifeline has been closed. Dropping it waits for that command.
#[derive(Debug)]
pub(super) struct Watchdog {
    // Fields drop in order: the lifeline has to close before the shell is waited for.
    lifeline: PipeWriter,
    shell: Joined,
}

impl Watchdog {
    /// The shell leads a new process group, out of reach of the terminal's Ctrl-C. `command` sees `args` as `$@`.
    pub(super) fn spawn(command: &str, args: &[&OsStr]) -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        // The kernel sends SIGHUP to a group that is orphaned while one of its members is stopped.
        let script = format!("trap '' HUP INT TERM; read -r _; {command}");
        let shell = Command::new("/bin/sh")
            .args(["-c", &script, "trimtab-watchdog"])
            .args(args)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { lifeline, shell: Joined(shell) })
    }

    /// A copy of the lifeline, for a child process to hold.
    pub(super) fn lifeline(&self) -> io::Result<Stdio> {
        self.lifeline.try_clone().map(Stdio::from)
    }

    pub(super) fn process_group(&self) -> i32 {
        self.shell.0.id().cast_signed()
    }
}

#[derive(Debug)]
struct Joined(Child);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
