use tokio::task::JoinHandle;
use trimtab_cluster::{Match, Verb};

use super::Rig;
use crate::support::{create, exists, soon, stalls};

fn spawn_create(rig: &Rig, name: &'static str) -> JoinHandle<kube::Result<()>> {
    let api = rig.proxied.clone();
    tokio::spawn(async move { create(&api, name).await.map(drop) })
}

#[tokio::test]
async fn one_request_is_held_until_it_is_released() {
    let rig = Rig::new("hold-request").await;
    let held = rig.proxy.hold_request(Match::verb(Verb::Create));
    let write = spawn_create(&rig, "held");
    assert_eq!(soon(held.arrived()).await.name.as_deref(), Some("held"));

    soon(create(&rig.proxied, "overtakes")).await.unwrap();
    assert!(!exists(&rig.direct, "held").await);
    held.release();
    soon(write).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_held_response_belongs_to_a_write_that_has_happened() {
    let rig = Rig::new("hold-response").await;
    let held = rig.proxy.hold_response(Match::writes());
    let mut write = spawn_create(&rig, "held");
    assert_eq!(soon(held.arrived()).await.status, Some(201));

    assert!(exists(&rig.direct, "held").await);
    assert!(stalls(&mut write).await);
    drop(held);
    soon(write).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_reset_looks_the_same_whether_or_not_the_write_happened() {
    let rig = Rig::new("hold-reset").await;
    let before = rig.proxy.hold_request(Match::any().name("before"));
    let after = rig.proxy.hold_response(Match::any().name("after"));
    for (held, name, happened) in [(before, "before", false), (after, "after", true)] {
        let write = spawn_create(&rig, name);
        soon(held.arrived()).await;
        held.reset();
        assert!(matches!(soon(write).await.unwrap(), Err(kube::Error::Service(_))));
        assert_eq!(exists(&rig.direct, name).await, happened);
    }
}

#[tokio::test]
async fn a_write_lands_after_its_client_has_hung_up() {
    let rig = Rig::new("hold-late").await;
    let held = rig.proxy.hold_request(Match::writes());
    let write = spawn_create(&rig, "late");
    soon(held.arrived()).await;
    write.abort();
    assert!(stalls(rig.proxy.wait_for(Match::writes(), 1)).await);

    held.release();
    soon(rig.proxy.wait_for(Match::writes(), 1)).await;
    assert!(exists(&rig.direct, "late").await);
}

#[tokio::test]
async fn a_verdict_can_come_before_the_request() {
    let rig = Rig::new("hold-early").await;
    rig.proxy.hold_request(Match::writes()).release();
    rig.proxy.hold_request(Match::writes()).reset();
    soon(create(&rig.proxied, "first")).await.unwrap_err();
    soon(create(&rig.proxied, "first")).await.unwrap();
}
