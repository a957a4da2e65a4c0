//! Many pages and many replicas, with the default times and no proxy in between.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use serde_json::json;
use trimtab_cluster::Cluster;

use crate::support::{CLUSTER, Process, Rig, crd};

const PAGES: usize = 3000;

async fn each(replicas: &[Process], series: &str) -> Vec<usize> {
    join_all(replicas.iter().map(async |replica| replica.metric(series).await as usize)).await
}

/// The figure once `holds` for it. A scrape visits every object, so they are few.
async fn until(replicas: &[Process], series: &str, holds: impl Fn(&[usize]) -> bool) -> Vec<usize> {
    for _ in 0..3000 {
        match each(replicas, series).await {
            figures if holds(&figures) => return figures,
            _ => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
    panic!("gave up waiting for {series}: {:?}", each(replicas, series).await);
}

#[tokio::test]
#[ignore = "takes minutes, and its times hold only for a release build on an idle machine"]
async fn three_replicas_share_three_thousand_pages_and_make_up_for_a_killed_one() {
    let cluster = tokio::task::spawn_blocking(|| Cluster::builder().crd(crd()).start().unwrap()).await.unwrap();
    let rig = Rig::on(&cluster).await;
    let create = async |n| rig.apply(&format!("page-{n}"), json!({"html": "first"})).await;
    stream::iter(0..PAGES).for_each_concurrent(16, create).await;
    let (pages, passes) = (r#"trimtab_cache_objects{kind="WebPage""#, "controller_runtime_reconcile_total{");
    let is_fair = |each: &[usize]| each.iter().all(|count| (PAGES / 4..=PAGES * 42 / 100).contains(count));

    let (began, args) = (Instant::now(), ["--sharded", "--leader-election-namespace", &rig.namespace]);
    let mut replicas: Vec<_> = (0..3).map(|_| Process::start(cluster.kubeconfig(), &args)).collect();
    join_all(replicas.iter().map(Process::until_ready)).await;
    let shares = until(&replicas, pages, |each| each.iter().sum::<usize>() == PAGES && is_fair(each)).await;
    let shared = began.elapsed();
    let served = until(&replicas, passes, |each| each.iter().zip(&shares).all(|(passes, share)| passes >= share)).await;
    println!("shared as {shares:?} after {shared:.1?}; {served:?} passes after {:.1?}", began.elapsed());

    // Just after a heartbeat is the worst time.
    let heartbeats = r#"rest_client_requests_total{code="200""#;
    let before = each(&replicas[..1], heartbeats).await[0];
    while each(&replicas[..1], heartbeats).await[0] == before {}
    let killed = Instant::now();
    replicas.remove(0).child.kill().await.unwrap();

    let edited: BTreeSet<_> = (0..PAGES).step_by(100).map(|n| format!("page-{n}")).collect();
    join_all(edited.iter().map(|page| rig.apply(page, json!({"html": "second"})))).await;
    tokio::time::sleep_until((killed + Duration::from_secs(10)).into()).await;
    let before: usize = each(&replicas, passes).await.iter().sum();
    until(&replicas, "trimtab_shards_held{", |each| each == [128, 128]).await;
    let taken = killed.elapsed();
    until(&replicas, passes, |each| each.iter().sum::<usize>() >= before + shares[0]).await;
    for page in &edited {
        rig.until_reason(page, "Progressing").await;
    }
    let recovered = killed.elapsed();
    println!("after a kill: taken over in {taken:.1?}, and all {} pages served in {recovered:.1?}", shares[0]);
    assert!(is_fair(&served) && shared.max(recovered) <= Duration::from_secs(20));
}

#[tokio::test]
#[ignore = "a hundred processes need a release build"]
async fn a_hundred_replicas_share_one_lease() {
    let (rig, began) = (Rig::new().await, Instant::now());
    let args = ["--sharded", "--namespace", &rig.namespace, "--leader-election-namespace", &rig.namespace];
    let mut replicas = Vec::new();
    for _ in 0..10 {
        replicas.extend((0..10).map(|_| Process::start(CLUSTER.kubeconfig(), &args)));
        join_all(replicas.iter().rev().take(10).map(Process::until_ready)).await;
        println!("{} are ready after {:.1?}", replicas.len(), began.elapsed());
    }
    let is_even = |held: &[usize]| held.iter().sum::<usize>() == 256 && held.iter().all(|it| (2..=3).contains(it));
    until(&replicas, "trimtab_shards_held{", is_even).await;
    println!("each holds its part after {:.1?}", began.elapsed());
}
