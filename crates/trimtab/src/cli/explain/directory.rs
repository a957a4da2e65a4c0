//! How `explain` finds the operators on a machine: each leaves its address in a temporary file.
//!
//! It holds a lock on that file for as long as it lives. So the file of one that was killed is known for what it is,
//! and nothing is ever sent to whoever has its port now.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use crate::format::digest;

/// One process's file, which goes when this is dropped.
pub(super) struct Entry {
    path: PathBuf,
    _locked: File,
}

impl Entry {
    pub(super) fn new(operator: &str, address: SocketAddr) -> io::Result<Self> {
        // This also clears away what the dead have left.
        running(operator);
        let path = std::env::temp_dir().join(format!("{}{:016x}", prefix(operator), fastrand::u64(..)));
        let mut file = File::create_new(&path)?;
        file.lock()?;
        file.write_all(address.to_string().as_bytes())?;
        Ok(Self { path, _locked: file })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

pub(super) fn running(operator: &str) -> Vec<SocketAddr> {
    let (prefix, files) = (prefix(operator), fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten());
    let ours = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let plain = ours.filter(|file| file.file_type().is_ok_and(|kind| kind.is_file()));
    let mut addresses: Vec<_> = plain.filter_map(|file| living_address(&file.path())).collect();
    addresses.sort();
    addresses
}

fn living_address(path: &Path) -> Option<SocketAddr> {
    let (file, mut text) = (File::open(path).ok()?, String::new());
    // A file is locked before it is written, so one that is just being made does not get past this.
    let address = (&file).take(64).read_to_string(&mut text).ok().and_then(|_| text.parse::<SocketAddr>().ok())?;
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => address.ip().is_loopback().then_some(address),
        Err(TryLockError::Error(_)) => None,
        Ok(()) => fs::remove_file(path).ok().and(None),
    }
}

/// An operator's name can be any text.
fn prefix(operator: &str) -> String {
    format!("trimtab-explain-{}-", &digest(operator.as_bytes())[..8])
}
