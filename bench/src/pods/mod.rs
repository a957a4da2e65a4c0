//! The Pods of a made-up cluster: many applications of very different sizes, the same on every run.

mod app;
mod status;
mod words;

use anyhow::Result;
use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use self::{app::App, words::Words};
use crate::testbed::Testbed;

const SEED: u64 = 0x7472_696d_7461_6221;
const NODES: u32 = 400;

/// A Pod as the writes that make it, so that its `managedFields` are the server's own work.
pub(crate) struct Fixture {
    pub(crate) namespace: String,
    pub(crate) containers: usize,
    name: String,
    creator: &'static str,
    pod: Value,
    /// Patches to the status subresource, by field manager.
    reports: Vec<(&'static str, Value)>,
}

impl Fixture {
    pub(crate) async fn store(&self, bed: &Testbed) -> Result<()> {
        let writer = |manager| bed.writer::<Pod>(Some(&self.namespace), manager);
        writer(self.creator).create(&self.pod).await?;
        for (manager, patch) in &self.reports {
            writer(manager).patch_status(&self.name, patch).await?;
        }
        Ok(())
    }
}

/// An endless supply.
pub(crate) fn generate() -> impl Iterator<Item = Fixture> {
    let mut seeds = Rng::with_seed(SEED);
    (0..).flat_map(move |serial| {
        let mut rng = seeds.fork();
        let app = App::new(serial, &mut rng);
        (0..app.replicas).map(move |ordinal| replica(&app, ordinal, &mut rng))
    })
}

fn replica(app: &App, ordinal: u32, rng: &mut Rng) -> Fixture {
    let mut pod = app.template.clone();
    let name = if app.owner == "StatefulSet" {
        let name = format!("{}-{ordinal}", app.owner_name);
        pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = json!(name);
        pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"] = json!(ordinal.to_string());
        pod["spec"]["hostname"] = json!(name);
        let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{name}")}});
        mount(&mut pod, claim, "/var/lib/data");
        name
    } else {
        format!("{}-{}", app.owner_name, rng.suffix(5))
    };
    pod["metadata"]["name"] = json!(name);
    mount(&mut pod, token_volume(rng), "/var/run/secrets/kubernetes.io/serviceaccount");

    let reports = if rng.percent(2) {
        vec![("kube-scheduler", status::unschedulable(NODES, rng))]
    } else {
        let node = rng.u32(..NODES);
        let (subnet, host) = (node % 12, 10 + node / 12 * 7);
        pod["spec"]["nodeName"] = json!(format!("ip-10-0-{subnet}-{host}.zone-{}.example.internal", node % 3));
        let ip = format!("10.{}.{}.{}", 64 + node / 256, node % 256, rng.u8(2..255));
        let kubelet = ("kubelet", status::started(&pod, app, &format!("10.0.{subnet}.{host}"), &ip, rng));
        app.attached.then(|| ("multus", status::attached(&ip, rng))).into_iter().chain([kubelet]).collect()
    };
    let containers = pod["spec"]["containers"].as_array().map_or(0, Vec::len);
    Fixture { namespace: app.namespace.clone(), containers, name, creator: app.creator, pod, reports }
}

/// What admission adds to every Pod.
fn token_volume(rng: &mut Rng) -> Value {
    json!({"name": format!("kube-api-access-{}", rng.suffix(5)), "projected": {"sources": [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]}})
}

/// Adds `volume` to the Pod and to each of its containers.
fn mount(pod: &mut Value, volume: Value, path: &str) {
    for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
        push(&mut container["volumeMounts"], json!({"name": volume["name"], "mountPath": path}));
    }
    push(&mut pod["spec"]["volumes"], volume);
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
