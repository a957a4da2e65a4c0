//! Two replicas, each behind a proxy of its own. Signals and kills are in the example's tests.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Client, ResourceExt};
use serde_json::json;
use trimtab::{Election, OperatorError};
use trimtab_cluster::{Fault, Match, Proxy, Verb};

use super::kit::{NEVER, grant, mirror, operator, until_reconciled};
use crate::support::{CLUSTER, Notes, Rig, Running, Widget, eventually, in_time, value_of};

pub(super) struct Replica {
    pub(super) running: Running,
    pub(super) proxy: Proxy,
    pub(super) passes: Notes,
}

impl Replica {
    pub(super) async fn start(rig: &Rig, upstream: kube::Config, election: Election) -> Self {
        let (proxy, passes) = (Proxy::start(upstream).await.unwrap(), Notes::default());
        let operator = operator(mirror(&passes)).namespace(&rig.namespace);
        // With the client's own retries on, as a user who embeds the operator may have them.
        let mut config = proxy.config();
        config.default_retry = true;
        let running =
            Running::new(operator.leader_election(election.namespace(&rig.namespace)), config.try_into().unwrap());
        eventually(async || running.monitor.readiness()).await;
        Self { running, proxy, passes }
    }

    pub(super) async fn until_leading(&self, wanted: bool) {
        eventually(async || if self.running.monitor.is_leader() == wanted { Ok(()) } else { Err(!wanted) }).await;
    }

    /// Its writes but for those to the Lease.
    pub(super) fn work(&self) -> Vec<trimtab_cluster::Request> {
        self.proxy.requests(Match::writes()).into_iter().filter(|write| write.resource != "leases").collect()
    }
}

/// Only a release hands this Lease over.
pub(super) fn endless() -> Election {
    Election::new().lease_duration(NEVER).renew_deadline(NEVER / 2).retry_period(Duration::from_millis(200))
}

fn brief() -> Election {
    endless().lease_duration(Duration::from_secs(6)).renew_deadline(Duration::from_secs(4))
}

/// A leader that has reconciled the Widget `a`, and a standby.
async fn pair(rig: &Rig, election: Election) -> (Replica, Replica) {
    rig.create(Widget::with("a", "one")).await;
    let leader = Replica::start(rig, CLUSTER.config(), election.clone()).await;
    until_reconciled(rig, "a").await;
    (leader, Replica::start(rig, CLUSTER.config(), election).await)
}

fn leases() -> Match {
    Match::any().resource("leases")
}

async fn set(rig: &Rig, value: &str) {
    rig.patch::<Widget>("a", json!({"spec": {"value": value}})).await;
}

#[tokio::test]
async fn a_standby_is_ready_and_warm_follows_the_lease_by_watch_and_never_writes() {
    let rig = Rig::new().await;
    let (leader, standby) = pair(&rig, endless()).await;
    rig.create(Widget::with("b", "")).await;
    standby.running.until_sum_of("trimtab_cache_objects{", 4.0).await;
    leader.proxy.clear_log();
    in_time(leader.proxy.wait_for(leases(), 5)).await;

    let leading = [&leader, &standby].map(|replica| replica.running.sum_of("leader_election_master_status{"));
    assert_eq!(leading, [1.0, 0.0]);
    standby.running.stop().await;
    let verbs: Vec<_> = standby.proxy.requests(leases()).iter().map(|request| request.verb).collect();
    assert_eq!(verbs, [Verb::List, Verb::Watch]);
    assert_eq!((standby.proxy.count(Match::writes()), standby.passes.take().len()), (0, 0));
}

#[tokio::test]
async fn a_new_leader_whose_watches_lag_catches_up_before_its_first_pass() {
    let rig = Rig::new().await;
    let (leader, standby) = pair(&rig, endless()).await;
    let _lag = ["widgets", "configmaps"].map(|kind| standby.proxy.pause_watches(Match::any().resource(kind)));
    set(&rig, "two").await;
    until_reconciled(&rig, "a").await;

    leader.running.stop().await;
    standby.until_leading(true).await;
    standby.running.settled().await;
    assert_eq!((standby.passes.take(), standby.work().len()), (vec!["a=two".to_owned()], 0));
}

