//! Reports on Pods as a kubelet would, without running anything.

use std::{
    pin::pin,
    thread::{self, JoinHandle},
    time::Duration,
};

use futures::TryStreamExt;
use k8s_openapi::{
    api::core::v1::{Namespace, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions, WatchEvent, WatchParams},
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{Result, error::During};

/// Pods stay pending in a namespace that has this label with the value `off`.
const SWITCH_LABEL: &str = "cluster.trimtab.rs/kubelet";
const RELIST_DELAY: Duration = Duration::from_millis(100);

/// Runs on a thread of its own, because a shared cluster outlives the runtime of the test that started it.
pub(super) struct KubeletStandIn {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl KubeletStandIn {
    pub(super) fn start(config: kube::Config) -> Result<Self> {
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("kubelet-stand-in".to_owned()).spawn(move || {
            if let Err(error) = run(config, &stopped) {
                tracing::error!(%error, "the kubelet stand-in could not start, so no Pod will become ready");
            }
        });
        Ok(Self { stop, thread: Some(thread.during("start the kubelet stand-in")?) })
    }
}

impl Drop for KubeletStandIn {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn run(mut config: kube::Config, stop: &CancellationToken) -> Result<()> {
    config.default_retry = false;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().during("start a runtime")?;
    let work = async {
        let client = Client::try_from(config)?;
        // Every hitch is met with a new list, which also covers restarts and restores.
        loop {
            if let Err(error) = follow_pods(&client).await {
                tracing::debug!(%error, "the kubelet stand-in starts over");
            }
            tokio::time::sleep(RELIST_DELAY).await;
        }
    };
    runtime.block_on(stop.run_until_cancelled(work)).unwrap_or(Ok(()))
}

/// Tends all Pods until a watch ends, or a namespace's switch moves and its Pods need another look.
async fn follow_pods(client: &Client) -> kube::Result<()> {
    let (namespaces, pods) = (Api::<Namespace>::all(client.clone()), Api::<Pod>::all(client.clone()));
    let selector = format!("{SWITCH_LABEL}=off");
    let switched_off = namespaces.list(&ListParams::default().labels(&selector)).await?;
    let since = switched_off.metadata.resource_version.unwrap_or_default();
    let params = WatchParams::default().labels(&selector).disable_bookmarks();
    let mut switches = pin!(namespaces.watch(&params, &since).await?);

    let existing = pods.list(&ListParams::default()).await?;
    let since = existing.metadata.resource_version.unwrap_or_default();
    let mut events = pin!(pods.watch(&WatchParams::default(), &since).await?);
    for pod in &existing.items {
        tend(client, pod).await?;
    }
    loop {
        tokio::select! {
            _ = switches.try_next() => return Ok(()),
            event = events.try_next() => match event? {
                Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => tend(client, &pod).await?,
                Some(WatchEvent::Deleted(_) | WatchEvent::Bookmark(_)) => {}
                Some(WatchEvent::Error(_)) | None => return Ok(()),
            },
        }
    }
}

async fn tend(client: &Client, pod: &Pod) -> kube::Result<()> {
    match advance(client, pod).await {
        // Either an event will bring a newer Pod, or this one is refused for good and must not hold up the others.
        Err(kube::Error::Api(status)) if matches!(status.code, 400..429) => Ok(()),
        outcome => outcome,
    }
}

async fn advance(client: &Client, pod: &Pod) -> kube::Result<()> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let api = Api::<Pod>::namespaced(client.clone(), &namespace);
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());

    if let Some(grace_period) = pod.metadata.deletion_grace_period_seconds {
        // A Pod that names a node stays until that node's kubelet confirms that it has stopped.
        if grace_period > 0 {
            let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
            api.delete(&name, &DeleteParams::default().grace_period(0).preconditions(this_pod)).await?;
        }
    } else if phase == Some("Pending") && !is_switched_off(client, &namespace).await? {
        let patch = json!({ "metadata": { "resourceVersion": pod.resource_version() }, "status": running(pod) });
        api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await?;
    }
    Ok(())
}

/// Asks the server, since the event for a new label may arrive after that for a newer Pod.
async fn is_switched_off(client: &Client, namespace: &str) -> kube::Result<bool> {
    let namespace = Api::<Namespace>::all(client.clone()).get(namespace).await?;
    Ok(namespace.labels().get(SWITCH_LABEL).is_some_and(|value| value == "off"))
}

fn running(pod: &Pod) -> Value {
    let now = Time(Timestamp::now());
    let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        .map(|condition| json!({ "type": condition, "status": "True", "lastTransitionTime": now }));
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": true,
            "started": true,
            "restartCount": 0,
            "state": { "running": { "startedAt": now } },
        })
    });
    let containers: Vec<_> = containers.collect();
    json!({ "phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": containers })
}
