//! Finds the control plane's programs, and downloads them if need be.

use std::{
    env::{self, consts},
    fs::{self, File},
    io::{self, BufReader},
    path::{self, Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use rattler_package_streaming::read::{extract_conda_via_streaming, extract_tar_bz2};
use ureq::tls::RootCerts;

use super::https;
use crate::{Error, Result, error::During, os::ScratchDir};

/// A conda-forge package for linux-64.
struct Package {
    name: &'static str,
    format: Format,
    sha256: &'static str,
}

enum Format {
    Conda,
    TarBz2,
}

const KUBERNETES_PACKAGE: Package = Package {
    name: "kubernetes-server-1.34.3-h6950dcc_0",
    format: Format::Conda,
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
};

const ETCD_PACKAGE: Package = Package {
    name: "etcd-3.4.16-ha8f183a_0",
    format: Format::TarBz2,
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
};

#[derive(Debug)]
pub(super) struct Binaries {
    pub(super) etcd: PathBuf,
    pub(super) api_server: PathBuf,
    pub(super) controller_manager: Option<PathBuf>,
    /// Whether etcd is known to be too old for streaming lists, as the pinned one is.
    pub(super) lacks_watch_progress: bool,
}

impl Binaries {
    pub(super) fn locate(controllers: bool) -> Result<Self> {
        let assets = env::var_os("KUBEBUILDER_ASSETS").filter(|assets| !assets.is_empty());
        let assets = assets.map(path::absolute).transpose().during("resolve KUBEBUILDER_ASSETS")?;
        let locate = |program: &str, package: &Package| match assets.as_ref().map(|assets| assets.join(program)) {
            Some(path) if path.is_file() => Ok(path),
            Some(path) => Err(Error::MissingBinary { path }),
            None => Ok(package.install()?.join("bin").join(program)),
        };
        Ok(Self {
            etcd: locate("etcd", &ETCD_PACKAGE)?,
            api_server: locate("kube-apiserver", &KUBERNETES_PACKAGE)?,
            controller_manager: controllers
                .then(|| locate("kube-controller-manager", &KUBERNETES_PACKAGE))
                .transpose()?,
            lacks_watch_progress: assets.is_none(),
        })
    }
}

impl Package {
    /// Returns the package's directory in the user's cache. If that exists, it is complete and was verified.
    fn install(&self) -> Result<PathBuf> {
        if (consts::OS, consts::ARCH) != ("linux", "x86_64") {
            return Err(Error::UnsupportedPlatform { platform: format!("{}-{}", consts::OS, consts::ARCH) });
        }
        let cache = dirs::cache_dir().ok_or_else(|| io::Error::other("set XDG_CACHE_HOME or KUBEBUILDER_ASSETS"));
        let cache = cache.during("find the cache directory")?.join("trimtab");
        let home = cache.join(self.name);
        if home.is_dir() {
            return Ok(home);
        }

        let _lock = lock(&cache).during(format!("lock {}", cache.display()))?;
        // Whoever held the lock was most likely fetching the same package.
        if !home.is_dir() {
            let staging = ScratchDir::new_in(&cache)?;
            let unpacked = staging.path().join(self.name);
            let url = self.url(&cache);
            self.download(&url, &unpacked).map_err(|reason| Error::Download { url, reason: reason.to_string() })?;
            fs::rename(unpacked, &home).during(format!("create {}", home.display()))?;
        }
        Ok(home)
    }

    fn url(&self, cache: &Path) -> String {
        let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(cache.to_owned()));
        let extension = match self.format {
            Format::Conda => "conda",
            Format::TarBz2 => "tar.bz2",
        };
        format!("{}{}.{extension}", channel.platform_url(Subdir::Linux64), self.name)
    }

    fn download(&self, url: &str, destination: &Path) -> Result<(), Box<dyn std::error::Error>> {
        tracing::info!(url, "downloading a part of the control plane");
        let body = agent().get(url).call()?.into_body();
        let progress = ProgressBar::new(body.content_length().unwrap_or_default())
            .with_style(ProgressStyle::with_template("Downloading {msg} {wide_bar} {bytes}/{total_bytes}")?)
            .with_message(self.name)
            .with_finish(ProgressFinish::AndClear);

        let archive = BufReader::new(progress.wrap_read(body.into_reader()));
        let extracted = match self.format {
            Format::Conda => extract_conda_via_streaming(archive, destination)?,
            Format::TarBz2 => extract_tar_bz2(archive, destination)?,
        };
        let sha256 = hex::encode(extracted.sha256);
        if sha256 != self.sha256 {
            return Err(format!("its SHA-256 is {sha256}, not {}", self.sha256).into());
        }
        Ok(())
    }
}

/// Excludes other threads and processes until the file is closed.
fn lock(dir: &Path) -> io::Result<File> {
    fs::create_dir_all(dir)?;
    let file = File::create(dir.join(".lock"))?;
    file.lock()?;
    Ok(file)
}

fn agent() -> ureq::Agent {
    // The platform's roots include those of a company's proxy.
    https::trusting(RootCerts::PlatformVerifier)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_mins(15)))
        .build()
        .new_agent()
}
