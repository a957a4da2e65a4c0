//! Servers whose history is not one rising line: a restored etcd, and one object at two API versions.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResourceExt, ResourceExt};
use tokio::sync::Notify;
use trimtab::{Context, Filter, Patch, Result, Watch};
use trimtab_cluster::{Cluster, Fault, Match};

use super::kit::{Gadget, GadgetV2, NONE, Passes, describe, label, spec, watches_of, writes_to};
use crate::support::{Rig, Widget, config_map, in_time};

/// Moves the cluster's version on, further than a restart of the API server does.
async fn use_up_versions(rig: &Rig, beyond: u64) -> u64 {
    let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(rig.client.clone());
    let mut version = 0;
    while version <= beyond {
        let patch = kube::api::Patch::Merge(label("filler", &version.to_string()));
        let namespace = namespaces.patch(&rig.namespace, &Default::default(), &patch).await.unwrap();
        version = namespace.resource_version().unwrap().parse().unwrap();
    }
    version
}

#[tokio::test]
async fn a_restored_etcd_is_followed_whether_versions_are_still_behind_or_have_been_used_again() {
    let cluster = Cluster::builder().crd(Widget::crd()).start().unwrap();
    let (mut rig, passes) = (Rig::on(&cluster).await, Passes::default());
    rig.create(Widget::with("a", "saved")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.apply(config_map(&widget.spec.value, "")).await?;
        Ok(widget.spec.value.clone())
    });
    let operator = rig.run(controller.owns::<ConfigMap>()).await;
    let children = async |rig: &Rig| describe(&rig.api().list(&Default::default()).await.unwrap().items);
    let snapshot = cluster.snapshot().unwrap();

    // The restore blocks this thread, so the operator never finds the server away.
    use_up_versions(&rig, use_up_versions(&rig, 0).await + 100).await;
    rig.patch::<Widget>("a", spec("lost")).await;
    assert_eq!(passes.all(&operator).await, ["saved", "lost"]);
    cluster.restore(&snapshot).unwrap();
    rig.client = cluster.client().unwrap();
    assert_eq!(passes.all(&operator).await.last().unwrap(), "saved");
    assert_eq!(children(&rig).await, "saved=");

    rig.patch::<Widget>("a", spec("lost-too")).await;
    assert_eq!(passes.all(&operator).await, ["lost-too"]);
    let reached = use_up_versions(&rig, 0).await;
    let outage = ["widgets", "configmaps"].map(|kind| rig.proxy.inject(Match::any().resource(kind), Fault::reset()));
    cluster.restore(&snapshot).unwrap();
    rig.client = cluster.client().unwrap();
    rig.patch::<Widget>("a", spec("new-history")).await;
    use_up_versions(&rig, reached).await;
    for fault in outage {
        in_time(fault.hit()).await;
    }
    rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    operator.settled().await;
    assert_eq!(children(&rig).await, "new-history=");
}

async fn read_at_v2(cx: &Context<Widget>) -> Result<String> {
    let listed = cx.list(Filter::<GadgetV2>::new()).await?;
    let got = cx.get::<GadgetV2>("g").await?;
    Ok(listed.into_iter().chain(got).map(|gadget| gadget.spec.value).collect::<Vec<_>>().join(" "))
}

#[tokio::test]
async fn a_write_at_one_api_version_is_seen_at_once_at_another() {
    let (rig, passes) = (Rig::with_gadgets().await, Passes::default());
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        match &*widget.spec.value {
            "gone" => drop(cx.remove::<Gadget>("g").await?),
            value => drop(cx.apply(Gadget::with("g", value)).await?),
        }
        read_at_v2(cx).await
    });
    let operator = rig.run(controller.owns::<Gadget>().reads::<GadgetV2>()).await;

    let pause = rig.pause("gadgets");
    rig.create(Widget::with("a", "one")).await;
    assert_eq!(passes.next().await, "one one");
    for (value, seen) in [("two", "two two"), ("gone", "")] {
        rig.patch::<Widget>("a", spec(value)).await;
        assert_eq!(passes.next().await, seen);
    }
    drop(pause);
    assert_eq!(passes.all(&operator).await, NONE);
    assert!(rig.proxy.requests(watches_of("gadgets")).iter().any(|watch| watch.version == "v2"));
}

#[tokio::test]
async fn a_cancelled_write_at_one_api_version_is_seen_at_another() {
    let (rig, passes, cancel) = (Rig::with_gadgets().await, Passes::default(), Arc::new(Notify::new()));
    rig.create(Gadget::with("g", "old")).await;
    let cancelled = cancel.clone();
    let controller = passes.controller(async move |_: &Widget, cx: &Context<Widget>| {
        let gadget = cx.require::<Gadget>("g").await?;
        tokio::select! {
            result = cx.patch(&gadget, Patch::merge(spec("new"))) => drop(result?),
            () = cancelled.notified() => {}
        }
        read_at_v2(cx).await
    });
    let _operator = rig.run(controller.watch(Watch::<Gadget>::new().writable()).reads::<GadgetV2>()).await;

    let _pause = rig.pause("gadgets");
    let _answer = rig.run_into(rig.proxy.hold_response(writes_to("gadgets")), rig.create(Widget::with("a", ""))).await;
    cancel.notify_one();
    assert_eq!(passes.next().await, "new new");
}
