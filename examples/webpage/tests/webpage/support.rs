//! A namespace on the shared cluster, and `webpage` processes that reach it through the fault proxy.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::Path,
    process::Stdio,
    sync::LazyLock,
};

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
};
pub(crate) use trimtab::testing::eventually;
use trimtab_cluster::{Cluster, Match, Proxy};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_webpage");

/// No controllers run here, so a Deployment's status is whatever a test says.
pub(crate) static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::builder().crd(crd()).start().unwrap());

/// The CRD as `webpage crds` prints it.
pub(crate) fn crd() -> CustomResourceDefinition {
    serde_saphyr::from_slice(&std::process::Command::new(PROGRAM).arg("crds").output().unwrap().stdout).unwrap()
}

/// Its own methods act as a user would, straight on the server. Only the operator goes through the proxy.
pub(crate) struct Rig {
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) pages: Api<DynamicObject>,
    pub(crate) proxy: Proxy,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::on(&CLUSTER).await
    }

    pub(crate) async fn on(cluster: &Cluster) -> Self {
        let client = cluster.client().unwrap();
        let namespace: Namespace = from_value(json!({"metadata": {"generateName": "test-"}})).unwrap();
        let namespace = Api::all(client.clone()).create(&PostParams::default(), &namespace).await.unwrap().name_any();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "WebPage"));
        let pages = Api::namespaced_with(client.clone(), &namespace, &resource);
        Self { client, namespace, pages, proxy: Proxy::start(cluster.config()).await.unwrap() }
    }

    /// Starts `webpage run` in this namespace, and waits until it is ready.
    pub(crate) async fn run(&self) -> Process {
        let process = Process::start(self.proxy.kubeconfig(), &["--namespace", &self.namespace]);
        process.until_ready().await;
        process
    }

    /// Creates the page, or gives it this spec.
    pub(crate) async fn apply(&self, name: &str, spec: Value) {
        let page = json!({"apiVersion": "example.com/v1", "kind": "WebPage", "metadata": {"name": name}, "spec": spec});
        self.pages.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(page)).await.unwrap();
    }

    /// Waits until the page's `Ready` condition is about its present spec and has this reason. Returns the message.
    pub(crate) async fn until_reason(&self, name: &str, reason: &str) -> String {
        eventually(async || {
            let page = self.pages.get(name).await.unwrap();
            let ready = &page.data["status"]["conditions"][0];
            let reached = ready["reason"] == reason && ready["observedGeneration"].as_i64() == page.metadata.generation;
            if reached { Ok(ready["message"].as_str().unwrap().to_owned()) } else { Err(page.data) }
        })
        .await
    }

    /// The operator's writes since the last call, Events aside, such as `Apply configmaps/a`.
    pub(crate) fn take_writes(&self) -> Vec<String> {
        let writes = self.proxy.requests(Match::writes()).into_iter().filter(|write| write.resource != "events");
        let describe = |write: trimtab_cluster::Request| {
            let path = [Some(write.resource), write.name, write.subresource].into_iter().flatten();
            format!("{:?} {}", write.verb, path.collect::<Vec<_>>().join("/"))
        };
        let writes = writes.map(describe).collect();
        self.proxy.clear_log();
        writes
    }
}

/// A `webpage run`. Dropping it kills it, and shows its log if the test is failing.
pub(crate) struct Process {
    pub(crate) child: Child,
    pub(crate) probes: SocketAddr,
    pub(crate) metrics: SocketAddr,
    log: NamedTempFile,
}

impl Process {
    pub(crate) fn start(kubeconfig: &Path, args: &[&str]) -> Self {
        Self::start_in(&std::env::temp_dir(), kubeconfig, args)
    }

    /// `explain` finds the processes that share its `temporary` folder.
    pub(crate) fn start_in(temporary: &Path, kubeconfig: &Path, args: &[&str]) -> Self {
        let (probes, metrics, log) = (free_address(), free_address(), NamedTempFile::new().unwrap());
        let child = Command::new(PROGRAM)
            .args([
                "run",
                &format!("--health-probe-bind-address={probes}"),
                &format!("--metrics-bind-address={metrics}"),
            ])
            .args(args)
            .env("KUBECONFIG", kubeconfig)
            .env("TMPDIR", temporary)
            .stdin(Stdio::null())
            .stderr(log.reopen().unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { child, probes, metrics, log }
    }

    pub(crate) async fn until_ready(&self) {
        eventually(async || match get(self.probes, "/readyz").await {
            Some((200, _)) => Ok(()),
            other => Err(other),
        })
        .await;
    }

    /// The sum of the series whose name and labels begin with `prefix`.
    pub(crate) async fn metric(&self, prefix: &str) -> f64 {
        let (_, text) = get(self.metrics, "/metrics").await.unwrap();
        let series = text.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub(crate) async fn passes(&self) -> u64 {
        self.metric("controller_runtime_reconcile_total{").await as u64
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the operator's log\n{}", self.log());
        }
    }
}

/// A loopback address that no other test will be given. All of 127/8 is loopback on Linux, and the cluster's ports and
/// every outgoing connection use only 127.0.0.1.
pub(crate) fn free_address() -> SocketAddr {
    let host = if cfg!(target_os = "linux") { [127, fastrand::u8(1..), fastrand::u8(..), 1] } else { [127, 0, 0, 1] };
    TcpListener::bind(SocketAddr::from((host, 0))).unwrap().local_addr().unwrap()
}

/// The status and body of a GET, or `None` if nothing listens there.
pub(crate) async fn get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await.ok()?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    stream.read_to_string(&mut answer).await.ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}
