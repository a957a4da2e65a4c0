//! What the Pods of one application have in common.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{mount, push, words::Words};

const TEAMS: &str = "ads analytics core data growth infra logistics ml mobile payments platform retail search security";
const ROLES: &str = "api worker web consumer indexer proxy scheduler sync store exporter";
const SETTINGS: &str = "URL HOST PORT TIMEOUT ENABLED TOKEN PASSWORD BUCKET TOPIC POOL_SIZE REGION CLIENT_ID";

pub(super) struct App {
    pub(super) namespace: String,
    pub(super) owner: &'static str,
    pub(super) owner_name: String,
    pub(super) creator: &'static str,
    pub(super) replicas: u32,
    /// Whether a network plugin annotates the Pods.
    pub(super) attached: bool,
    pub(super) template: Value,
}

impl App {
    pub(super) fn new(serial: u32, rng: &mut Rng) -> Self {
        let (team, role) = (rng.word(TEAMS), rng.word(ROLES));
        let name = format!("{}-{role}-{serial}", rng.noun());
        let revision = rng.suffix(10);
        let (owner, api_version, creator, revision_label) = match rng.u32(..100) {
            0..70 => ("ReplicaSet", "apps/v1", "kube-controller-manager", "pod-template-hash"),
            70..82 => ("StatefulSet", "apps/v1", "kube-controller-manager", "controller-revision-hash"),
            82..86 => ("DaemonSet", "apps/v1", "kube-controller-manager", "controller-revision-hash"),
            86..96 => ("Job", "batch/v1", "kube-controller-manager", "batch.kubernetes.io/job-name"),
            _ => ("Workflow", "argoproj.io/v1alpha1", "workflow-controller", "workflows.argoproj.io/workflow"),
        };
        let owner_name =
            if owner.ends_with("Set") && owner != "ReplicaSet" { name.clone() } else { format!("{name}-{revision}") };
        // Most applications are small, and a few large ones have about half of the Pods.
        let replicas = match rng.u32(..100) {
            0..70 => rng.u32(1..=4),
            70..96 => rng.u32(5..=24),
            _ => rng.u32(25..=200),
        };

        let version = format!("{}.{}.{}", rng.u8(..5), rng.u8(..40), rng.u8(..20));
        let image = format!("registry.example.com/{team}/{name}:{version}-{}", rng.hex(7));
        let mut template = json!({
            "metadata": {
                "generateName": format!("{owner_name}-"),
                "labels": {
                    "app.kubernetes.io/name": name,
                    "app.kubernetes.io/component": role,
                    "app.kubernetes.io/version": version,
                    "team": team,
                    revision_label: revision,
                },
                "ownerReferences": [{
                    "apiVersion": api_version, "kind": owner, "name": owner_name, "uid": rng.uid(),
                    "controller": true, "blockOwnerDeletion": true,
                }],
            },
            "spec": {
                "containers": [main_container(role, &image, rng)],
                "serviceAccountName": name,
                "restartPolicy": if owner.ends_with("Set") { "Always" } else { "Never" },
                "terminationGracePeriodSeconds": 15 * rng.u32(1..=8),
            },
        });
        describe(&mut template["metadata"], &name, rng);
        place(&mut template["spec"], &name, rng);
        for nth in 0..rng.u32(..4) {
            let noun = rng.noun();
            mount(&mut template, volume(&format!("{noun}-{nth}"), &name, rng), &format!("/etc/{noun}/{nth}"));
        }
        add_helpers(&mut template["spec"], &image, rng);

        let namespace = format!("{team}-{}", rng.word("prod prod staging dev batch"));
        Self { namespace, owner, owner_name, creator, replicas, attached: rng.percent(40), template }
    }
}

fn describe(metadata: &mut Value, name: &str, rng: &mut Rng) {
    if rng.percent(60) {
        metadata["labels"]["app.kubernetes.io/managed-by"] = json!("Helm");
        metadata["labels"]["helm.sh/chart"] = json!(format!("{name}-0.{}.{}", rng.u8(..30), rng.u8(..10)));
        metadata["annotations"]["checksum/config"] = json!(rng.hex(64));
    }
    if rng.percent(50) {
        metadata["annotations"]["prometheus.io/scrape"] = json!("true");
        metadata["annotations"]["prometheus.io/port"] = json!(rng.u16(9000..9200).to_string());
    }
    if rng.percent(20) {
        metadata["annotations"]["kubectl.kubernetes.io/restartedAt"] = json!(format!("{}:00Z", rng.minute()));
    }
}