fn lists_of(resource: &str) -> Match {
    Match::verb(Verb::List).resource(resource).query_contains("limit=500")
}

#[tokio::test]
async fn after_a_release_the_next_leader_works_from_its_warm_caches() {
    let rig = Rig::new().await;
    let (leader, standby) = pair(&rig, endless()).await;
    standby.proxy.clear_log();
    leader.running.stop().await;
    set(&rig, "two").await;
    until_reconciled(&rig, "a").await;
    assert_eq!(["widgets", "configmaps"].map(|resource| standby.proxy.count(lists_of(resource))), [0, 0]);

    let handover = rig.get::<Lease>("test-leader").await.unwrap().annotations()["trimtab.rs/handover"].clone();
    let handover: serde_json::Value = serde_json::from_str(&handover).unwrap();
    let watches: Vec<_> = handover["versions"].as_object().unwrap().keys().cloned().collect();
    assert_eq!(watches, ["configmaps.", "widgets.test.trimtab.rs"].map(|it| format!("{it};{};;;", rig.namespace)));
}

#[tokio::test]
async fn a_leader_that_cannot_tell_what_became_of_a_write_leaves_its_successor_to_list() {
    let rig = Rig::new().await;
    let (leader, standby) = pair(&rig, endless()).await;
    let _lag = [&leader, &standby].map(|replica| replica.proxy.pause_watches(Match::any().resource("configmaps")));
    let answer = leader.proxy.hold_response(Match::writes().resource("configmaps"));
    set(&rig, "two").await;
    in_time(answer.arrived()).await;
    let _blind = leader.proxy.inject(Match::any().resource("configmaps"), Fault::reset());
    answer.reset();

    standby.proxy.clear_log();
    leader.running.stop().await;
    until_reconciled(&rig, "a").await;
    assert_eq!(standby.proxy.count(lists_of("configmaps")), 1);
    assert_eq!(standby.proxy.count(Match::writes().resource("configmaps")), 0);
}

#[tokio::test]
async fn a_new_leader_keeps_the_lease_while_its_list_is_slow_but_not_once_that_is_refused() {
    let rig = Rig::new().await;
    let (leader, standby) = pair(&rig, brief()).await;
    let list = standby.proxy.hold_request(lists_of("widgets"));
    drop(leader.running);
    in_time(list.arrived()).await;
    // That many take longer than the renew deadline.
    standby.proxy.clear_log();
    in_time(standby.proxy.wait_for(Match::writes().resource("leases"), 25)).await;
    assert!(standby.running.monitor.is_leader());

    let forbidden = standby.proxy.inject(Match::any().resource("widgets"), Fault::status(403));
    list.reset();
    standby.until_leading(false).await;
    drop(forbidden);
    set(&rig, "two").await;
    until_reconciled(&rig, "a").await;
}

#[tokio::test]
async fn a_leader_cut_off_from_the_lease_stops_even_its_clients_retries_and_then_stands_by() {
    let rig = Rig::new().await;
    let (old, new) = pair(&rig, brief()).await;
    let unavailable = old.proxy.inject(Match::writes().resource("configmaps"), Fault::status(503));
    set(&rig, "two").await;
    in_time(unavailable.hit_times(2)).await;
    let cut = old.proxy.inject(leases(), Fault::swallow());

    new.until_leading(true).await;
    assert!(!old.running.monitor.is_leader());
    assert_eq!(old.running.sum_of("controller_runtime_active_workers{"), 0.0);
    drop((unavailable, cut));
    until_reconciled(&rig, "a").await;
    set(&rig, "three").await;
    until_reconciled(&rig, "a").await;
    in_time(old.proxy.wait_for(Match::verb(Verb::Watch).resource("leases"), 1)).await;

    let claim = new.proxy.requests(Match::writes()).remove(0);
    let margin = claim.started.checked_duration_since(old.work().last().unwrap().started);
    assert!(margin > Some(Duration::from_secs(1)), "its last write came {margin:?} before the new leader's claim");
    assert_eq!(old.running.monitor.readiness(), Ok(()));

    new.running.stop().await;
    set(&rig, "four").await;
    rig.until("a", |map: &ConfigMap| value_of(map) == "four").await;
}

