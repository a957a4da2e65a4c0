//! A control plane made of the real programs.

mod binaries;
mod credentials;
mod https;
mod kubelet_stand_in;
mod launcher;
pub(crate) mod package;
mod snapshot;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

pub use self::snapshot::Snapshot;
use self::{
    binaries::Binaries,
    kubelet_stand_in::KubeletStandIn,
    launcher::{Launcher, Server},
};
use crate::{Result, crd, kubeconfig, os::Process};

/// The options of a [`Cluster`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClusterBuilder {
    controllers: bool,
    api_server_args: Vec<String>,
    crds: Vec<CustomResourceDefinition>,
}

impl ClusterBuilder {
    /// Also runs kube-controller-manager and a stand-in for the kubelet. Off by default.
    ///
    /// With them, orphans are collected, deleted namespaces go, and workloads get Pods, which the stand-in marks
    /// running and ready without running anything. It leaves Pods pending for as long as their namespace has the label
    /// `cluster.trimtab.rs/kubelet=off`.
    pub fn controllers(mut self, enabled: bool) -> Self {
        self.controllers = enabled;
        self
    }

    /// Installs `crd` before the controllers start. The garbage collector looks for new kinds only every 30 seconds,
    /// so it can take that long to act on those of a CRD that is [installed later](crate::install_crd).
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.crds.push(crd);
        self
    }

    /// Passes a flag such as `--watch-cache=false` to kube-apiserver, after the default ones.
    pub fn api_server_arg(mut self, flag: impl Into<String>) -> Self {
        self.api_server_args.push(flag.into());
        self
    }

    /// Starts the cluster and blocks until it is ready. It needs no async runtime, and may be called inside one.
    ///
    /// The programs come from the directory `KUBEBUILDER_ASSETS` if that is set. Otherwise they are downloaded into
    /// the user's cache directory, once.
    ///
    /// # Errors
    ///
    /// If a program cannot be found or downloaded, ends by itself, or is not ready after two minutes.
    pub fn start(self) -> Result<Cluster> {
        let launcher = Launcher::new(Binaries::locate(self.controllers)?, self.api_server_args)?;
        let etcd = launcher.etcd()?;
        let api_server = launcher.api_server(&etcd, None)?;
        let config = launcher.credentials.admin_config(api_server.address)?;
        let kubeconfig = kubeconfig::write(launcher.dir(), &config, Some(launcher.credentials.admin_access()))?;
        crd::install_blocking(&config, &self.crds)?;
        let controller_manager = launcher.controller_manager(&api_server, &kubeconfig)?;
        Ok(Cluster {
            kubelet: self.controllers.then(|| KubeletStandIn::start(config.clone())).transpose()?,
            components: Mutex::new(Components { controller_manager, api_server, etcd }),
            launcher,
            config,
            kubeconfig,
        })
    }
}

/// etcd and kube-apiserver, with RBAC, on loopback ports.
///
/// Its processes and files go when it is dropped, or when this process ends in any other way. It belongs to no async
/// runtime, so the tests of a binary can share one in a `static`.
pub struct Cluster {
    // Fields drop in order: clients before their servers, and the directory last.
    kubelet: Option<KubeletStandIn>,
    components: Mutex<Components>,
    launcher: Launcher,
    config: kube::Config,
    kubeconfig: PathBuf,
}

struct Components {
    controller_manager: Option<Process>,
    api_server: Server,
    etcd: Server,
}

impl Cluster {
    /// Starts from the default options: etcd and the API server alone.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// Whether it was started with [controllers](ClusterBuilder::controllers).
    pub fn has_controllers(&self) -> bool {
        self.kubelet.is_some()
    }

    /// The configuration of an administrator.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// The configuration of `user`, who has only the rights that RBAC grants.
    ///
    /// A service account is the user `system:serviceaccount:<namespace>:<name>`.
    pub fn config_for(&self, user: &str) -> kube::Config {
        let mut config = self.config();
        config.auth_info.impersonate = Some(user.to_owned());
        config
    }

    /// A client with an administrator's rights.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime. The client works for as long as the runtime in which it was made.
    pub fn client(&self) -> Result<kube::Client> {
        Ok(self.config().try_into()?)
    }

    /// A kubeconfig file with an administrator's rights, for `kubectl` and other child processes.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Kills the API server, starts it on the same port, and blocks until it is ready.
    pub fn restart_api_server(&self) -> Result<()> {
        let Components { api_server, etcd, .. } = &mut *self.components();
        api_server.process.kill();
        etcd.process.ensure_running()?;
        *api_server = self.launcher.api_server(etcd, Some(api_server.address))?;
        Ok(())
    }

    /// Copies etcd's data, with every write that has been answered. Requests stall briefly, and no connection breaks.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let etcd = &mut self.components().etcd.process;
        etcd.pause()?;
        let snapshot = Snapshot::take(&self.launcher.etcd_data());
        etcd.resume()?;
        snapshot
    }

    /// Takes etcd back to `snapshot`, as a restore from backup does: resourceVersions go backwards and are used again.
    ///
    /// Every component restarts, the API server on the same port. Blocks until it is ready.
    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let Components { controller_manager, api_server, etcd } = &mut *self.components();
        // The controllers' caches would never notice that time has gone backwards.
        *controller_manager = None;
        api_server.process.kill();
        etcd.process.kill();
        snapshot.overwrite(&self.launcher.etcd_data())?;

        *etcd = self.launcher.etcd()?;
        *api_server = self.launcher.api_server(etcd, Some(api_server.address))?;
        *controller_manager = self.launcher.controller_manager(api_server, &self.kubeconfig)?;
        Ok(())
    }

    /// Stops etcd with `SIGSTOP` until the guard is dropped or a snapshot is restored.
    ///
    /// Writes and consistent reads hang, while watches stay open and silent.
    pub fn freeze_etcd(&self) -> Result<FrozenEtcd<'_>> {
        self.components().etcd.process.pause()?;
        Ok(FrozenEtcd { cluster: self })
    }

    fn components(&self) -> MutexGuard<'_, Components> {
        self.components.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("url", &self.config.cluster_url)
            .field("kubeconfig", &self.kubeconfig)
            .finish_non_exhaustive()
    }
}

/// Keeps etcd stopped until it is dropped. From [`Cluster::freeze_etcd`].
#[derive(Debug)]
#[must_use = "etcd runs again as soon as this is dropped"]
pub struct FrozenEtcd<'a> {
    cluster: &'a Cluster,
}

impl Drop for FrozenEtcd<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.cluster.components().etcd.process.resume() {
            tracing::warn!(%error, "etcd could not be thawed");
        }
    }
}
