//! Processes and directories that cannot outlive this process.
//!
//! Destructors do not run for a `static`, on Ctrl-C or on `SIGKILL`, but the kernel closes a process's pipes however
//! it ends. So each cleanup is a shell that waits for a pipe to close, and an ordinary drop goes the same way.

mod process;
mod scratch;
mod watchdog;

pub(crate) use process::{Process, ProcessGroup};
pub(crate) use scratch::ScratchDir;
