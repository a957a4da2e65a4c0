//! Sharded replicas, each behind a proxy of its own. Kills, pauses and rolling updates are in the example's tests.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use futures::future::join_all;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Done, Filter, Source};
use trimtab_cluster::{Fault, Match, Proxy, Verb};

use super::{
    election::{Replica, endless},
    kit::{NEVER, mirror, operator, until_reconciled},
};
use crate::support::{CLUSTER, Notes, Rig, Running, Widget, config_map, eventually, in_time, value_of};

/// So many that each of two replicas gets some, but once in a billion runs.
const WIDGETS: usize = 32;

async fn rig_with_widgets() -> Rig {
    let rig = Rig::new().await;
    join_all((0..WIDGETS).map(|n| rig.create(Widget::with(&format!("w{n}"), "")))).await;
    rig
}

impl Replica {
    async fn sharded(rig: &Rig, controller: impl Fn(&Notes) -> Controller<Widget>) -> Self {
        let (proxy, passes) = (Proxy::start(CLUSTER.config()).await.unwrap(), Notes::default());
        let election = endless().sharded().namespace(&rig.namespace);
        let operator = operator(controller(&passes)).namespace(&rig.namespace).leader_election(election);
        Self { running: Running::new(operator, proxy.client().unwrap()), proxy, passes }
    }

    /// Waits until it has this many shards and nothing to do. Returns its passes since the last call.
    async fn holding(&self, shards: u32) -> Vec<String> {
        self.running.until_sum_of("trimtab_shards_held{", shards.into()).await;
        self.running.settled().await;
        let mut passes = self.passes.take();
        passes.sort();
        passes
    }
}

/// Two replicas that have settled, and the name of a Widget of each.
async fn pair(rig: &Rig, controller: impl Fn(&Notes) -> Controller<Widget>) -> ([Replica; 2], [String; 2]) {
    let first = Replica::sharded(rig, &controller).await;
    let all = first.holding(256).await;
    let second = Replica::sharded(rig, &controller).await;
    let moved = second.holding(128).await;
    first.holding(128).await;
    let stayed = all.iter().find(|pass| !moved.contains(pass)).unwrap();
    ([first, second], [stayed, &moved[0]].map(|pass| pass.split('=').next().unwrap().to_owned()))
}

async fn set(rig: &Rig, name: &str, value: &str) {
    rig.patch::<Widget>(name, json!({"spec": {"value": value}})).await;
}

async fn until_seen(rig: &Rig, name: &str, seen: &str) {
    rig.until(name, |widget: &Widget| widget.seen() == Some(seen)).await;
}

#[tokio::test]
async fn each_primary_has_one_replica_and_a_join_or_a_leave_moves_only_its_share_and_writes_nothing() {
    let rig = rig_with_widgets().await;
    let first = Replica::sharded(&rig, mirror).await;
    assert_eq!(first.holding(256).await.len(), WIDGETS);
    first.proxy.clear_log();
    let second = Replica::sharded(&rig, mirror).await;
    let moved = second.holding(128).await;
    assert_eq!((first.holding(128).await.len(), first.work().len(), second.work().len()), (0, 0, 0));
    let cached = [&first, &second].map(|replica| replica.running.sum_of("trimtab_cache_objects{") as usize);
    assert_eq!(cached, [2 * (WIDGETS - moved.len()), 2 * moved.len()]);

    join_all((0..WIDGETS).map(async |n| set(&rig, &format!("w{n}"), "new").await)).await;
    let (stayed, served) = (first.holding(128).await, second.holding(128).await);
    assert_eq!(served, moved.iter().map(|pass| format!("{pass}new")).collect::<Vec<_>>());
    assert!(stayed.len() + served.len() == WIDGETS && stayed.iter().all(|pass| !served.contains(pass)), "{stayed:?}");

    first.proxy.clear_log();
    second.running.stop().await;
    assert_eq!((first.holding(256).await, first.work().len()), (served, 0));
    assert_eq!(first.proxy.count(Match::verb(Verb::Get)), 0, "what it gained came by list");
}

