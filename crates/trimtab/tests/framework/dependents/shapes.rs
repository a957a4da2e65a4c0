//! Objects that the server does not store quite as they are sent, and others that look as if it might not.

use serde_json::{Value, from_value, json};

use super::{
    kit::{Home, NONE, maker},
    objects::*,
};
use crate::support::Widget;

fn limits(limits: Value) -> Value {
    json!({"resources": {"limits": limits}})
}

fn in_spec(object: Value, spec: Value) -> Value {
    with(object, json!({ "spec": spec }))
}

fn in_pod(spec: Value) -> Value {
    in_spec(deployment(json!({})), json!({"template": {"spec": spec}}))
}

fn with_metadata(metadata: Value) -> Value {
    with(map(json!({"a": "b"})), json!({ "metadata": metadata }))
}

/// Each takes one write.
fn stored_as_sent() -> Vec<(&'static str, Value)> {
    let both = json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]});
    vec![
        ("plain", map(json!({"a": "b"}))),
        ("bare", object("v1", "ConfigMap", json!({}))),
        ("empty-value", map(json!({"a": ""}))),
        ("odd-keys", map(json!({"a.b": "\"\n<é>", "f": "k:{}"}))),
        ("escaped-item-key", deployment(json!({"env": [{"name": "<a&\"b\\>", "value": "\u{1}"}]}))),
        ("crd-escapes", gizmo("v1", json!({"set": ["<é>", "\"\\"], "free": {"z<": 1, "é": {"&": 2}, "a\n": 3}}))),
        ("crd-numbers", gizmo("v1", json!({"free": {"a": i64::MAX, "b": -1e-7, "c": 1e20, "d": [2.0, 0.25]}}))),
        ("binary", object("v1", "ConfigMap", json!({"binaryData": {"a": "AAE="}}))),
        ("empty-metadata", with_metadata(json!({"labels": {}, "finalizers": [], "creationTimestamp": null}))),
        ("copied-identity", with_metadata(json!({"uid": "1", "resourceVersion": "2", "generation": 3}))),
        ("string-data", secret(json!({"stringData": {"a": "plain"}, "data": {"a": "b2xk", "b": "Yg=="}}))),
        ("empty-string-data", secret(json!({"stringData": {}}))),
        ("no-spec", object("v1", "ServiceAccount", json!({"automountServiceAccountToken": false}))),
        ("atomic-rules", object("rbac.authorization.k8s.io/v1", "Role", json!({"rules": [rule]}))),
        ("defaulted-key", service(json!({}))),
        ("two-protocols", service(json!({ "ports": both }))),
        ("node-port", service(json!({"type": "NodePort"}))),
        ("headless", service(json!({"clusterIP": "None"}))),
        ("defaults-beside", deployment(json!({"ports": [{"containerPort": 80}]}))),
        ("canonical", deployment(limits(json!({"cpu": "500m"})))),
        ("empty-struct", deployment(json!({"resources": {}}))),
        ("empty-dir", in_pod(json!({"volumes": [{"name": "a", "emptyDir": {}}]}))),
        ("with-status", with(deployment(json!({})), json!({"status": {"replicas": 7}}))),
        ("generated-selector", in_spec(job(json!({})), json!({"suspend": true}))),
        ("crd-default", gizmo("v1", json!({"size": "0.5"}))),
        ("crd-defaulted-key", gizmo("v1", json!({"keyed": [{"port": 1}, {"port": 1, "protocol": "UDP"}]}))),
        ("crd-set", gizmo("v1", json!({"set": ["b", "a"]}))),
        ("crd-float", gizmo("v1", json!({"ratio": 1.0, "free": {"big": 1e21, "small": 0.1}}))),
        ("crd-free-form", gizmo("v1", json!({"free": {"a": {}, "b": [], "c": [{"d": null}], "e": {"f": 1}}}))),
        ("crd-empty-keyed", gizmo("v1", json!({"keyed": [], "set": []}))),
    ]
}

