//! SIGTERM, with a pass in progress.

use rustix::process::Signal;
use serde_json::json;
use trimtab_cluster::{Held, Match};

use super::{ENDLESS, Replica, holder, in_time};
use crate::support::{Rig, get};

/// A leader that has been told to stop, and the write that its pass is waiting for.
async fn draining(rig: &Rig, timeout: &str) -> (Replica, Held) {
    let leader = Replica::start(rig, &[ENDLESS, "--graceful-shutdown-timeout", timeout]).await;
    let write = leader.proxy.hold_request(Match::writes().resource("configmaps"));
    rig.apply("begun", json!({"html": ""})).await;
    in_time(write.arrived()).await;
    leader.signal(Signal::TERM);
    leader.until_logged("stopping").await;
    (leader, write)
}

#[tokio::test]
async fn it_takes_no_new_work_ends_its_passes_releases_the_lease_and_closes_the_probes_last() {
    let rig = Rig::new().await;
    let (mut leader, write) = draining(&rig, "1h").await;
    rig.apply("late", json!({"html": ""})).await;
    in_time(leader.proxy.delivered(Match::any(), |event| event["object"]["metadata"]["name"] == "late")).await;
    let renewals = Match::writes().resource("leases");
    in_time(leader.proxy.wait_for(&renewals, leader.proxy.count(&renewals) + 1)).await;
    assert_ne!(holder(&rig).await, "");

    let release = leader.proxy.hold_request(renewals.body_contains(r#""holderIdentity":"""#));
    write.release();
    in_time(release.arrived()).await;
    assert_eq!(get(leader.process.probes, "/healthz").await.unwrap().0, 200);
    let work = leader.work();
    release.release();

    assert_eq!((leader.exit_code().await, &*holder(&rig).await), (Some(0), ""));
    rig.until_reason("begun", "Progressing").await;
    assert_eq!(leader.work().len(), work.len(), "nothing is written after the release");
    assert!(work.iter().all(|write| write.name.as_deref() == Some("begun")), "{work:#?}");
}

#[tokio::test]
async fn a_pass_that_outlasts_the_deadline_is_cancelled_and_the_lease_is_still_released() {
    let rig = Rig::new().await;
    let (mut leader, _write) = draining(&rig, "500ms").await;
    assert_eq!((leader.exit_code().await, &*holder(&rig).await), (Some(0), ""));
    assert!(leader.process.log().contains("did not end within 500ms"));
}

#[tokio::test]
async fn a_second_signal_ends_it_at_once() {
    let rig = Rig::new().await;
    let (mut leader, _write) = draining(&rig, "1h").await;
    leader.signal(Signal::INT);
    assert_eq!(leader.exit_code().await, Some(1));
    assert!(leader.process.log().ends_with("stopped by a second signal\n"));
}

#[tokio::test]
async fn a_standby_that_is_stopped_writes_nothing() {
    let rig = Rig::new().await;
    let (_leader, mut standby) = (Replica::start(&rig, &[ENDLESS]).await, Replica::start(&rig, &[ENDLESS]).await);
    rig.apply("a", json!({"html": ""})).await;
    rig.until_reason("a", "Progressing").await;
    standby.signal(Signal::TERM);
    assert_eq!((standby.exit_code().await, standby.proxy.count(Match::writes())), (Some(0), 0));
}
