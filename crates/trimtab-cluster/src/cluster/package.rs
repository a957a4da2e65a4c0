//! Downloads conda-forge packages into the user's cache.

use std::{
    env::consts,
    fs::{self, File},
    io::{self, BufReader},
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use rattler_package_streaming::read::{extract_conda_via_streaming, extract_tar_bz2};
use ureq::tls::RootCerts;

use super::https;
use crate::{Error, Result, error::During, os::ScratchDir};

/// A conda-forge package for linux-64.
pub(crate) struct Package {
    pub(crate) name: &'static str,
    pub(crate) format: Format,
    pub(crate) sha256: &'static str,
}

pub(crate) enum Format {
    Conda,
    TarBz2,
}

impl Package {
    /// Returns the package's directory in the user's cache. If that exists, it is complete and was verified.
    pub(crate) fn install(&self) -> Result<PathBuf> {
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
        tracing::info!(url, "downloading a package");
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