fn place(spec: &mut Value, name: &str, rng: &mut Rng) {
    let peers = json!({"matchLabels": {"app.kubernetes.io/name": name}});
    if rng.percent(30) {
        let term = json!({"weight": 100, "podAffinityTerm": {"labelSelector": peers, "topologyKey": "kubernetes.io/hostname"}});
        spec["affinity"] = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}});
    }
    if rng.percent(25) {
        spec["topologySpreadConstraints"] = json!([{
            "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": peers,
        }]);
    }
    if rng.percent(35) {
        let pool = rng.word("general memory compute spot gpu arm");
        spec["nodeSelector"] = json!({"pool": pool});
        spec["tolerations"] = json!([{"key": "dedicated", "value": pool, "effect": "NoSchedule"}]);
    }
    if rng.percent(50) {
        spec["securityContext"] =
            json!({"runAsNonRoot": true, "runAsUser": rng.u16(1000..), "fsGroup": rng.u16(1000..)});
    }
}

fn main_container(role: &str, image: &str, rng: &mut Rng) -> Value {
    let settings = if rng.percent(15) { rng.u32(15..50) } else { rng.u32(..12) };
    let mut container = container(role, image, settings, rng);
    if rng.percent(75) {
        container["ports"] = json!([{"name": "http", "containerPort": rng.u16(3000..9000)}]);
        for probe in ["readinessProbe", "livenessProbe", "startupProbe"].into_iter().take(rng.u8(..=3).into()) {
            let path = rng.word("/healthz /ready /actuator/health /ping /-/healthy");
            container[probe] = json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": rng.u8(2..30)});
        }
    }
    if rng.percent(45) {
        let flag = |_| format!("--{}-{}={}", rng.noun(), rng.word("limit workers interval retries"), rng.u16(1..500));
        container["args"] = (0..4).map(flag).collect();
    }
    if rng.percent(45) {
        container["securityContext"] = json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": rng.bool(), "capabilities": {"drop": ["ALL"]}});
    }
    container
}

fn add_helpers(spec: &mut Value, image: &str, rng: &mut Rng) {
    for (name, chance, settings) in [("mesh-proxy", 20, 14), ("log-shipper", 12, 4), ("sql-proxy", 6, 2)] {
        if rng.percent(chance) {
            // A sidecar is much the same wherever it is injected.
            let release = rng.u64(..3);
            let image = format!("registry.example.com/infra/{name}:1.{}.0", 20 + release);
            push(
                &mut spec["containers"],
                container(name, &image, settings, &mut Rng::with_seed(release + u64::from(chance))),
            );
        }
    }
    if rng.percent(20) {
        let mut init = container("migrate", image, 3, rng);
        init["command"] =
            json!(["sh", "-c", format!("until nc -z {}-db 5432; do sleep 2; done; ./migrate up", rng.noun())]);
        spec["initContainers"] = json!([init]);
    }
}

fn container(name: &str, image: &str, settings: u32, rng: &mut Rng) -> Value {
    let env: BTreeMap<_, _> = (0..settings).map(|_| variable(rng)).collect();
    let memory = 32 * rng.u32(1..64);
    json!({
        "name": name,
        "image": image,
        "env": env.into_values().collect::<Vec<_>>(),
        "resources": {
            "requests": {"cpu": format!("{}m", 10 * rng.u32(1..200)), "memory": format!("{memory}Mi")},
            "limits": {"memory": format!("{}Mi", memory * rng.u32(1..=2))},
        },
    })
}

fn variable(rng: &mut Rng) -> (String, Value) {
    let (noun, setting) = (rng.noun(), rng.word(SETTINGS));
    let name = format!("{}_{setting}", noun.to_uppercase());
    let (key, value) = match setting {
        "TOKEN" | "PASSWORD" => (
            "valueFrom",
            json!({"secretKeyRef": {"name": format!("{noun}-credentials"), "key": setting.to_lowercase()}}),
        ),
        "HOST" => {
            ("valueFrom", json!({"fieldRef": {"fieldPath": rng.word("status.podIP status.hostIP spec.nodeName")}}))
        }
        "URL" => {
            ("value", json!(format!("http://{noun}.{}.svc.cluster.local:{}", rng.word(TEAMS), rng.u16(3000..9000))))
        }
        "ENABLED" => ("value", json!(rng.bool().to_string())),
        "CLIENT_ID" => ("value", json!(rng.uid())),
        "BUCKET" | "TOPIC" | "REGION" => ("value", json!(format!("{}-{noun}-{}", rng.word(TEAMS), rng.hex(6)))),
        _ => ("value", json!(rng.u16(1..10_000).to_string())),
    };
    (name.clone(), json!({"name": name, key: value}))
}

fn volume(name: &str, app: &str, rng: &mut Rng) -> Value {
    match rng.u8(..5) {
        0 | 1 => json!({"name": name, "configMap": {"name": format!("{app}-{name}-{}", rng.suffix(10))}}),
        2 => json!({"name": name, "secret": {"secretName": format!("{app}-{name}")}}),
        3 => json!({"name": name, "emptyDir": {"sizeLimit": format!("{}Gi", rng.u8(1..20))}}),
        _ => json!({"name": name, "hostPath": {"path": format!("/var/lib/{name}"), "type": "DirectoryOrCreate"}}),
    }
}
