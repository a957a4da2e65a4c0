//! No wasted write, and nothing destroyed by accident.

use futures::{StreamExt, stream};
use k8s_openapi::api::{apps::v1::Deployment, networking::v1::Ingress};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use trimtab_cluster::{Cluster, Match};

use crate::support::{Process, Rig, crd, eventually};

const STATUS: &str = "Patch webpages/home/status";

/// Has a quantity and an empty string, neither of which the server stores as sent.
fn rewritten(replicas: u32) -> Value {
    json!({"html": "", "replicas": replicas, "env": [{"name": "A", "value": ""}], "resources": {"limits": {"cpu": "0.5"}}})
}

async fn until_passes(process: &Process, passes: u64) {
    eventually(async || match process.passes().await {
        counted if counted >= passes => Ok(()),
        too_few => Err(too_few),
    })
    .await;
}

async fn a_restart_writes_nothing(rig: Rig, pages: u64) {
    let spec = |at: u64| if at.is_multiple_of(2) { json!({"html": ""}) } else { rewritten(1) };
    let apply = async |at: u64| rig.apply(&format!("page-{at}"), spec(at)).await;
    stream::iter(0..pages).for_each_concurrent(16, apply).await;
    let first = rig.run().await;
    for done in (1..=10).map(|tenth| pages * tenth / 10) {
        until_passes(&first, done).await;
    }
    // A finalizer, three children and a status, and for every other page the record of what was rewritten.
    assert_eq!(rig.take_writes().len() as u64, pages * 5 + pages / 2);
    drop(first);

    let second = rig.run().await;
    until_passes(&second, pages).await;
    assert_eq!((rig.proxy.count(Match::writes()), second.passes().await), (0, pages));
}

#[tokio::test]
async fn a_restart_over_converged_pages_sends_no_write() {
    a_restart_writes_nothing(Rig::new().await, 50).await;
}

#[tokio::test]
#[ignore = "takes a minute or two"]
async fn a_restart_over_a_thousand_converged_pages_sends_no_write() {
    let cluster = Cluster::builder().crd(crd()).start().unwrap();
    a_restart_writes_nothing(Rig::on(&cluster).await, 1000).await;
}

#[tokio::test]
async fn a_change_of_replicas_sends_two_writes() {
    for spec in [|replicas: u32| json!({"html": "", "replicas": replicas}), rewritten] {
        let rig = Rig::new().await;
        let process = rig.run().await;
        rig.apply("home", spec(1)).await;
        until_passes(&process, 1).await;
        rig.take_writes();

        rig.apply("home", spec(3)).await;
        until_passes(&process, 2).await;
        assert_eq!(rig.take_writes(), ["Apply deployments/home", STATUS]);
        assert_eq!(deployments(&rig).get("home").await.unwrap().spec.unwrap().replicas, Some(3));
    }
}

fn deployments(rig: &Rig) -> Api<Deployment> {
    Api::namespaced(rig.client.clone(), &rig.namespace)
}

/// Says that the Deployment's one Pod is of its present spec, and whether it is ready.
async fn report(rig: &Rig, ready: bool) {
    let (generation, ready) = (deployments(rig).get("home").await.unwrap().metadata.generation, u8::from(ready));
    let patch = Patch::Merge(json!({"status": {"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1,
        "readyReplicas": ready, "availableReplicas": ready}}));
    deployments(rig).patch_status("home", &PatchParams::default(), &patch).await.unwrap();
}

#[tokio::test]
async fn removing_the_host_removes_the_ingress_and_an_unready_deployment_never_does() {
    let rig = Rig::new().await;
    let ingresses = Api::<Ingress>::namespaced(rig.client.clone(), &rig.namespace);
    let process = rig.run().await;
    rig.apply("home", json!({"html": "", "host": "example.com"})).await;
    rig.until_reason("home", "Progressing").await;
    assert_eq!(ingresses.get_opt("home").await.unwrap(), None);

    report(&rig, true).await;
    rig.until_reason("home", "Reconciled").await;
    let ingress = ingresses.get("home").await.unwrap();

    report(&rig, false).await;
    rig.until_reason("home", "Progressing").await;
    drop(process);
    let process = rig.run().await;
    until_passes(&process, 1).await;
    assert_eq!(ingresses.get("home").await.unwrap(), ingress);
    rig.take_writes();

    rig.apply("home", json!({"html": ""})).await;
    until_passes(&process, 2).await;
    assert_eq!(rig.take_writes(), ["Delete ingresses/home", STATUS]);
    assert_eq!(ingresses.get_opt("home").await.unwrap(), None);
}