#[tokio::test]
async fn a_write_of_the_old_leader_that_lands_late_is_repaired() {
    let rig = Rig::new().await;
    let (old, new) = pair(&rig, brief()).await;
    let late = old.proxy.hold_request(Match::writes().resource("configmaps"));
    set(&rig, "stale").await;
    in_time(late.arrived()).await;
    drop(old.running);
    set(&rig, "one").await;
    until_reconciled(&rig, "a").await;
    new.running.settled().await;

    let repair = Match::writes().resource("configmaps");
    assert_eq!(new.proxy.count(&repair), 0);
    late.release();
    in_time(new.proxy.wait_for(&repair, 1)).await;
    assert_eq!(value_of(&rig.get("a").await.unwrap()), "one");
}

#[tokio::test]
async fn a_deleted_lease_is_made_again_by_its_holder() {
    let rig = Rig::new().await;
    let (leader, standby) = pair(&rig, endless()).await;
    let before: Lease = rig.get("test-leader").await.unwrap();
    rig.delete::<Lease>("test-leader").await;
    let after = rig.until("test-leader", |lease: &Lease| lease.uid() != before.uid()).await;
    assert_eq!(after.spec.unwrap().holder_identity, before.spec.unwrap().holder_identity);
    assert!(leader.running.monitor.is_leader() && standby.proxy.count(Match::writes()) == 0);
}

#[tokio::test]
async fn a_replica_that_may_not_use_the_lease_says_so_and_leads_once_it_may() {
    let rig = Rig::new().await;
    tokio::join!(grant(&rig, "limited", "widgets"), grant(&rig, "limited", "configmaps"));
    let operator = operator(mirror(&Notes::default())).namespace(&rig.namespace);
    let client = Client::try_from(CLUSTER.config_for("limited")).unwrap();
    let monitor = operator.monitor();
    let _running = Running::new(operator.leader_election(endless().namespace(&rig.namespace)), client);

    let refused = format!("Lease {}/test-leader: refused: ", rig.namespace);
    eventually(async || match monitor.readiness() {
        Err(problem) if problem.starts_with(&refused) && problem.ends_with("(403)") => Ok(()),
        other => Err(other),
    })
    .await;
    grant(&rig, "limited", "leases").await;
    eventually(async || monitor.readiness().and(monitor.is_leader().then_some(()).ok_or("standing by".into()))).await;
}

#[tokio::test]
async fn a_replica_whose_lease_has_no_namespace_to_be_in_never_turns_ready() {
    let rig = Rig::new().await;
    let claim = rig.proxy.hold_request(Match::writes().resource("leases"));
    let running = rig.spawn(operator(mirror(&Notes::default())).leader_election(endless().namespace("missing")));
    in_time(claim.arrived()).await;
    assert!(running.monitor.readiness().is_err(), "it would replace a healthy Pod in a rollout");

    claim.release();
    in_time(rig.proxy.wait_for(Match::writes().resource("leases"), 3)).await;
    let problem = running.monitor.readiness().unwrap_err();
    assert_eq!(problem, r#"Lease missing/test-leader: refused: namespaces "missing" not found (404)"#);
}

#[tokio::test]
async fn times_that_would_allow_two_leaders_are_refused() {
    let unsafe_times = Election::new().renew_deadline(Duration::from_secs(15));
    let operator = operator(mirror(&Notes::default())).leader_election(unsafe_times);
    let result = operator.run(CLUSTER.client().unwrap(), std::future::pending()).await;
    assert!(matches!(result, Err(OperatorError::Invalid(why)) if why.contains("(15s) < lease duration (15s)")));
}
