//! Sharded replicas that are killed, frozen, cut off and replaced while their pages keep changing.

mod audit;
mod full_size;

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use trimtab_cluster::{Fault, Match};

use super::{Replica, holder, in_time};
use crate::support::{Rig, eventually};

/// Enough for each of three replicas to get some, but once in 19,000 runs.
const PAGES: usize = 27;
const SHARDED: &str = "--sharded";
const BRIEF: [&str; 3] = [
    "--leader-election-lease-duration=6s",
    "--leader-election-renew-deadline=4s",
    "--leader-election-retry-period=500ms",
];

async fn start(rig: &Rig, mode: &str) -> Replica {
    Replica::start(rig, &[&BRIEF[..], &[mode]].concat()).await
}

/// Waits until these replicas, and no others, share the work evenly.
async fn until_shared(replicas: &[&Replica]) {
    eventually(async || {
        let held = join_all(replicas.iter().map(|it| it.process.metric("trimtab_shards_held{"))).await;
        let even = held.iter().all(|held| (held - 256.0 / replicas.len() as f64).abs() < 1.0);
        if even && held.iter().sum::<f64>() == 256.0 { Ok(()) } else { Err(held) }
    })
    .await;
}

async fn edit(rig: &Rig, edition: &str) {
    join_all((0..PAGES).map(async |n| rig.apply(&format!("page-{n}"), json!({"html": edition})).await)).await;
}

async fn until_served(rig: &Rig) {
    for n in 0..PAGES {
        rig.until_reason(&format!("page-{n}"), "Progressing").await;
    }
}

async fn edit_and_serve(rig: &Rig, edition: &str) {
    edit(rig, edition).await;
    until_served(rig).await;
}

#[tokio::test]
async fn no_replica_writes_for_a_page_that_it_has_lost_to_a_freeze_a_partition_or_a_kill() {
    let rig = Rig::new().await;
    let (frozen, cut, mut killed) = tokio::join!(start(&rig, SHARDED), start(&rig, SHARDED), start(&rig, SHARDED));
    until_shared(&[&frozen, &cut, &killed]).await;
    edit_and_serve(&rig, "first").await;

    // The answer waits in the socket, so the pass could go on at once when the process thaws.
    let answer = frozen.proxy.hold_response(Match::writes().resource("configmaps"));
    edit(&rig, "while frozen").await;
    in_time(answer.arrived()).await;
    frozen.signal(Signal::STOP);
    answer.release();
    until_shared(&[&cut, &killed]).await;
    edit(&rig, "at the thaw").await;
    frozen.signal(Signal::CONT);
    until_shared(&[&frozen, &cut, &killed]).await;
    until_served(&rig).await;

    // It still gets events, so it goes on trying to write for as long as it believes that it may.
    let partition = cut.proxy.inject(Match::writes(), Fault::reset());
    edit_and_serve(&rig, "while cut off").await;
    until_shared(&[&frozen, &killed]).await;
    let silence = cut.proxy.inject(Match::any(), Fault::swallow());
    edit_and_serve(&rig, "in the silence").await;
    drop((partition, silence));
    cut.proxy.cut_watches(Match::any());
    until_shared(&[&frozen, &cut, &killed]).await;

    edit(&rig, "at the kill").await;
    killed.process.child.kill().await.unwrap();
    edit_and_serve(&rig, "after the kill").await;
    until_shared(&[&frozen, &cut]).await;

    let writes = audit::check(&[&frozen.proxy, &cut.proxy, &killed.proxy]);
    assert!(writes.iter().all(|writes| *writes > 0), "{writes:?}");
}

#[tokio::test]
async fn a_rolling_update_to_sharded_replicas_and_back_never_has_both_kinds_write() {
    let rig = Rig::new().await;
    let stop = async |replica: &mut Replica, edition| {
        edit(&rig, edition).await;
        replica.signal(Signal::TERM);
        assert_eq!(replica.exit_code().await, Some(0));
    };
    let mut old = start(&rig, "--sharded=false").await;
    let (mut first, mut second) = tokio::join!(start(&rig, SHARDED), start(&rig, SHARDED));
    edit_and_serve(&rig, "by the old leader").await;
    assert_eq!((first.work().len(), second.work().len()), (0, 0));

    stop(&mut old, "as it stops").await;
    until_shared(&[&first, &second]).await;
    let back = start(&rig, "--sharded=false").await;
    edit_and_serve(&rig, "by the group").await;
    stop(&mut first, "as one leaves").await;
    until_served(&rig).await;
    assert_eq!((holder(&rig).await.as_str(), back.work().len()), ("shards", 0));

    stop(&mut second, "as the last leaves").await;
    edit_and_serve(&rig, "by the new leader").await;
    let writes = audit::check(&[&old.proxy, &first.proxy, &second.proxy, &back.proxy]);
    assert!(writes.iter().all(|writes| *writes > 0), "{writes:?}");
}
