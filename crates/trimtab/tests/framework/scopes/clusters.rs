//! Objects in a second control plane.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Context, Controller, Done, Name, Watch};
use trimtab_cluster::{Cluster, Fault, Match};

use super::{NONE, operator};
use crate::support::{Notes, Rig, Widget, config_map, eventually, value_of};

#[tokio::test]
async fn objects_in_another_cluster_are_followed_repaired_pruned_and_removed() {
    let cluster = tokio::task::spawn_blocking(|| Cluster::builder().start().unwrap()).await.unwrap();
    let (home, edge, passes) = (Rig::new().await, Rig::on(&cluster).await, Notes::default());
    let start = || {
        let (there, passes) = (edge.namespace.clone(), passes.clone());
        let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
            passes.push(widget.name_any());
            let edge = cx.cluster("edge")?;
            let source = edge.require::<ConfigMap>(Name::new("source").namespace(&there)).await?;
            cx.status(|status| status.seen = Some(value_of(&source).into()));
            cx.apply(config_map("local", value_of(&source))).await?;
            for item in &widget.spec.items {
                let mut child = config_map(item, "ours");
                child.metadata.namespace = Some(there.clone());
                edge.apply(child).await?;
            }
            Ok(Done::new())
        };
        let remote = Watch::<ConfigMap>::new().cluster("edge").namespace(&edge.namespace).owned();
        let controller = Controller::new("bridge", reconcile).owns::<ConfigMap>().watch(remote);
        home.spawn(operator(controller).cluster("edge", std::future::ready(edge.proxy.client())))
    };
    let mut widget = Widget::with("a", "");
    widget.spec.items = vec!["x".into(), "y".into()];
    tokio::join!(edge.create(config_map("source", "1")), home.create(widget));

    let forbidden = edge.proxy.inject(Match::any(), Fault::status(403));
    let operator = start();
    eventually(async || match operator.monitor.readiness() {
        Err(problems) if problems.lines().all(|line| line.contains("edge") && line.contains("forbidden")) => Ok(()),
        other => Err(other),
    })
    .await;
    drop(forbidden);
    home.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    assert_eq!(edge.take_writes(), ["Apply configmaps/x", "Apply configmaps/y"]);
    assert!(edge.get::<ConfigMap>("x").await.unwrap().owner_references().is_empty());

    operator.noted(&passes).await;
    edge.patch::<ConfigMap>("x", json!({"metadata": {"annotations": {"foreign": ""}}})).await;
    assert_eq!(operator.noted(&passes).await, NONE);
    edge.patch::<ConfigMap>("source", json!({"data": {"value": "2"}})).await;
    edge.patch::<ConfigMap>("x", json!({"data": {"value": "drift"}})).await;
    operator.settled().await;
    assert_eq!(home.get::<Widget>("a").await.unwrap().seen(), Some("2"));
    assert_eq!(value_of(&home.get("local").await.unwrap()), "2");
    assert_eq!(value_of(&edge.get("x").await.unwrap()), "ours");

    operator.stop().await;
    _ = (home.take_writes(), edge.take_writes());
    let operator = start();
    operator.settled().await;
    assert_eq!([home.take_writes(), edge.take_writes()].concat(), NONE);

    home.patch::<Widget>("a", json!({"spec": {"items": ["x"]}})).await;
    edge.until_gone::<ConfigMap>("y").await;
    home.delete::<Widget>("a").await;
    home.until_gone::<Widget>("a").await;
    assert!(edge.get::<ConfigMap>("x").await.is_none() && edge.get::<ConfigMap>("source").await.is_some());
}
