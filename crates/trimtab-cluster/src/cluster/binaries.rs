//! Finds the control plane's programs, and downloads them if need be.

use std::{
    env,
    path::{self, PathBuf},
};

use super::package::{Format, Package};
use crate::{Error, Result, error::During};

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
