//! A PostgreSQL server that lives no longer than the test.

use std::{
    fmt,
    fs::{self, Permissions},
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::{
        fs::{PermissionsExt, chown, symlink},
        process::CommandExt,
    },
    path::Path,
    process::Command,
};

use crate::{
    Error, Result,
    cluster::package::{Format, Package},
    error::During,
    os::{Process, ProcessGroup},
};

/// The server, and the libraries other than glibc that it and `initdb` load.
const PACKAGES: [(&str, &str); 11] = [
    ("postgresql-16.14-hc8e36fb_0", "0af567e0d84e983b768263e822f5219f2bfdb0417019a86e2218bfc0b36d6776"),
    ("icu-78.3-py310h44b86e0_2", "9f07834f0c546ab14d885ce0366285f61f44e326c0edd1fc63b8294e113ae432"),
    ("keyutils-1.6.3-h7cc23a3_1", "dd053c96dcb0dcfd59422aefea9d2fe937a190167f34fba7893ec1e10a7e8963"),
    ("krb5-1.22.2-hbc21106_2", "2a5c38c85e63df84c4e69ee71439841ce570d259ae3060627bb9a49a938d66f4"),
    ("libgcc-16.2.0-ha9f2e26_7", "e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea"),
    ("libiconv-1.18-h0cb94f2_3", "f943117edb9cd4d9c61cc972eee5a34291dc55ea7a6e9e38da104995841cbcb6"),
    ("libpq-16.14-h3c8a8f5_0", "c851d338247c37d3afdd6469e724217077670b68af1976ce3143b565f157332a"),
    ("libstdcxx-16.2.0-h934c35e_7", "fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745"),
    ("libxml2-16-2.15.4-hf3af7cc_1", "d1906463070c21f3215cd5de93164f31c44d5bac6ae9b5d8f5adf42b1e304039"),
    ("libzlib-1.3.2-h25fd6f3_3", "eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736"),
    ("openssl-3.6.5-h781a0a9_0", "9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c"),
];

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const PORT_ATTEMPTS: usize = 5;

/// A PostgreSQL server on a free loopback port. It and its data go when it is dropped or this process ends.
pub struct Postgres {
    url: String,
    // Fields drop in order. The group stops the server gently, since a killed one leaves shared memory behind.
    _group: ProcessGroup,
    _server: Process,
}

impl Postgres {
    /// Downloads the server if need be, starts it, and blocks until it accepts connections.
    pub fn start() -> Result<Self> {
        let group = ProcessGroup::ended_by("INT")?;
        let home = group.dir();
        // The programs find their libraries in one tree, and `nobody` may not be able to reach root's cache.
        for (name, sha256) in PACKAGES {
            let package = Package { name, format: Format::Conda, sha256 }.install()?;
            for part in ["bin", "lib", "share"].into_iter().filter(|part| package.join(part).is_dir()) {
                mirror(&package.join(part), &home.join(part)).during(format!("copy {}", package.display()))?;
            }
        }
        let password = initialize(&group)?;

        let mut attempts = 1..PORT_ATTEMPTS;
        loop {
            let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
            let address = address.during("find a free port")?;
            let mut server = serve(&group, address)?;
            match server.wait_until(|server| server.log().contains("ready to accept connections")) {
                Err(_) if server.log().contains("Address already in use") && attempts.next().is_some() => {}
                outcome => {
                    let url = format!("postgres://postgres:{password}@{address}/postgres");
                    return outcome.map(|()| Self { url, _group: group, _server: server });
                }
            }
        }
    }

    /// How to connect as the superuser, with the password.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}

/// Makes the data directory, and returns the superuser's password.
fn initialize(group: &ProcessGroup) -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| Error::Credentials(error.to_string()))?;
    let (password, file) = (hex::encode(random), group.dir().join("password"));
    fs::write(&file, &password).during("write the password")?;
    if is_root() {
        for path in [group.dir(), &file] {
            chown(path, Some(NOBODY), Some(NOBODY)).during(format!("give {} to nobody", path.display()))?;
        }
    }

    let mut initdb = command(group, "initdb");
    initdb.args(["--pgdata=data", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256"]);
    initdb.args(["--encoding=UTF8", "--no-locale", "--no-sync"]);
    match group.spawn("initdb", &mut initdb)?.wait_until(|_| false) {
        Err(Error::Exited { status, .. }) if status.success() => Ok(password),
        outcome => outcome.map(|()| password),
    }
}

fn serve(group: &ProcessGroup, address: SocketAddr) -> Result<Process> {
    let mut postgres = command(group, "postgres");
    postgres.args(["-D", "data", "-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    postgres.args(["--unix_socket_directories=", "--fsync=off", "--dynamic_shared_memory_type=mmap"]);
    group.spawn("postgres", &mut postgres)
}

fn command(group: &ProcessGroup, program: &str) -> Command {
    let mut command = Command::new(group.dir().join("bin").join(program));
    command.env_clear();
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Merges the tree `from` into `to`, with hard links where the file system allows.
fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    fs::set_permissions(to, Permissions::from_mode(0o755))?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if kind.is_dir() {
            mirror(&from, &to)?;
        } else if kind.is_symlink() {
            symlink(fs::read_link(from)?, to)?;
        } else {
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
            // The cache was unpacked under the user's umask.
            fs::set_permissions(&to, Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}
