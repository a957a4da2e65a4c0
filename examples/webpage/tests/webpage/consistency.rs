//! What a page costs, in passes and in writes.

use std::fmt::Debug;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
    core::NamespaceResourceScope,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::{Process, Rig, eventually};

const SENTINEL: &str = "sentinel";

trait Child: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned {}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned> Child for K {}

/// Counts passes and writes without waiting for nothing to happen.
///
/// A watch delivers in order. So once the operator has reacted to a change that a second page suffers on each watch,
/// it has judged all that came before. Each such change costs one pass, which is left out of the count.
struct Meter {
    rig: Rig,
    process: Process,
    passes: u64,
}

impl Meter {
    async fn start() -> Self {
        let rig = Rig::new().await;
        let process = rig.run().await;
        rig.apply(SENTINEL, json!({"html": ""})).await;
        rig.until_reason(SENTINEL, "Progressing").await;
        Self { rig, process, passes: 1 }
    }

    /// Asserts what has happened since the last call.
    async fn expect(&mut self, passes: u64, writes: &[&str]) {
        self.passes += passes;
        self.lose_and_regain::<ConfigMap>().await;
        self.lose_and_regain::<Deployment>().await;
        self.lose_and_regain::<Service>().await;
        self.rig.apply(SENTINEL, json!({"html": self.passes.to_string()})).await;
        self.rig.until_reason(SENTINEL, "Progressing").await;
        self.count_sentinel_pass().await;

        let mut sent = self.rig.take_writes();
        sent.retain(|write| !write.contains(SENTINEL));
        assert_eq!(sent, writes);
    }

    async fn lose_and_regain<K: Child>(&mut self) {
        self.api::<K>().delete(SENTINEL, &Default::default()).await.unwrap();
        eventually(async || self.api::<K>().get(SENTINEL).await).await;
        self.count_sentinel_pass().await;
    }

    async fn count_sentinel_pass(&mut self) {
        self.passes += 1;
        let counted = eventually(async || match self.process.passes().await {
            counted if counted >= self.passes => Ok(counted),
            too_few => Err(too_few),
        });
        assert_eq!(counted.await, self.passes);
    }

    fn api<K: Child>(&self) -> Api<K> {
        Api::namespaced(self.rig.client.clone(), &self.rig.namespace)
    }

    async fn annotate<K: Child>(&self) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"example.com/theirs": "yes"}}}));
        self.api::<K>().patch("home", &PatchParams::default(), &patch).await.unwrap();
    }

    async fn report(&self, status: Value) {
        let patch = Patch::Merge(json!({ "status": status }));
        self.api::<Deployment>().patch_status("home", &PatchParams::default(), &patch).await.unwrap();
    }

    async fn set_footer(&self, footer: &str) {
        let (metadata, data) = (json!({"name": "footer"}), json!({ "footer": footer }));
        let map = Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
        self.api::<ConfigMap>().patch("footer", &PatchParams::apply("test"), &map).await.unwrap();
    }

    async fn html(&self) -> String {
        self.api::<ConfigMap>().get("home").await.unwrap().data.unwrap()["index.html"].clone()
    }
}

const FINALIZER: &str = "Patch webpages/home";
const CONTENT: &str = "Apply configmaps/home";
const SERVER: &str = "Apply deployments/home";
const SERVICE: &str = "Apply services/home";
const STATUS: &str = "Patch webpages/home/status";

#[tokio::test]
async fn a_new_page_costs_one_pass_and_five_writes_and_what_it_does_not_read_costs_nothing() {
    let mut meter = Meter::start().await;
    meter.rig.apply("home", json!({"html": "hello", "replicas": 2})).await;
    meter.rig.until_reason("home", "Progressing").await;
    meter.expect(1, &[FINALIZER, CONTENT, SERVER, SERVICE, STATUS]).await;

    meter.annotate::<ConfigMap>().await;
    meter.annotate::<Deployment>().await;
    meter.annotate::<Service>().await;
    meter.expect(0, &[]).await;

    meter.report(json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "unavailableReplicas": 2})).await;
    meter.report(json!({"collisionCount": 1})).await;
    meter.expect(0, &[]).await;

    meter.report(json!({"readyReplicas": 1})).await;
    meter.expect(1, &[STATUS]).await;
    assert_eq!(meter.rig.pages.get("home").await.unwrap().data["status"]["readyReplicas"], 1);
}

#[tokio::test]
async fn an_annotation_on_a_ready_deployment_costs_nothing_but_a_new_spec_or_a_lost_pod_counts() {
    let mut meter = Meter::start().await;
    meter.rig.apply("home", json!({"html": "hello"})).await;
    meter.rig.until_reason("home", "Progressing").await;
    let counts = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    meter.report(counts).await;
    meter.expect(2, &[FINALIZER, CONTENT, SERVER, SERVICE, STATUS, STATUS]).await;
    meter.report(json!({"observedGeneration": 1})).await;
    meter.expect(1, &[STATUS]).await;

    meter.annotate::<Deployment>().await;
    meter.expect(0, &[]).await;
    meter.report(json!({"observedGeneration": 2})).await;
    meter.expect(0, &[]).await;

    let slower = Patch::Merge(json!({"spec": {"minReadySeconds": 1}}));
    meter.api::<Deployment>().patch("home", &PatchParams::default(), &slower).await.unwrap();
    meter.expect(1, &[STATUS]).await;
    meter.report(json!({"observedGeneration": 3})).await;
    meter.expect(1, &[STATUS]).await;
    meter.report(json!({"availableReplicas": 0})).await;
    meter.expect(1, &[STATUS]).await;
    meter.rig.until_reason("home", "Progressing").await;
}

#[tokio::test]
async fn a_footer_that_appears_or_changes_later_is_followed() {
    let mut meter = Meter::start().await;
    meter.rig.apply("home", json!({"html": "hello", "footerFrom": "footer"})).await;
    meter.rig.until_reason("home", "NotFound").await;
    meter.expect(1, &[FINALIZER, STATUS]).await;

    meter.set_footer(" world").await;
    meter.expect(1, &[CONTENT, SERVER, SERVICE, STATUS]).await;
    assert_eq!(meter.html().await, "hello world");

    meter.set_footer(" again").await;
    meter.expect(1, &[CONTENT]).await;
    assert_eq!(meter.html().await, "hello again");
}
