//! Sources on a replica that stands by, leads, and loses its Lease.

use std::time::Duration;

use trimtab::{Controller, Election, Name, Operator};
use trimtab_cluster::{Fault, Match};

use super::{
    Numbers, mirror, passes_of, rig_with,
    service::{Calls, Service},
    until_seen,
};
use crate::support::{Notes, Rig, Running, Widget, eventually};

fn replica(rig: &Rig, controller: Controller<Widget>) -> Running {
    let [lease, renew, retry] = [4000, 3000, 100].map(Duration::from_millis);
    let election = Election::new().lease_duration(lease).renew_deadline(renew).retry_period(retry);
    rig.spawn(Operator::new("test").leader_election(election.namespace(&rig.namespace)).controller(controller))
}

#[tokio::test]
async fn a_standby_is_ready_and_polls_only_once_it_leads() {
    let (rig, passes) = rig_with(&[("a", "k")]).await;
    let (first, second) = (Service::with(&[("k", 1)]), Service::with(&[("k", 2)]));
    let leader = replica(&rig, mirror(&first.all(), &Notes::default()));
    until_seen(&rig, "a", "1").await;
    let standby = replica(&rig, mirror(&second.all(), &passes));
    eventually(async || standby.monitor.readiness()).await;
    first.polled("").await;
    assert_eq!(second.polls(""), 0);

    leader.stop().await;
    let last = first.polls("");
    assert_eq!(passes_of(&standby, &passes).await, ["a=2"]);
    second.polled("").await;
    assert_eq!(first.polls(""), last);
}

#[tokio::test]
async fn between_terms_polls_stop_and_pushes_and_wake_ups_are_kept() {
    let (rig, passes) = rig_with(&[("pushed", "x"), ("woken", "y"), ("left", "z")]).await;
    let (pushed, (polled, mut calls)) = (Numbers::pushed("pushed"), Calls::source(false));
    pushed.push_all([]);
    let controller = mirror(&pushed, &passes).source(&polled);
    let waker = controller.waker();
    let operator = replica(&rig, controller);
    let in_flight = calls.next().await;
    assert_eq!(passes_of(&operator, &passes).await, ["left=none", "pushed=none", "woken=none"]);

    let outage = rig.proxy.inject(Match::any().resource("leases"), Fault::status(503));
    in_flight.cancelled().await;
    assert!(!operator.monitor.is_leader());
    pushed.push("x", Some(1));
    waker.wake(Name::new("woken").namespace(&rig.namespace)).unwrap();
    assert!(calls.is_quiet());

    drop(outage);
    let _resumed = calls.next().await;
    assert_eq!(passes_of(&operator, &passes).await, ["pushed=1", "woken=none"]);
}
