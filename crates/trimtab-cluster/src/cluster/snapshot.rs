use std::{fs, io, path::Path};

use crate::{Result, error::During, os::ScratchDir};

/// Everything that a cluster stored at one moment, from [`Cluster::snapshot`](crate::Cluster::snapshot).
///
/// It can be restored any number of times. Its files are removed on drop.
#[derive(Debug)]
pub struct Snapshot {
    dir: ScratchDir,
}

impl Snapshot {
    /// etcd must not be running meanwhile. It then recovers from the copy as it would from a crash.
    pub(super) fn take(etcd_data: &Path) -> Result<Self> {
        let dir = ScratchDir::new()?;
        copy_tree(etcd_data, dir.path()).during("copy etcd's data")?;
        Ok(Self { dir })
    }

    pub(super) fn overwrite(&self, etcd_data: &Path) -> Result<()> {
        fs::remove_dir_all(etcd_data).during("remove etcd's data")?;
        copy_tree(self.dir.path(), etcd_data).during("restore etcd's data")
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    fs::set_permissions(to, fs::metadata(from)?.permissions())?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        // etcd keeps 64 MB of zeros at hand for its next log segment.
        let is_spare = source.extension().is_some_and(|extension| extension == "tmp");
        if entry.file_type()?.is_dir() {
            copy_tree(&source, &target)?;
        } else if !is_spare {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}
