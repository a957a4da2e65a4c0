//! Many primaries. `TRIMTAB_TEST_PRIMARIES` sets how many, and `--nocapture` shows the times.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use tokio::sync::watch;
use trimtab::{Context, Controller, Done};
use trimtab_cluster::Match;

use super::{
    election::{Replica, endless},
    kit::{mirror, operator, own_cluster, until_reconciled},
};
use crate::support::{CLUSTER, Notes, Rig, Running, Widget, eventually, value_of};

async fn create_widgets(rig: &Rig) -> usize {
    let count = std::env::var("TRIMTAB_TEST_PRIMARIES").map_or(100, |count| count.parse().unwrap());
    let create = async |n| drop(rig.create(Widget::with(&format!("w{n}"), "old")).await);
    stream::iter(0..count).for_each_concurrent(16, create).await;
    count
}

async fn settled(operator: &Running, count: usize) {
    let patience = Duration::from_secs(90) + Duration::from_millis(100) * count as u32;
    tokio::time::timeout(patience, operator.monitor.settled()).await.unwrap();
}

#[tokio::test]
async fn an_api_server_restart_loses_nothing_and_causes_no_pass_or_write() {
    let cluster = Arc::new(own_cluster().await);
    let (rig, passes) = (Rig::on(&cluster).await, Notes::default());
    let count = create_widgets(&rig).await;
    let operator = rig.spawn(operator(mirror(&passes)));
    settled(&operator, count).await;
    assert_eq!((passes.take().len(), rig.take_writes().len()), (count, 2 * count));

    // The event of this edit is lost with the server.
    let lag = rig.proxy.pause_watches(Match::any());
    rig.patch::<Widget>("w0", json!({"spec": {"value": "new"}})).await;
    let restarting = cluster.clone();
    tokio::task::spawn_blocking(move || restarting.restart_api_server().unwrap()).await.unwrap();
    rig.proxy.cut_watches(Match::any());
    drop(lag);

    let began = Instant::now();
    rig.until("w0", |map: &ConfigMap| value_of(map) == "new").await;
    println!("{count} primaries: the missed edit was served {:.1?} after the server was back", began.elapsed());
    settled(&operator, count).await;
    assert_eq!(passes.take(), ["w0=new"]);
    assert_eq!(rig.proxy.count(Match::writes().resource("events")), 0);
    assert_eq!(rig.take_writes(), ["Apply configmaps/w0", "Patch widgets/w0/status"]);
}

#[tokio::test]
async fn a_new_object_goes_ahead_of_the_start_up_backlog() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let count = create_widgets(&rig).await;
    // The gate keeps a small backlog from draining before the new object is there.
    let (notes, (open, gate)) = (passes.clone(), watch::channel(false));
    let reconcile = async move |widget: &Widget, _: &Context<Widget>| {
        notes.push(widget.name_any());
        gate.clone().wait_for(|open| *open).await?;
        Ok(Done::new())
    };
    let operator = rig.spawn(operator(Controller::new("backlog", reconcile)));
    eventually(async || operator.monitor.readiness()).await;

    let synced = Instant::now();
    rig.create(Widget::with("young", "")).await;
    operator.until_sum_of(r#"workqueue_depth{controller="backlog",name="backlog",priority="0"}"#, 1.0).await;
    open.send_replace(true);
    until_reconciled(&rig, "young").await;
    println!("{count} primaries: a new one was ready {:.2?} after the caches had synced", synced.elapsed());

    settled(&operator, count).await;
    let order = passes.take();
    assert_eq!(order.len(), count + 1);
    let place = order.iter().position(|name| name == "young").unwrap();
    assert!(place <= 17, "only the 16 that were running, and one turn of the backlog, may come before it: {place}");
}

#[tokio::test]
async fn a_handover_causes_no_write() {
    let rig = Rig::new().await;
    let count = create_widgets(&rig).await;
    let leader = Replica::start(&rig, CLUSTER.config(), endless()).await;
    leader.until_leading(true).await;
    let standby = Replica::start(&rig, CLUSTER.config(), endless()).await;
    settled(&leader.running, count).await;
    standby.running.until_sum_of("trimtab_cache_objects{", 2.0 * count as f64).await;
    // A renewal tells the standby that the leader has lived to see those changes.
    standby.running.until_sum_of(r#"workqueue_depth{controller="mirror",name="mirror",priority="0"}"#, 0.0).await;

    let began = Instant::now();
    leader.running.stop().await;
    rig.create(Widget::with("young", "")).await;
    until_reconciled(&rig, "young").await;
    println!("{count} primaries: a new one was ready {:.2?} after the leader was told to stop", began.elapsed());
    settled(&standby.running, count).await;
    let written: Vec<_> = standby.work().into_iter().filter_map(|write| write.name).collect();
    assert_eq!((written, standby.passes.take().len()), (vec!["young".to_owned(); 2], count + 1));
}
