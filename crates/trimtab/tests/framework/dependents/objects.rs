//! Children as JSON, which can say things that a Rust type cannot.

use kube::Client;
use serde_json::{Value, from_value, json};
use tokio::sync::OnceCell;
use trimtab_cluster::install_crd;

/// `base` with `more` merged into it. Unlike a merge patch, this keeps nulls.
pub(super) fn with(mut base: Value, more: Value) -> Value {
    let (Value::Object(_), Value::Object(members)) = (&base, &more) else { return more };
    for (key, member) in members {
        base[key] = with(base[key].take(), member.clone());
    }
    base
}

pub(super) fn object(api_version: &str, kind: &str, members: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {}}), members)
}

pub(super) fn named(name: &str, object: Value) -> Value {
    with(object, json!({"metadata": {"name": name}}))
}

pub(super) fn map(data: Value) -> Value {
    object("v1", "ConfigMap", json!({ "data": data }))
}

pub(super) fn secret(members: Value) -> Value {
    object("v1", "Secret", members)
}

pub(super) fn service(spec: Value) -> Value {
    object("v1", "Service", json!({"spec": with(json!({"ports": [{"port": 80}]}), spec)}))
}

pub(super) fn claim(size: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    object("v1", "PersistentVolumeClaim", json!({ "spec": spec }))
}

/// A Pod template whose one container has these members too.
pub(super) fn template(container: Value) -> Value {
    json!({"spec": {"containers": [with(json!({"name": "main", "image": "app:1"}), container)]}})
}

/// A workload of the group `apps`, with one replica.
pub(super) fn workload(kind: &str, container: Value) -> Value {
    let template = with(template(container), json!({"metadata": {"labels": {"app": kind}}}));
    object("apps/v1", kind, json!({"spec": {"selector": {"matchLabels": {"app": kind}}, "template": template}}))
}

/// A Deployment that makes no Pods.
pub(super) fn deployment(container: Value) -> Value {
    with(workload("Deployment", container), json!({"spec": {"paused": true, "replicas": 0}}))
}

pub(super) fn job(container: Value) -> Value {
    let template = with(template(container), json!({"spec": {"restartPolicy": "Never"}}));
    object("batch/v1", "Job", json!({"spec": {"template": template, "backoffLimit": 0}}))
}

pub(super) fn gizmo(version: &str, spec: Value) -> Value {
    object(&format!("dependents.trimtab.rs/{version}"), "Gizmo", json!({ "spec": spec }))
}

/// Installs a custom kind with two versions, and with defaults at every depth.
pub(super) async fn install_gizmos(client: &Client) {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let members = json!({"port": {"type": "integer"}, "protocol": {"type": "string", "default": "TCP"}});
    let port = json!({"type": "object", "required": ["port"], "properties": members});
    let keyed = json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["port", "protocol"]});
    let spec = json!({"type": "object", "properties": {
        "mode": {"type": "string", "default": "auto"},
        "size": {"x-kubernetes-int-or-string": true},
        "ratio": {"type": "number"},
        "atomic": {"type": "array", "items": port},
        "keyed": with(json!({"type": "array", "items": port}), keyed),
        "set": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
        "free": free,
    }});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": free}}});
    let versions = ["v1", "v2"].map(|name| {
        json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": {"status": {}}})
    });
    let crd = json!({"metadata": {"name": "gizmos.dependents.trimtab.rs"}, "spec": {
        "group": "dependents.trimtab.rs",
        "names": {"kind": "Gizmo", "plural": "gizmos"},
        "scope": "Namespaced",
        "versions": versions,
    }});
    INSTALLED.get_or_init(async || install_crd(client, &from_value(crd).unwrap()).await.unwrap()).await;
}