/// Each takes a second write, which records what the server made of the first.
fn rewritten() -> Vec<(&'static str, Value)> {
    let field_ref = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    let claims = json!([{"metadata": {"name": "data"}, "spec": claim("1Gi")["spec"]}]);
    let backend = json!({"service": {"name": "a", "port": {"number": 80}}});
    let paths = json!([{"path": "", "pathType": "ImplementationSpecific", "backend": backend}]);
    let nightly =
        json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job(limits(json!({"cpu": "2000m"})))["spec"]}});
    let binding = json!({"roleRef": {"kind": "Role", "name": "a"}, "subjects": [{"kind": "User", "name": "a"}]});
    let policy = json!({"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]});
    vec![
        ("decimal", deployment(limits(json!({"cpu": "0.5"})))),
        ("number", deployment(limits(json!({"cpu": 0.1})))),
        ("mebibytes", deployment(limits(json!({"memory": "1024Mi"})))),
        ("empty-string", deployment(json!({"env": [{"name": "A", "value": ""}]}))),
        ("empty-list", deployment(json!({"args": []}))),
        ("empty-keyed-list", deployment(json!({"env": []}))),
        ("empty-atomic-map", in_pod(json!({"nodeSelector": {}}))),
        ("false", in_pod(json!({"hostNetwork": false}))),
        ("zero", in_spec(deployment(json!({})), json!({"minReadySeconds": 0}))),
        ("empty-becomes-default", deployment(json!({"imagePullPolicy": ""}))),
        ("empty-struct-filled", in_spec(deployment(json!({})), json!({"strategy": {}}))),
        ("field-ref", deployment(json!({ "env": [field_ref] }))),
        (
            "claim-templates",
            in_spec(workload("StatefulSet", json!({})), json!({"replicas": 0, "volumeClaimTemplates": claims})),
        ),
        ("daemon-quantity", workload("DaemonSet", limits(json!({"cpu": "1000m"})))),
        ("cron-quantity", object("batch/v1", "CronJob", json!({ "spec": nightly }))),
        ("claim-quantity", claim("1024Mi")),
        ("target-port", service(json!({"ports": [{"port": 80, "targetPort": 0}]}))),
        ("allocated", service(json!({"clusterIP": ""}))),
        (
            "empty-path",
            object("networking.k8s.io/v1", "Ingress", json!({"spec": {"rules": [{"http": {"paths": paths}}]}})),
        ),
        ("atomic-ports", object("networking.k8s.io/v1", "NetworkPolicy", json!({ "spec": policy }))),
        ("atomic-subjects", object("rbac.authorization.k8s.io/v1", "RoleBinding", binding)),
        ("empty-data", map(json!({}))),
        ("secret-type", secret(json!({"type": "", "stringData": {"a": "b"}}))),
        ("crd-atomic", gizmo("v1", json!({"atomic": [{"port": 1}]}))),
        ("crd-null", gizmo("v1", json!({"mode": null}))),
    ]
}

async fn each_takes(writes: usize, shapes: Vec<(&str, Value)>) {
    let (home, controller) = (Home::new().await, || maker(shapes.iter().map(|(_, shape)| shape)));
    for (name, shape) in &shapes {
        home.ask(name, "", &[shape]).await;
    }
    let operator = home.run(controller()).await;

    let (sent, mut wrong) = (home.writes(&operator).await, Vec::new());
    for (name, shape) in &shapes {
        let count = sent.iter().filter(|write| write.ends_with(&format!("/{name}"))).count();
        let exists = !home.at(shape, name).get().await.is_null();
        wrong.extend((count != writes || !exists).then(|| format!("{name}: {count} writes, exists: {exists}")));
    }
    assert_eq!(wrong, NONE);
    assert_eq!(sent.len(), writes * shapes.len());
    home.assert_quiet(operator, controller()).await;
}

#[tokio::test]
async fn a_shape_that_is_stored_as_sent_takes_one_write_ever() {
    each_takes(1, stored_as_sent()).await;
}

#[tokio::test]
async fn a_shape_that_the_server_rewrites_takes_two_writes_ever() {
    each_takes(2, rewritten()).await;
}

#[tokio::test]
async fn a_change_beside_a_rewritten_field_takes_one_write_and_a_change_to_it_is_never_missed() {
    let sized = |size: i64, atomic: Value| gizmo("v1", json!({"size": size, "atomic": atomic}));
    let (home, first) = (Home::new().await, sized(1, json!([{"port": 1}])));
    home.ask("a", "", &[&first]).await;
    let operator = home.run(maker([&first])).await;
    home.writes(&operator).await;

    let tcp = |port: i64| json!([{"port": port, "protocol": "TCP"}]);
    for (child, writes, stored) in [
        (sized(2, json!([{"port": 1}])), 1, tcp(1)),
        (sized(2, json!([{"port": 2}])), 2, tcp(2)),
        (sized(2, tcp(3)), 1, tcp(3)),
        (sized(2, json!([{"port": 2}])), 1, tcp(2)),
        (sized(2, json!([])), 1, json!([])),
    ] {
        home.ask("a", "", &[&child]).await;
        assert_eq!(home.writes(&operator).await.len(), writes, "{child}");
        assert_eq!(home.at(&child, "a").get().await["spec"]["atomic"], stored);
    }
}

#[tokio::test]
async fn text_that_yaml_would_refuse_or_fold_is_stored_as_it_is() {
    let home = Home::new().await;
    let operator = home.run(maker([&map(json!({}))])).await;
    for odd in ['\u{85}', '\u{2028}', '\u{2029}', '\u{7f}', '\u{80}', '\u{9f}', '\u{feff}', '\u{ffff}', '\u{1f980}'] {
        let (name, child) = (format!("u{:x}", u32::from(odd)), map(json!({"a": format!("a {odd} \\{odd}")})));
        home.create(Widget::new(&name, from_value(json!({"items": [child.to_string()]})).unwrap())).await;
        assert_eq!(home.writes(&operator).await, [format!("Apply configmaps/{name}")]);
        assert_eq!(home.at(&child, &name).get().await["data"], child["data"]);
    }
}
