//! The `greetings` program as a real process, against a real API server.

#![allow(clippy::unwrap_used)]

use std::{fs, process::Command, time::Duration};

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};
use trimtab_cluster::{Cluster, Proxy};

const PROGRAM: &str = env!("CARGO_BIN_EXE_greetings");
const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples");

fn dev(files: &std::path::Path) -> (bool, String) {
    let output = Command::new(PROGRAM).args(["dev", "--until-settled"]).arg(files).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn under_dev_both_versions_are_reconciled() {
    let (settled, log) = dev(SAMPLES.as_ref());
    assert!(settled && log.contains("apply ConfigMap default/old") && log.contains("ConfigMap default/new"), "{log}");
}

#[test]
fn under_dev_a_file_meets_the_webhooks() {
    let folder = tempfile::tempdir().unwrap();
    let text =
        "{apiVersion: example.com/v2, kind: Greeting, metadata: {name: a}, spec: {salutation: 'a,', audience: b}}";
    fs::write(folder.path().join("bad.yaml"), text).unwrap();
    let (settled, log) = dev(folder.path());
    assert!(!settled && log.contains("denied the request: spec.salutation cannot hold a comma"), "{log}");
}

fn manifests(args: &[&str]) -> Vec<Value> {
    let output = Command::new(PROGRAM).args(["manifests", "--image=i"]).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_saphyr::read(&mut &output.stdout[..]).map(Result::unwrap).collect()
}

fn api_of(cluster: &Cluster, object: &Value) -> Api<DynamicObject> {
    let typed: DynamicObject = serde_json::from_value(object.clone()).unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(typed.types.unwrap()).unwrap());
    match typed.metadata.namespace {
        Some(namespace) => Api::namespaced_with(cluster.client().unwrap(), &namespace, &resource),
        None => Api::all_with(cluster.client().unwrap(), &resource),
    }
}

/// Applies each, and gives the `caBundle`s that are then stored.
async fn apply(cluster: &Cluster, objects: &[Value]) -> Vec<Value> {
    let mut bundles = Vec::new();
    for object in objects {
        let (name, params) = (object["metadata"]["name"].as_str().unwrap(), PatchParams::apply("test"));
        let stored = api_of(cluster, object).patch(name, &params.validation_strict(), &Patch::Apply(object)).await;
        let stored = stored.unwrap().data;
        let clients = ["/spec/conversion/webhook/clientConfig", "/webhooks/0/clientConfig"];
        bundles.extend(clients.iter().filter_map(|path| stored.pointer(path)).map(|client| client["caBundle"].clone()));
    }
    bundles
}

/// No Greeting is made, so the API server never looks for the Services, which nothing here could route.
#[tokio::test]
async fn under_its_own_role_the_operator_completes_what_the_manifests_install() {
    let (cluster, objects) = (Cluster::builder().start().unwrap(), manifests(&["--install-namespace=kube-public"]));
    let services = objects.iter().filter(|object| object["kind"] == "Service");
    let services: Vec<_> =
        services.map(|it| [&it["metadata"]["name"], &it["spec"]["publishNotReadyAddresses"]]).collect();
    assert_eq!(json!(services), json!([["greetings-webhook", false], ["greetings-conversion", true]]));
    let service = json!({"name": "greetings-conversion", "namespace": "kube-public", "path": "/convert"});
    assert_eq!(objects[0]["spec"]["conversion"]["webhook"]["clientConfig"]["service"], service);
    assert_eq!(apply(&cluster, &objects).await, [Value::Null, Value::Null, Value::Null]);

    let proxy = Proxy::start(cluster.config_for("system:serviceaccount:kube-public:greetings")).await.unwrap();
    let _operator = tokio::process::Command::new(PROGRAM)
        .args(["run", "--health-probe-bind-address=0", "--metrics-bind-address=0", "--webhook-namespace=kube-public"])
        // On a loopback address it would register by URL, and not through the Services. Nothing calls this port.
        .arg("--webhook-bind-address=:0")
        .env("KUBECONFIG", proxy.kubeconfig())
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    // Applying the manifests again meets no conflict, and leaves the bundles alone.
    let trusted = async {
        loop {
            match &apply(&cluster, &objects).await[..] {
                [a, b, c] if a.is_string() && a == b && b == c => break,
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(120), trusted).await.unwrap();
}

#[test]
fn with_a_certificate_from_files_the_role_has_no_rule_for_one() {
    let all = json!(manifests(&["--webhook-cert-path=/certificates"])).to_string();
    assert!(all.contains(r#""mountPath":"/certificates""#) && all.contains(r#""secretName":"greetings-webhook""#));
    assert_eq!(all.matches(r#"inject-ca-from":"greetings-system/greetings-webhook""#).count(), 3);
    assert!(!all.contains(r#""secrets""#) && !all.contains("webhookconfigurations"), "{all}");
}
