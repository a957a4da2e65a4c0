//! External resources under crashes, lost answers and creates that land late.

use std::time::{Duration, SystemTime};

use futures::future::{join_all, try_join};
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab::{Cleanup, Context, Controller, Done, Election, Operator};
use trimtab_cluster::{Fault, Match};

use super::cloud::{Cloud, HOUR, MOMENT, widget};
use crate::support::{Notes, Rig, Running, Widget, eventually, in_time};

fn start(rig: &Rig, cloud: &Cloud) -> Running {
    rig.spawn(Operator::new("test").controller(cloud.controller()))
}

/// A create, an update and a delete, each after a look-up, and each call with a beginning and an end.
const POINTS: usize = 12;

/// Lives one life, in which the operator dies at `point`. With `abandon`, the primary is deleted while it is down.
async fn live(point: usize, abandon: bool) {
    let (rig, cloud) = (Rig::new().await, Cloud::new(MOMENT, HOUR));
    cloud.inside().hang_in = Some(point);
    let (mut operator, mut crashed) = (start(&rig, &cloud), false);

    for value in [Some("one"), Some("two"), None] {
        match value {
            Some("one") => drop(rig.create(widget("one", &["x"])).await),
            Some(value) => drop(rig.patch::<Widget>("a", json!({"spec": {"value": value}})).await),
            None => rig.delete::<Widget>("a").await,
        }
        let is_over = async || match rig.get::<Widget>("a").await {
            Some(widget) => value.is_some() && widget.reason() == Some("Reconciled"),
            None => true,
        };
        eventually(async || (is_over().await || cloud.inside().hung).then_some(()).ok_or(point)).await;
        if cloud.inside().hung {
            drop(operator);
            (cloud.inside().hung, crashed) = (false, true);
            if abandon {
                rig.delete::<Widget>("a").await;
            }
            operator = start(&rig, &cloud);
            if abandon {
                break;
            }
            eventually(async || is_over().await.then_some(()).ok_or(point)).await;
        }
        assert_eq!(cloud.disks(), value.map(|value| format!("x={value}")).unwrap_or_default(), "point {point}");
    }
    rig.until_gone::<Widget>("a").await;
    assert_eq!((&*cloud.disks(), crashed), ("", point < POINTS), "point {point}");
    assert!(cloud.inside().created <= 1, "point {point}");
}

#[tokio::test]
async fn a_crash_before_or_after_any_call_makes_no_duplicate() {
    join_all((0..=POINTS).map(|point| live(point, false))).await;
}

#[tokio::test]
async fn a_crash_before_or_after_any_call_leaks_nothing_though_the_primary_is_deleted_meanwhile() {
    join_all((0..POINTS).map(|point| live(point, true))).await;
}

#[tokio::test]
async fn nothing_is_created_until_the_intent_is_known_to_be_stored() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(MOMENT, HOUR));
    let intent = || Match::writes().body_contains("external.trimtab.rs");
    let refused = rig.proxy.inject(intent(), Fault::status(403));
    let _operator = start(&rig, &cloud);
    rig.create(widget("one", &["x"])).await;
    in_time(refused.hit_times(2)).await;

    let held = rig.proxy.hold_response(intent());
    drop(refused);
    in_time(held.arrived()).await;
    assert_eq!(cloud.inside().created, 0);

    held.reset();
    rig.until("a", |widget: &Widget| widget.seen() == Some("[1]")).await;
    assert_eq!(cloud.disks(), "x=one");
}

#[tokio::test]
async fn the_settle_time_counts_from_the_create_however_long_its_intent_took_to_store() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(MOMENT, HOUR));
    let held = rig.proxy.hold_response(Match::writes().body_contains("external.trimtab.rs"));
    let _operator = start(&rig, &cloud);
    rig.create(widget("one", &["x"])).await;
    in_time(held.arrived()).await;
    tokio::time::sleep(MOMENT).await;
    let released = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    held.release();

    let stored = rig.until("a", |widget: &Widget| widget.seen() == Some("[1]")).await;
    let record: Value = serde_json::from_str(&stored.annotations()["external.trimtab.rs/disks"]).unwrap();
    assert!(u128::from(record["disk"]["x"].as_u64().unwrap()) >= released, "{record} is before {released}");
}

