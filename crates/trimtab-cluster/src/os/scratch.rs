use std::{env, fs::Permissions, io, os::unix::fs::PermissionsExt, path::Path, process::Stdio};

use tempfile::TempDir;

use super::watchdog::Watchdog;
use crate::{Result, error::During};

/// A private temporary directory that is removed on drop, or when this process ends without dropping it.
#[derive(Debug)]
pub(crate) struct ScratchDir {
    sweeper: Watchdog,
    dir: TempDir,
}

impl ScratchDir {
    pub(crate) fn new() -> Result<Self> {
        Self::new_in(&env::temp_dir())
    }

    pub(crate) fn new_in(parent: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("trimtab-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .during(format!("create a directory in {}", parent.display()))?;
        let sweeper = Watchdog::spawn(r#"command -p rm -rf -- "$1""#, &[dir.path().as_os_str()]);
        Ok(Self { sweeper: sweeper.during("start /bin/sh")?, dir })
    }

    pub(crate) fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Puts off the removal for as long as a child process holds the result, so that it cannot race the child's
    /// writes.
    pub(super) fn lease(&self) -> io::Result<Stdio> {
        self.sweeper.lifeline()
    }
}