#[tokio::test]
async fn a_new_owner_whose_watches_lag_starts_from_the_old_owners_last_write() {
    let rig = rig_with_widgets().await;
    let ([heir, leaver], [_, theirs]) = pair(&rig, mirror).await;
    let _lag = ["widgets", "configmaps"].map(|kind| heir.proxy.pause_watches(Match::any().resource(kind)));
    set(&rig, &theirs, "last").await;
    until_reconciled(&rig, &theirs).await;

    heir.proxy.clear_log();
    leaver.running.stop().await;
    let passes: Vec<_> =
        heir.holding(256).await.into_iter().filter(|it| it.starts_with(&format!("{theirs}="))).collect();
    assert_eq!((passes, heir.work().len()), (vec![format!("{theirs}=last")], 0));
}

#[tokio::test]
async fn a_new_owner_asks_its_sources_again() {
    let (rig, truth) = (rig_with_widgets().await, Arc::new(AtomicU32::new(1)));
    let controller = |passes: &Notes| {
        let truth = truth.clone();
        let source = Source::poll_all("truth", NEVER, async move || Ok([(0_u8, truth.load(SeqCst))]));
        let (passes, read) = (passes.clone(), source.clone());
        let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
            passes.push(format!("{}={:?}", widget.name_any(), cx.read(&read, 0).await?));
            Ok(Done::new())
        };
        Controller::new("reader", reconcile).source(&source)
    };
    let ([heir, leaver], _) = pair(&rig, controller).await;
    truth.store(2, SeqCst);
    leaver.running.stop().await;
    let passes = heir.holding(256).await;
    assert!(!passes.is_empty() && passes.iter().all(|pass| pass.ends_with("=Some(2)")), "{passes:?}");
}

#[tokio::test]
async fn a_running_pass_keeps_its_shard_and_holds_up_no_other() {
    let rig = Rig::new().await;
    let first = Replica::sharded(&rig, mirror).await;
    first.holding(256).await;
    let holds: Vec<_> = (0..12).map(|_| first.proxy.hold_response(Match::writes().resource("configmaps"))).collect();
    join_all((0..holds.len()).map(|n| rig.create(Widget::with(&format!("w{n}"), "")))).await;
    in_time(join_all(holds.iter().map(|hold| hold.arrived()))).await;

    let second = Replica::sharded(&rig, mirror).await;
    assert_eq!(second.holding(128).await, [""; 0]);
    holds.into_iter().for_each(|hold| hold.release());
    assert_eq!(first.holding(128).await.len(), 12);
}

#[tokio::test]
async fn a_replica_keeps_its_shards_for_as_long_as_a_list_takes() {
    let rig = rig_with_widgets().await;
    let ([heir, leaver], _) = pair(&rig, mirror).await;
    let list = heir.proxy.hold_request(Match::verb(Verb::List).resource("widgets").query_contains("limit=500"));
    leaver.running.stop().await;
    in_time(list.arrived()).await;
    heir.proxy.clear_log();
    in_time(heir.proxy.wait_for(Match::writes().resource("leases"), 3)).await;
    assert_eq!(heir.passes.take(), [""; 0]);
    list.release();
    assert!(!heir.holding(256).await.is_empty());
}

/// A Widget whose value is `list` reports the values of all, and one with any other reports the ConfigMap of that name.
fn reporter(passes: &Notes) -> Controller<Widget> {
    let passes = passes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        passes.push(format!("{}=", widget.name_any()));
        cx.apply(config_map(&widget.name_any(), &widget.spec.items.concat())).await?;
        let seen = match widget.spec.value.as_str() {
            "" => None,
            "list" => {
                let all = cx.list::<Widget>(Filter::new()).await?;
                Some(format!("{}:{}", all.len(), all.iter().map(|it| it.spec.items.concat()).collect::<String>()))
            }
            name => match cx.observe::<ConfigMap>(name).await? {
                Some(map) => map.select(|map| Some(value_of(map).to_owned())),
                None => Some("absent".into()),
            },
        };
        cx.status(|status| status.seen = seen);
        Ok(Done::new())
    };
    Controller::new("reporter", reconcile).owns::<ConfigMap>()
}

#[tokio::test]
async fn a_list_of_primaries_has_those_of_every_replica_and_follows_them() {
    let rig = rig_with_widgets().await;
    let (_replicas, [ours, theirs]) = pair(&rig, reporter).await;
    set(&rig, &ours, "list").await;
    assert_eq!(rig.until(&ours, |widget: &Widget| widget.seen().is_some()).await.seen(), Some("32:"));
    rig.patch::<Widget>(&theirs, json!({"spec": {"items": ["edited"]}})).await;
    until_seen(&rig, &ours, "32:edited").await;
    rig.delete::<Widget>(&theirs).await;
    until_seen(&rig, &ours, "31:").await;
}