#[tokio::test]
async fn two_applies_of_one_resource_at_once_make_one() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(Duration::ZERO, HOUR));
    let service = cloud.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        let (disks, value) = (cx.external(&service), &widget.spec.value);
        try_join(disks.apply("x", value), disks.apply("x", value)).await.map(|_| Done::new())
    };
    let cleanup = async |_: &Widget, _: &Context<Widget>| Ok(Cleanup::Done);
    rig.create(widget("one", &[])).await;
    let _operator = rig.run(Controller::new("disks", reconcile).finalizer("test.rs/disks", cleanup)).await;
    assert_eq!(cloud.disks(), "x=one");
}

#[tokio::test]
async fn nothing_is_created_for_a_primary_that_was_deleted_as_the_intent_was_sent() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(MOMENT, HOUR));
    let held = rig.proxy.hold_request(Match::writes().body_contains("external.trimtab.rs"));
    let _operator = start(&rig, &cloud);
    rig.create(widget("one", &["x"])).await;
    in_time(held.arrived()).await;

    rig.delete::<Widget>("a").await;
    held.release();
    rig.until_gone::<Widget>("a").await;
    assert_eq!(cloud.inside().created, 0);
}

#[tokio::test]
async fn a_create_that_lands_late_is_neither_repeated_nor_left_behind() {
    for deleted in [false, true] {
        let (rig, cloud) = (Rig::new().await, Cloud::new(HOUR, HOUR));
        cloud.inside().late = Some(Vec::new());
        let operator = start(&rig, &cloud);
        rig.create(widget("one", &["x"])).await;
        rig.until("a", |widget: &Widget| widget.reason() == Some("Creating")).await;
        if deleted {
            rig.delete::<Widget>("a").await;
            rig.until("a", |widget: &Widget| widget.reason() == Some("Terminating")).await;
        }

        drop(operator);
        let late = cloud.inside().late.take().unwrap();
        cloud.inside().disks.extend(late.into_iter().map(|disk| (disk.id, disk)));
        start(&rig, &cloud).settled().await;
        assert_eq!(cloud.disks(), if deleted { "" } else { "x=one" });
        assert_eq!(rig.get::<Widget>("a").await.is_none(), deleted);
        assert_eq!(cloud.inside().created, 1);
    }
}

#[tokio::test]
async fn a_leader_that_stalls_past_its_lease_changes_nothing() {
    const DEADLINE: Duration = Duration::from_secs(4);
    let (rig, cloud, notes) = (Rig::new().await, Cloud::new(HOUR, HOUR), Notes::default());
    rig.create(widget("one", &["x"])).await;
    rig.run(cloud.controller()).await.stop().await;

    let (service, noted) = (cloud.clone(), notes.clone());
    let stalls = async move |_: &Widget, cx: &Context<Widget>| {
        // This blocks the test's only thread, so nothing can renew the Lease or cancel the pass.
        std::thread::sleep(DEADLINE);
        let updated = cx.external(&service).apply("x", &"two".into()).await;
        noted.push(updated.map_or_else(|error| error.to_string(), |disk| disk.value));
        Ok(Done::new())
    };
    let cleanup = async |_: &Widget, _: &Context<Widget>| Ok(Cleanup::Done);
    let controller = Controller::new("disks", stalls).finalizer("test.rs/disks", cleanup);
    let election = Election::new().namespace(&rig.namespace).renew_deadline(DEADLINE);
    let _operator = rig.spawn(Operator::new("test").controller(controller).leader_election(election));

    let answer = eventually(async || notes.take().pop().ok_or(())).await;
    assert_eq!((&*answer, &*cloud.disks()), ("cannot update disk x: the right to write has lapsed", "x=one"));
}
