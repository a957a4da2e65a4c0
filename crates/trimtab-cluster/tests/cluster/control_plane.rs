use std::pin::pin;

use futures::TryStreamExt;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, Pod, Secret},
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
        WatchEvent, WatchParams,
    },
    config::Kubeconfig,
};
use serde_json::{Value, json};
use trimtab_cluster::{Cluster, Error, Proxy, install_crd};

use crate::support::{CLUSTER, create, eventually, exists, namespace, object, soon, stalls, status_code};

fn pod_spec() -> Value {
    json!({ "nodeName": "nowhere", "containers": [{ "name": "main", "image": "none" }] })
}

async fn create_pod(pods: &Api<Pod>, name: &str) {
    let pod = object(json!({ "metadata": { "name": name }, "spec": pod_spec() }));
    pods.create(&PostParams::default(), &pod).await.unwrap();
}

async fn phase(pods: &Api<Pod>, name: &str) -> String {
    pods.get(name).await.unwrap().status.unwrap().phase.unwrap()
}

async fn roll_out(client: &Client) {
    let deployments = Api::<Deployment>::default_namespaced(client.clone());
    let labels = json!({ "app": "web" });
    let deployment = object(json!({
        "metadata": { "name": "web" },
        "spec": {
            "replicas": 2,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod_spec() },
        },
    }));
    deployments.create(&PostParams::default(), &deployment).await.unwrap();
    eventually(async || deployments.get("web").await.unwrap().status.unwrap().available_replicas == Some(2)).await;
}

#[tokio::test]
async fn a_user_has_only_the_rights_that_rbac_grants() {
    let admin = namespace("rbac").await;
    let alice = Client::try_from(CLUSTER.config_for("alice")).unwrap();
    let (maps, all) = (Api::<ConfigMap>::namespaced(alice.clone(), "rbac"), ListParams::default());
    assert_eq!(status_code(maps.list(&all).await), Some(403));

    let role = object(json!({
        "metadata": { "name": "reader" },
        "rules": [{ "apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"] }],
    }));
    let binding = object(json!({
        "metadata": { "name": "reader" },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader" },
        "subjects": [{ "kind": "User", "name": "alice" }],
    }));
    Api::<Role>::default_namespaced(admin.clone()).create(&PostParams::default(), &role).await.unwrap();
    Api::<RoleBinding>::default_namespaced(admin).create(&PostParams::default(), &binding).await.unwrap();

    eventually(async || maps.list(&all).await.is_ok()).await;
    assert_eq!(status_code(Api::<Secret>::namespaced(alice, "rbac").list(&all).await), Some(403));
}

#[tokio::test]
async fn the_kubeconfig_file_gives_access() {
    let config = Config::try_from(Kubeconfig::read_from(CLUSTER.kubeconfig()).unwrap()).unwrap();
    Api::<Namespace>::all(Client::try_from(config).unwrap()).get("kube-system").await.unwrap();
}

#[tokio::test]
async fn a_watch_needs_no_list_before_it() {
    let maps = Api::default_namespaced(namespace("bare-watch").await);
    create(&maps, "a").await.unwrap();
    for version in ["0", ""] {
        let mut events = pin!(maps.watch(&WatchParams::default(), version).await.unwrap());
        let first = soon(events.try_next()).await.unwrap();
        assert!(matches!(first, Some(WatchEvent::Added(_))), "from {version:?}: {first:?}");
    }
}

#[tokio::test]
async fn a_deployment_rolls_out_and_its_pods_go_with_it() {
    let client = namespace("rollout").await;
    roll_out(&client).await;

    Api::<Deployment>::default_namespaced(client.clone()).delete("web", &DeleteParams::background()).await.unwrap();
    let pods = Api::<Pod>::default_namespaced(client);
    eventually(async || pods.list(&ListParams::default()).await.unwrap().items.is_empty()).await;
}