#[tokio::test]
async fn another_replicas_child_is_fetched_once_and_then_followed_like_any_object() {
    let rig = rig_with_widgets().await;
    let ([reader, _owner], [ours, theirs]) = pair(&rig, reporter).await;
    set(&rig, &ours, &theirs).await;
    until_seen(&rig, &ours, "").await;
    rig.patch::<Widget>(&theirs, json!({"spec": {"items": ["edited"]}})).await;
    until_seen(&rig, &ours, "edited").await;
    rig.patch::<ConfigMap>(&theirs, json!({"metadata": {"labels": {"not": "read"}}})).await;
    assert_eq!(reader.holding(128).await.len(), 2);
    assert_eq!(reader.proxy.count(Match::verb(Verb::Get).name(&theirs)), 1);

    rig.delete::<Widget>(&theirs).await;
    rig.until_gone::<Widget>(&theirs).await;
    _ = rig.api::<ConfigMap>().delete(&theirs, &Default::default()).await;
    until_seen(&rig, &ours, "absent").await;
    rig.create(Widget::with(&theirs, "")).await;
    until_seen(&rig, &ours, "").await;
}

#[tokio::test]
async fn what_was_read_before_it_moved_to_another_replica_is_still_followed() {
    let rig = rig_with_widgets().await;
    let next = |n: usize| format!("w{}", (n + 1) % WIDGETS);
    join_all((0..WIDGETS).map(async |n| set(&rig, &format!("w{n}"), &next(n)).await)).await;
    let _pair = {
        let first = Replica::sharded(&rig, reporter).await;
        first.holding(256).await;
        let second = Replica::sharded(&rig, reporter).await;
        second.holding(128).await;
        [first, second]
    };
    join_all((0..WIDGETS).map(async |n| rig.patch::<Widget>(&next(n), json!({"spec": {"items": [next(n)]}})).await))
        .await;
    for n in 0..WIDGETS {
        until_seen(&rig, &format!("w{n}"), &next(n)).await;
    }
}

#[tokio::test]
async fn a_deletion_that_the_old_owner_never_saw_is_heard_by_the_new_one() {
    let rig = rig_with_widgets().await;
    let controller = |passes: &Notes| {
        let farewells = passes.clone();
        mirror(passes).on_deleted(async move |widget: &Widget, _: &Context<Widget>| {
            farewells.push(format!("-{}", widget.name_any()));
            Ok(Cleanup::Done)
        })
    };
    let ([heir, leaver], [_, theirs]) = pair(&rig, controller).await;
    let _blind = leaver.proxy.pause_watches(Match::any().resource("widgets"));
    rig.delete::<Widget>(&theirs).await;
    assert_eq!(heir.holding(128).await, [""; 0]);
    leaver.running.stop().await;
    assert_eq!(heir.holding(256).await[0], format!("-{theirs}"));
}

#[tokio::test]
async fn at_rest_a_replica_sends_one_patch_per_heartbeat_and_a_refusal_of_it_fails_readiness() {
    let rig = Rig::new().await;
    let replica = Replica::sharded(&rig, mirror).await;
    replica.holding(256).await;
    let leases = || Match::any().resource("leases");
    in_time(replica.proxy.wait_for(Match::verb(Verb::Watch).resource("leases"), 1)).await;
    replica.proxy.clear_log();
    in_time(replica.proxy.wait_for(leases(), 5)).await;
    assert!(replica.proxy.requests(leases()).iter().all(|request| request.verb == Verb::Patch));

    // This is also the code of a write that has lost a race.
    let refusal = replica.proxy.inject(Match::writes().resource("leases"), Fault::status(422));
    let problem = eventually(async || replica.running.monitor.readiness().err().ok_or("ready")).await;
    assert!(problem.contains("test-leader: refused") && problem.contains("422"), "{problem}");
    drop(refusal);
    eventually(async || replica.running.monitor.readiness()).await;
    replica.running.stop().await;
    let lease = rig.get::<Lease>("test-leader").await.unwrap();
    assert_eq!((lease.annotations().len(), lease.spec.as_ref().unwrap().holder_identity.as_deref()), (0, Some("")));
}
