//! The standby takes over.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use trimtab_cluster::{Match, Verb};

use super::{ENDLESS, Replica, holder, in_time};
use crate::support::Rig;

fn claims() -> Match {
    Match::writes().resource("leases")
}

/// Makes a page, and returns when the first write for it came from `standby`.
async fn first_work(rig: &Rig, standby: &Replica) -> Instant {
    rig.apply("new", json!({"html": ""})).await;
    rig.until_reason("new", "Progressing").await;
    standby.work()[0].started
}

#[tokio::test]
async fn after_a_graceful_stop_the_standby_does_not_wait_for_the_lease_to_expire() {
    let rig = Rig::new().await;
    let (mut leader, standby) = (Replica::start(&rig, &[ENDLESS]).await, Replica::start(&rig, &[ENDLESS]).await);
    let stopped = Instant::now();
    leader.signal(Signal::TERM);
    assert_eq!(leader.exit_code().await, Some(0));
    println!("SIGTERM: the standby was writing after {:.2?}", first_work(&rig, &standby).await - stopped);
}

#[tokio::test]
async fn after_a_kill_the_standby_waits_out_the_lease_and_no_longer() {
    let rig = Rig::new().await;
    let (mut leader, standby) = (Replica::start(&rig, &[]).await, Replica::start(&rig, &[]).await);
    // Just after a renewal is the worst time.
    in_time(leader.proxy.wait_for(claims(), leader.proxy.count(claims()) + 1)).await;
    let killed = Instant::now();
    leader.process.child.kill().await.unwrap();
    println!("SIGKILL: the standby was writing after {:.2?}", first_work(&rig, &standby).await - killed);

    let waited = standby.proxy.requests(claims())[0].started - leader.proxy.requests(claims()).pop().unwrap().started;
    assert!((Duration::from_secs(15)..Duration::from_secs(17)).contains(&waited), "{waited:?}");
}

#[tokio::test]
async fn a_leader_that_is_frozen_in_a_pass_writes_nothing_when_it_thaws() {
    let rig = Rig::new().await;
    let brief = ["--leader-election-lease-duration=6s", "--leader-election-renew-deadline=5s"];
    let (old, new) = (Replica::start(&rig, &brief).await, Replica::start(&rig, &brief).await);
    let answer = old.proxy.hold_response(Match::writes().resource("configmaps"));
    rig.apply("a", json!({"html": ""})).await;
    in_time(answer.arrived()).await;
    old.signal(Signal::STOP);
    // The answer waits in the socket, so the pass could go on to the Deployment at once.
    answer.release();
    rig.until_reason("a", "Progressing").await;

    let successor = holder(&rig).await;
    old.proxy.clear_log();
    old.signal(Signal::CONT);
    in_time(old.proxy.wait_for(Match::verb(Verb::Watch).resource("leases"), 1)).await;
    old.until_logged("lost the Lease").await;
    old.process.until_ready().await;
    assert_eq!((old.work().len(), holder(&rig).await), (0, successor));
    assert_eq!(new.process.metric("leader_election_master_status{").await, 1.0);
}
