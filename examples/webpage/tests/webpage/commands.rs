//! The subcommands, and what they say to bad input.

use std::{fs, net::TcpListener, path::Path, process::Stdio};

use k8s_openapi::api::{core::v1::ConfigMap, networking::v1::Ingress};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
    config::Kubeconfig,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};
use trimtab_cluster::{Cluster, Match, Proxy, install_crd};

use crate::support::{CLUSTER, PROGRAM, Process, crd, eventually, free_address, get};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples");
const NO_PORTS: [&str; 2] = ["--health-probe-bind-address=0", "--metrics-bind-address=0"];

fn webpage(args: &[&str], kubeconfig: impl AsRef<Path>) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(args).env("KUBECONFIG", kubeconfig.as_ref()).kill_on_drop(true);
    command
}

/// The single line with which the command fails.
async fn failure(mut command: Command) -> String {
    let output = command.output().await.unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
    stderr
}

#[tokio::test]
async fn it_is_never_ready_while_only_another_version_of_its_kind_is_served() {
    let mut old = crd();
    old.spec.versions[0].name = "v1alpha1".into();
    let cluster = Cluster::builder().crd(old.clone()).start().unwrap();
    let proxy = Proxy::start(cluster.config()).await.unwrap();

    // From before the port opens, until the operator has been turned away several times and says so.
    let operator = Process::start(proxy.kubeconfig(), &[]);
    let named = "WebPage (example.com/v1): not served: the API server does not have this kind at this version\n";
    let probe_tightly = async {
        loop {
            let Some((status, body)) = get(operator.probes, "/readyz").await else { continue };
            assert_eq!(status, 503);
            if body == named && proxy.count(Match::any().resource("webpages")) >= 4 {
                break;
            }
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(120), probe_tightly).await.unwrap();
    assert_eq!(get(operator.probes, "/healthz").await.unwrap().0, 200, "a restart would not help");

    let mut current = crd().spec.versions.remove(0);
    current.storage = false;
    old.spec.versions.push(current);
    install_crd(&cluster.client().unwrap(), &old).await.unwrap();
    operator.until_ready().await;
    assert!(get(operator.metrics, "/metrics").await.unwrap().1.contains("controller_runtime_reconcile_total{"));
}

#[tokio::test]
async fn what_keeps_it_from_starting_is_one_line_that_names_the_cause() {
    let (folder, run) = (tempfile::tempdir().unwrap(), ["run", NO_PORTS[0], NO_PORTS[1]]);
    let kubeconfig = folder.path().join("config");
    let line = failure(webpage(&run, &kubeconfig)).await;
    assert!(line.contains("cannot load the kubeconfig") && line.contains(kubeconfig.to_str().unwrap()), "{line}");

    fs::write(&kubeconfig, "clusters: [\n  - oops").unwrap();
    let line = failure(webpage(&run, &kubeconfig)).await;
    assert!(line.contains("cannot load the kubeconfig") && line.contains("line 2"), "{line}");

    let server = format!("http://{}", free_address());
    let clusters = json!([{"name": "c", "cluster": {"server": server}}]);
    let config =
        json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": clusters});
    fs::write(&kubeconfig, config.to_string()).unwrap();
    let line = failure(webpage(&run, &kubeconfig)).await;
    assert!(line.contains(&format!("cannot reach the API server at {server}")) && line.contains("refused"), "{line}");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let line = failure(webpage(&["run", NO_PORTS[0], "--metrics-bind-address", &address], CLUSTER.kubeconfig())).await;
    assert!(line.contains(&format!("cannot serve metrics on {address}")) && line.contains("in use"), "{line}");

    let yaml = folder.path().join("page.yaml");
    fs::write(&yaml, "kind: WebPage\nspec:\n\thtml: [tab\n").unwrap();
    let line = failure(webpage(&["dev", yaml.to_str().unwrap()], &kubeconfig)).await;
    assert!(line.contains("page.yaml") && line.contains("line 3"), "{line}");
}

#[tokio::test]
async fn dev_brings_the_samples_to_ready_and_shows_each_step() {
    let output = webpage(&["dev", SAMPLES, "--until-settled"], "/not/a/kubeconfig").output().await.unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    for step in ["apply Deployment default/hello", "apply Ingress default/hello", "Ready = True", "readyReplicas = 1"] {
        assert!(log.contains(step), "no {step:?} in {log}");
    }
}

#[tokio::test]
async fn dev_fails_if_a_page_never_becomes_ready() {
    let yaml = tempfile::NamedTempFile::new().unwrap();
    let spec = json!({"html": "", "footerFrom": "missing"});
    let page = json!({"apiVersion": "example.com/v1", "kind": "WebPage", "metadata": {"name": "a"}, "spec": spec});
    fs::write(&yaml, page.to_string()).unwrap();
    let args = ["dev", yaml.path().to_str().unwrap(), "--until-settled", "--settle-timeout=5"];
    let output = webpage(&args, "/not/a/kubeconfig").output().await.unwrap();

    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(log.ends_with("WebPage default/a is not ready: ConfigMap default/missing does not exist\n"), "{log}");
}

#[tokio::test]
async fn dev_follows_edits_and_deletes_and_leaves_nothing_after_ctrl_c() {
    let mut dev =
        webpage(&["dev", SAMPLES], "/not/a/kubeconfig").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(dev.stdout.take().unwrap()).lines();
    let kubeconfig = loop {
        if let Some((_, path)) = lines.next_line().await.unwrap().unwrap().split_once("export KUBECONFIG=") {
            break path.to_owned();
        }
    };
    let client = Client::try_from(Kubeconfig::read_from(&kubeconfig).unwrap()).unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "WebPage"));
    let pages = Api::<DynamicObject>::default_namespaced_with(client.clone(), &resource);
    let (maps, ingresses) =
        (Api::<ConfigMap>::default_namespaced(client.clone()), Api::<Ingress>::default_namespaced(client));
    let content = async || maps.get_opt("hello").await.unwrap().and_then(|map| map.data?.remove("index.html"));
    eventually(async || ingresses.get("hello").await).await;

    pages.patch("hello", &PatchParams::default(), &Patch::Merge(json!({"spec": {"html": "new"}}))).await.unwrap();
    eventually(async || content().await.filter(|html| html.starts_with("new<footer>")).ok_or("the old text")).await;
    pages.delete("hello", &DeleteParams::background()).await.unwrap();
    eventually(async || content().await.map_or(Ok(()), Err)).await;
    assert!(ingresses.get_opt("hello").await.unwrap().is_none());

    kill_process(Pid::from_raw(dev.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    assert!(dev.wait().await.unwrap().success());
    assert!(!Path::new(&kubeconfig).exists() && pages.get_opt("hello").await.is_err());
}
