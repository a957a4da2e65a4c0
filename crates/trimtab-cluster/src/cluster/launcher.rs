//! How each component is started, and how to tell that it is ready.

use std::{
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
};

use super::{binaries::Binaries, credentials::Credentials};
use crate::{
    Error, Result,
    error::During,
    os::{Process, ProcessGroup},
};

const PORT_ATTEMPTS: usize = 5;

/// Those that work without nodes. The ones that watch over nodes would evict the Pods of the kubelet stand-in.
const CONTROLLERS: &str = "garbagecollector,namespace,serviceaccount,serviceaccount-token,clusterrole-aggregation,\
    deployment,replicaset,replicationcontroller,statefulset,daemonset,job,cronjob,ttl-after-finished,disruption,\
    resourcequota,pvc-protection,pv-protection";

/// A running component and the address it serves on.
pub(super) struct Server {
    pub(super) process: Process,
    pub(super) address: SocketAddr,
}

/// All that stays the same when a component is restarted.
pub(super) struct Launcher {
    pub(super) credentials: Credentials,
    binaries: Binaries,
    api_server_args: Vec<String>,
    group: ProcessGroup,
}

impl Launcher {
    pub(super) fn new(binaries: Binaries, api_server_args: Vec<String>) -> Result<Self> {
        let group = ProcessGroup::new()?;
        Ok(Self { credentials: Credentials::generate(group.dir())?, binaries, api_server_args, group })
    }

    pub(super) fn dir(&self) -> &Path {
        self.group.dir()
    }

    pub(super) fn etcd_data(&self) -> PathBuf {
        self.dir().join("etcd")
    }

    pub(super) fn etcd(&self) -> Result<Server> {
        retry_port_race(|| {
            let [address, peer_address] = free_addresses()?;
            let mut process = self.group.spawn(
                "etcd",
                command(&self.binaries.etcd)
                    .arg(path_flag("--data-dir", &self.etcd_data()))
                    .arg(format!("--listen-client-urls=http://{address}"))
                    .arg(format!("--advertise-client-urls=http://{address}"))
                    .arg(format!("--listen-peer-urls=http://{peer_address}"))
                    .arg("--unsafe-no-fsync")
                    // A lone member still sits out an election before it serves.
                    .args(["--heartbeat-interval=10", "--election-timeout=100"]),
            )?;
            // An answer on the port could come from another cluster's etcd, if that won the race for it.
            process.wait_until(|etcd| etcd.log().contains("ready to serve client requests"))?;
            Ok(Server { process, address })
        })
    }

    /// Starts the API server on `address`, or else on a free port.
    pub(super) fn api_server(&self, etcd: &Server, address: Option<SocketAddr>) -> Result<Server> {
        let credentials = &self.credentials;
        retry_port_race(|| {
            let [address] = address.map_or_else(free_addresses, |address| Ok([address]))?;
            let mut process = self.group.spawn(
                "kube-apiserver",
                command(&self.binaries.api_server)
                    .arg(format!("--etcd-servers=http://{}", etcd.address))
                    .arg(format!("--secure-port={}", address.port()))
                    .arg(format!("--bind-address={}", address.ip()))
                    .arg(format!("--advertise-address={}", address.ip()))
                    // The reconciler refuses to publish a loopback address.
                    .arg("--endpoint-reconciler-type=none")
                    .arg(path_flag("--tls-cert-file", &credentials.serving_certificate))
                    .arg(path_flag("--tls-private-key-file", &credentials.serving_key))
                    .arg(path_flag("--token-auth-file", &credentials.token_file))
                    .arg(path_flag("--service-account-signing-key-file", &credentials.service_account_key))
                    .arg(path_flag("--service-account-key-file", &credentials.service_account_public_key))
                    .arg("--service-account-issuer=https://kubernetes.default.svc")
                    .arg("--service-cluster-ip-range=10.96.0.0/16")
                    .arg("--authorization-mode=RBAC")
                    .arg("--allow-privileged")
                    // It refuses Pods until a controller has made the namespace's ServiceAccount, which may be never.
                    .arg("--disable-admission-plugins=ServiceAccount")
                    // The gate makes streaming lists of all watches from "0" or from no version, which would then fail.
                    .args(self.binaries.lacks_watch_progress.then_some("--feature-gates=WatchList=false"))
                    .args(&self.api_server_args),
            )?;
            let answers = credentials.probe(address);
            process.wait_until(|_| answers("/readyz") && answers("/api/v1/namespaces/default"))?;
            Ok(Server { process, address })
        })
    }

    /// Starts the controller manager, if the cluster is to have one.
    pub(super) fn controller_manager(&self, api_server: &Server, kubeconfig: &Path) -> Result<Option<Process>> {
        let Some(binary) = &self.binaries.controller_manager else { return Ok(None) };
        let mut process = self.group.spawn(
            "kube-controller-manager",
            command(binary)
                .arg(path_flag("--kubeconfig", kubeconfig))
                .arg(path_flag("--service-account-private-key-file", &self.credentials.service_account_key))
                .arg(path_flag("--root-ca-file", &self.credentials.serving_certificate))
                .arg(format!("--controllers={CONTROLLERS}"))
                .args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000"]),
        )?;
        let answers = self.credentials.probe(api_server.address);
        process.wait_until(|_| answers("/api/v1/namespaces/default/serviceaccounts/default"))?;
        Ok(Some(process))
    }
}

/// The user's `ETCD_*`, `KUBECONFIG` and proxy settings are meant for other clusters.
fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command
}

fn path_flag(name: &str, path: &Path) -> OsString {
    let mut flag = OsString::from(format!("{name}="));
    flag.push(path);
    flag
}

/// Distinct loopback addresses that were free a moment ago.
fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let mut addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); N];
    let mut taken = Vec::new();
    for address in &mut addresses {
        let listener = TcpListener::bind(*address).during("find a free port")?;
        *address = listener.local_addr().during("find a free port")?;
        taken.push(listener);
    }
    Ok(addresses)
}

/// The components cannot inherit a socket, so anyone can take a port between our choosing it and their binding it.
fn retry_port_race(mut start: impl FnMut() -> Result<Server>) -> Result<Server> {
    for _ in 1..PORT_ATTEMPTS {
        match start() {
            Err(error) if is_port_taken(&error) => {}
            outcome => return outcome,
        }
    }
    start()
}

fn is_port_taken(error: &Error) -> bool {
    matches!(error, Error::Exited { log_tail, .. } if log_tail.contains("address already in use"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The retry goes by the programs' own words, so it is tested with the real ones.
    #[test]
    fn a_port_that_is_taken_is_recognised() {
        let launcher = Launcher::new(Binaries::locate(false).unwrap(), Vec::new()).unwrap();
        let etcd = launcher.etcd().unwrap();

        let mut attempts = 0;
        let outcome = retry_port_race(|| {
            attempts += 1;
            let mut etcd_again = command(&launcher.binaries.etcd);
            etcd_again.arg(format!("--listen-peer-urls=http://{}", etcd.address));
            let mut process = launcher.group.spawn("loser", &mut etcd_again)?;
            process.wait_until(|_| false).map(|()| Server { process, address: etcd.address })
        });
        assert!(outcome.is_err());
        assert_eq!(attempts, PORT_ATTEMPTS);

        let error = launcher.api_server(&etcd, Some(etcd.address)).err().unwrap();
        assert!(is_port_taken(&error), "{error}");
    }
}