#[tokio::test]
async fn pods_stay_pending_while_the_kubelet_is_switched_off() {
    let client = namespace("kubelet-off").await;
    let switch = async |value: Value| {
        let patch = Patch::Merge(json!({ "metadata": { "labels": { "cluster.trimtab.rs/kubelet": value } } }));
        Api::<Namespace>::all(client.clone()).patch("kubelet-off", &PatchParams::default(), &patch).await.unwrap();
    };
    let off = Api::default_namespaced(client.clone());
    let on = Api::default_namespaced(namespace("kubelet-on").await);

    switch(json!("off")).await;
    create_pod(&off, "first").await;
    // Both the watch and a list put this Pod after the first.
    create_pod(&on, "second").await;
    eventually(async || phase(&on, "second").await == "Running").await;
    assert_eq!(phase(&off, "first").await, "Pending");

    switch(Value::Null).await;
    eventually(async || phase(&off, "first").await == "Running").await;
}

#[tokio::test]
async fn every_served_version_answers_once_a_crd_is_installed() {
    let mut config = CLUSTER.config();
    config.default_retry = false;
    let client = Client::try_from(config).unwrap();
    let version = |name: &str, served: bool| {
        let schema = json!({ "openAPIV3Schema": { "type": "object" } });
        json!({ "name": name, "served": served, "storage": name == "v1", "schema": schema })
    };
    let crd = object(json!({
        "metadata": { "name": "widgets.example.com" },
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": { "kind": "Widget", "plural": "widgets" },
            "versions": [version("v1", true), version("v2", true), version("v3", false)],
        },
    }));
    install_crd(&client, &crd).await.unwrap();

    for version in ["v1", "v2"] {
        let widgets = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", version, "Widget"));
        Api::<DynamicObject>::all_with(client.clone(), &widgets).list(&ListParams::default()).await.unwrap();
    }
}

#[test]
fn a_component_that_dies_is_named_with_its_last_words() {
    let error = Cluster::builder().api_server_arg("--no-such-flag").start().unwrap_err();
    assert!(matches!(error, Error::Exited { component: "kube-apiserver", .. }), "{error}");
    let message = error.to_string();
    assert!(message.contains("unknown flag: --no-such-flag") && !message.contains('\n'), "{message}");
}

/// One test, because each disruption needs a cluster that nobody else is using.
#[tokio::test]
async fn the_cluster_survives_a_freeze_a_restart_and_a_restore() {
    let cluster = Cluster::builder().controllers(true).start().unwrap();
    // A new client each time, since this runtime is blocked while the old connections die.
    let maps = || Api::<ConfigMap>::default_namespaced(cluster.client().unwrap());
    let version = |map: ConfigMap| map.resource_version().unwrap().parse::<u64>().unwrap();

    let api = maps();
    let frozen = cluster.freeze_etcd().unwrap();
    let mut write = pin!(create(&api, "thawed"));
    cluster.snapshot().unwrap();
    assert!(stalls(&mut write).await, "a snapshot must not end the freeze");
    drop(frozen);
    soon(write).await.unwrap();

    create(&api, "kept").await.unwrap();
    let snapshot = cluster.snapshot().unwrap();
    for n in 0..100 {
        create(&api, &format!("filler-{n}")).await.unwrap();
    }
    let lost = version(create(&api, "lost").await.unwrap());

    let proxy = Proxy::start(cluster.config()).await.unwrap();
    // Raw, because kube's typed stream does not tell a truncated watch from one that has ended.
    let watch = http::Request::get("/api/v1/secrets?watch=true").body(kube::client::Body::empty()).unwrap();
    let events = proxy.client().unwrap().send(watch).await.unwrap().into_body();
    cluster.restart_api_server().unwrap();
    assert!(soon(events.collect_bytes()).await.is_err(), "a crash must not pass for a clean end behind the proxy");
    assert!(exists(&maps(), "lost").await);

    cluster.restore(&snapshot).unwrap();
    assert!(exists(&maps(), "kept").await);
    assert!(!exists(&maps(), "lost").await);
    assert!(version(create(&maps(), "later").await.unwrap()) < lost);
    roll_out(&cluster.client().unwrap()).await;
}
