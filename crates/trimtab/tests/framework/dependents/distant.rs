//! Children that no owner reference can reach: in another namespace, or in none.

use kube::{ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use trimtab::Controller;
use trimtab_cluster::{Match, Verb};

use super::{
    kit::{Home, NONE, Place, make_items, maker, owned},
    objects::*,
};
use crate::support::{Rig, Widget, in_time};

/// A namespace whose Widgets can have a ConfigMap in a second one, and a ClusterRole.
struct Spread {
    home: Home,
    away: String,
    map: Value,
    role: Value,
}

impl Spread {
    async fn new() -> Self {
        let (home, away) = (Home::new().await, Rig::new().await.namespace.clone());
        let map = with(map(json!({"a": "ours"})), json!({"metadata": {"name": away, "namespace": away}}));
        let role =
            object("rbac.authorization.k8s.io/v1", "ClusterRole", json!({"metadata": {"labels": {"a": "ours"}}}));
        Self { role: named(&away, role), home, away, map }
    }

    fn controller(&self) -> Controller<Widget> {
        let maps = owned(&self.map).namespace(&self.home.namespace).namespace(&self.away);
        Controller::new("maker", make_items).watch(maps).watch(owned(&self.role))
    }

    fn places(&self) -> [Place; 2] {
        [&self.map, &self.role].map(|child| self.home.at(child, &self.away))
    }

    async fn existing(&self) -> [bool; 2] {
        let [map, role] = self.places();
        [!map.get().await.is_null(), !role.get().await.is_null()]
    }
}

#[tokio::test]
async fn distant_children_are_made_after_the_finalizer_repaired_pruned_and_waited_for() {
    let spread = Spread::new().await;
    let (Spread { home, away, .. }, [map, role]) = (&spread, spread.places());
    home.ask("a", "", &[&spread.map, &spread.role]).await;
    let operator = home.run(spread.controller()).await;
    let applies = [format!("Apply configmaps/{away}"), format!("Apply clusterroles/{away}")];
    assert_eq!(home.take_writes(), ["Patch widgets/a", &applies[0], &applies[1], "Patch widgets/a/status"]);
    assert_eq!(home.get::<Widget>("a").await.unwrap().finalizers(), ["trimtab.rs/maker"]);
    let metadata = map.get().await["metadata"].take();
    assert_eq!(metadata["ownerReferences"], Value::Null);
    assert_eq!(metadata["annotations"]["trimtab.rs/primary"], format!("{}/a", home.namespace));
    let operator = home.assert_quiet(operator, spread.controller()).await;

    map.merge(json!({"data": {"a": "theirs"}, "metadata": {"annotations": null}})).await;
    role.delete().await;
    operator.settled().await;
    assert_eq!((&map.get().await["data"], spread.existing().await), (&spread.map["data"], [true, true]));

    home.ask("a", "", &[&spread.map]).await;
    operator.settled().await;
    assert_eq!(spread.existing().await, [true, false]);

    map.hold(true).await;
    home.delete::<Widget>("a").await;
    home.until_reason("a", "Terminating").await;
    map.hold(false).await;
    home.until_gone::<Widget>("a").await;
    assert_eq!(spread.existing().await, [false, false]);
}

#[tokio::test]
async fn distant_children_follow_the_policy_of_a_deletion_that_was_made_while_the_operator_was_down() {
    let policies = [DeleteParams::background(), DeleteParams::foreground(), DeleteParams::orphan()];
    for (policy, stay) in policies.iter().zip([false, false, true]) {
        let spread = Spread::new().await;
        let home = &spread.home;
        home.ask("a", "", &[&map(json!({"a": "near"})), &spread.map, &spread.role]).await;
        home.run(spread.controller()).await.stop().await;

        home.api::<Widget>().delete("a", policy).await.unwrap();
        home.until("a", |widget: &Widget| widget.finalizers() == ["trimtab.rs/maker"]).await;
        let _operator = home.run(spread.controller()).await;
        home.until_gone::<Widget>("a").await;
        assert_eq!(spread.existing().await, [stay; 2], "{policy:?}");
    }
}

#[tokio::test]
async fn a_distant_child_is_not_shared_and_a_stranger_outlives_the_primary_that_wanted_its_name() {
    let spread = Spread::new().await;
    let (home, [map, _]) = (&spread.home, spread.places());
    map.create(&spread.map).await;
    home.ask("first", "", &[&spread.role, &spread.map]).await;
    let operator = home.run(spread.controller()).await;
    home.until_reason("first", "NotOwned").await;
    home.writes(&operator).await;

    home.ask("second", "adopt", &[&spread.role]).await;
    assert!(home.until_reason("second", "NotOwned").await.ends_with("belongs to another owner"));
    assert_eq!(home.writes(&operator).await, NONE);

    home.delete::<Widget>("first").await;
    home.until_reason("second", "Reconciled").await;
    home.until_gone::<Widget>("first").await;
    assert_eq!(spread.existing().await, [true, true]);
}

#[tokio::test]
async fn a_distant_child_whose_creation_was_never_answered_is_still_removed() {
    let spread = Spread::new().await;
    let home = &spread.home;
    let _operator = home.run(spread.controller()).await;
    let _paused = home.proxy.pause_watches(Match::verb(Verb::Watch).resource("clusterroles"));
    let held = home.proxy.hold_response(Match::writes().resource("clusterroles"));
    home.ask("a", "", &[&spread.role]).await;
    in_time(held.arrived()).await;

    home.delete::<Widget>("a").await;
    in_time(home.proxy.delivered(Match::verb(Verb::Watch).resource("widgets"), |event| {
        !event["object"]["metadata"]["deletionTimestamp"].is_null()
    }))
    .await;
    held.reset();
    home.until_gone::<Widget>("a").await;
    assert_eq!(spread.existing().await, [false, false]);
}

#[tokio::test]
async fn orphaning_that_is_over_before_the_cleanup_starts_spares_children_that_are_all_distant() {
    let spread = Spread::new().await;
    let home = &spread.home;
    let _operator = home.run(spread.controller()).await;
    let held = home.proxy.hold_response(Match::writes().subresource("status"));
    home.ask("a", "", &[&spread.map, &spread.role]).await;
    in_time(held.arrived()).await;

    home.api::<Widget>().delete("a", &DeleteParams::orphan()).await.unwrap();
    in_time(home.proxy.delivered(Match::verb(Verb::Watch).resource("widgets"), |event| {
        let metadata = &event["object"]["metadata"];
        !metadata["deletionTimestamp"].is_null() && metadata["finalizers"] == json!(["trimtab.rs/maker"])
    }))
    .await;
    held.release();
    home.until_gone::<Widget>("a").await;
    assert_eq!(spread.existing().await, [true, true]);
}

#[tokio::test]
async fn a_primary_in_the_namespace_of_a_distant_child_cannot_adopt_it() {
    let (spread, neighbour) = (Spread::new().await, Home::new().await);
    let child = with(spread.map.clone(), json!({"metadata": {"namespace": neighbour.namespace}}));
    let far = Controller::new("maker", make_items).watch(owned(&child).namespace(&neighbour.namespace));
    spread.home.ask("a", "", &[&child]).await;
    spread.home.run(far).await.stop().await;

    neighbour.ask("b", "adopt", &[&child]).await;
    let operator = neighbour.run(maker([&child])).await;
    assert_eq!(neighbour.writes(&operator).await, NONE);
    assert!(neighbour.until_reason("b", "NotOwned").await.ends_with("belongs to another owner"));
}

#[tokio::test]
async fn distant_orphans_are_strangers_that_a_successor_can_adopt() {
    let spread = Spread::new().await;
    let (home, [far, _]) = (&spread.home, spread.places());
    home.ask("a", "", &[&spread.map, &spread.role]).await;
    let _operator = home.run(spread.controller()).await;
    let uid = far.uid().await;
    home.api::<Widget>().delete("a", &DeleteParams::orphan()).await.unwrap();
    home.until_gone::<Widget>("a").await;

    home.ask("a", "", &[&spread.map, &spread.role]).await;
    assert!(home.until_reason("a", "NotOwned").await.ends_with("was not made for this object"));
    home.ask("a", "adopt", &[&spread.map, &spread.role]).await;
    home.until_reason("a", "Reconciled").await;
    assert_eq!(far.uid().await, uid);

    home.delete::<Widget>("a").await;
    home.until_gone::<Widget>("a").await;
    assert_eq!(spread.existing().await, [false, false]);
}
