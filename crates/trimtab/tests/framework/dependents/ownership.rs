//! Whose an object is: strangers, adoption, and the garbage collector.

use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use trimtab::{Context, Controller, Done, Watch};
use trimtab_cluster::{Match, Verb};

use super::{
    kit::{Home, NONE, make_items, maker, owned},
    objects::*,
};
use crate::support::{Widget, config_map, in_time};

const STRANGER: &str = "ConfigMap ns/a already exists and was not made for this object";

fn ours() -> Value {
    map(json!({"a": "ours"}))
}

#[tokio::test]
async fn a_stranger_is_left_untouched_and_the_primary_says_why_and_resumes_when_it_goes() {
    let (home, child) = (Home::new().await, ours());
    let place = home.at(&child, "a");
    let stranger = place.create(&map(json!({"a": "theirs"}))).await;
    home.ask("a", "replace from:rival", &[&child]).await;

    let operator = home.run(maker([&child])).await;
    assert_eq!(home.until_reason("a", "NotOwned").await, STRANGER);
    assert_eq!((home.writes(&operator).await, place.get().await), (vec![], stranger));

    place.delete().await;
    home.until_reason("a", "Reconciled").await;
    assert_eq!(place.get().await["data"], child["data"]);
}

#[tokio::test]
async fn a_stranger_that_the_cache_has_not_seen_yet_is_left_untouched() {
    let (home, child) = (Home::new().await, ours());
    let (_operator, place) = (home.run(maker([&child])).await, home.at(&child, "a"));
    let _paused = home.proxy.pause_watches(Match::verb(Verb::Watch).resource("configmaps"));
    let stranger = place.create(&map(json!({"a": "theirs"}))).await;

    home.ask("a", "", &[&child]).await;
    assert_eq!(home.until_reason("a", "NotOwned").await, STRANGER);
    assert_eq!(place.get().await, stranger);
}

#[tokio::test]
async fn a_copy_of_a_child_is_a_stranger_though_it_has_our_managed_fields() {
    let (home, child) = (Home::new().await, ours());
    home.ask("a", "", &[&child]).await;
    let operator = home.run(maker([&child])).await;
    let unbound = json!({"metadata": {"resourceVersion": null, "ownerReferences": null}});
    home.at(&child, "backup").create(&with(home.at(&child, "a").get().await, unbound)).await;
    home.writes(&operator).await;

    home.ask("a", "", &[&child, &named("backup", map(json!({"a": "new"})))]).await;
    assert_eq!(home.writes(&operator).await, NONE);
    home.until_reason("a", "NotOwned").await;
}

#[tokio::test]
async fn adoption_is_explicit_keeps_the_object_and_never_takes_from_another_owner() {
    let (home, child) = (Home::new().await, named("a", ours()));
    let place = home.at(&child, "a");
    let uid = place.create(&map(json!({"a": "theirs", "b": "theirs"}))).await["metadata"]["uid"].take();
    home.ask("first", "adopt", &[&child]).await;
    let operator = home.run(maker([&child])).await;
    let adopted = place.get().await;
    assert_eq!((&adopted["metadata"]["uid"], &adopted["data"]), (&uid, &json!({"a": "ours", "b": "theirs"})));
    assert_eq!(home.writes(&operator).await, ["Apply configmaps/a"]);

    home.ask("second", "adopt", &[&child]).await;
    assert_eq!(home.until_reason("second", "NotOwned").await, "ConfigMap ns/a belongs to another owner");
    assert_eq!(place.get().await, adopted);

    home.delete::<Widget>("first").await;
    home.until_reason("second", "Reconciled").await;
    assert_ne!(place.get().await["metadata"]["uid"], uid, "the adopted object went with its owner");
}

#[tokio::test]
async fn two_controllers_of_one_primary_neither_prune_nor_take_each_others_children() {
    let (home, child) = (Home::new().await, ours());
    home.ask("a", "adopt", &[&child]).await;
    home.run(maker([&child])).await.stop().await;
    home.take_writes();

    let operator = home.run(Controller::new("other", make_items).watch(owned(&child))).await;
    assert_eq!(home.until_reason("a", "NotOwned").await, "ConfigMap ns/a belongs to another owner");
    home.ask("a", "", &[]).await;
    home.until_reason("a", "Reconciled").await;
    assert_eq!(home.writes(&operator).await, NONE);
}

#[tokio::test]
async fn a_child_that_loses_the_label_of_its_watch_is_repaired_and_a_label_makes_no_child() {
    let child = with(ours(), json!({"metadata": {"labels": {"app": "maker"}}}));
    let controller = || Controller::new("maker", make_items).watch(owned(&child).labels("app=maker"));
    let (home, unlabel) = (Home::new().await, json!({"metadata": {"labels": null}}));
    home.at(&child, "labelled").create(&child).await;
    home.ask("a", "", &[&child]).await;
    let (operator, place) = (home.run(controller()).await, home.at(&child, "a"));
    let uid = place.uid().await;

    place.merge(unlabel.clone()).await;
    place.until(|child| child["metadata"]["labels"]["app"] == "maker").await;
    operator.stop().await;
    place.merge(unlabel).await;
    let operator = home.run(controller()).await;
    assert_eq!((&place.get().await["metadata"]["labels"], place.uid().await), (&child["metadata"]["labels"], uid));

    home.ask("a", "", &[]).await;
    operator.settled().await;
    assert_eq!(home.maps().await, ["labelled"]);
}

#[tokio::test]
async fn children_go_with_their_primary_and_none_is_made_again_before_its_deletion_is_seen() {
    for policy in [DeleteParams::background(), DeleteParams::foreground()] {
        let (home, child) = (Home::new().await, ours());
        home.ask("a", "", &[&child]).await;
        let operator = home.run(maker([&child])).await;
        home.writes(&operator).await;

        let paused = home.proxy.pause_watches(Match::verb(Verb::Watch).resource("widgets"));
        home.api::<Widget>().delete("a", &policy).await.unwrap();
        in_time(home.proxy.wait_for(Match::verb(Verb::Get).resource("widgets"), 1)).await;
        home.until_gone::<Widget>("a").await;
        drop(paused);
        assert_eq!((home.writes(&operator).await, home.maps().await), (vec![], vec![]));
    }
}

#[tokio::test]
async fn an_orphaned_child_is_spared_by_a_late_pass_by_the_cleanup_and_by_a_successor() {
    let (home, child) = (Home::new().await, ours());
    let cleanup = async |_: &Widget, cx: &Context<Widget>| cx.remove::<ConfigMap>("a").await;
    let controller = Controller::new("maker", make_items).owns::<ConfigMap>().watch(owned(&child));
    home.ask("a", "", &[&child]).await;
    let operator = home.run(controller.finalizer("test.rs/cleanup", cleanup)).await;
    home.writes(&operator).await;

    let paused = home.proxy.pause_watches(Match::verb(Verb::Watch).resource("widgets"));
    home.api::<Widget>().delete("a", &DeleteParams::orphan()).await.unwrap();
    in_time(home.proxy.wait_for(Match::verb(Verb::Get).resource("widgets"), 1)).await;
    drop(paused);
    home.until_gone::<Widget>("a").await;

    home.ask("a", "", &[&child]).await;
    assert_eq!(home.until_reason("a", "NotOwned").await, STRANGER);
    home.ask("a", "", &[]).await;
    assert_eq!(home.writes(&operator).await, NONE);
    let orphan = home.at(&child, "a").get().await;
    assert_eq!((&orphan["data"], &orphan["metadata"]["ownerReferences"]), (&child["data"], &Value::Null));
}

#[tokio::test]
async fn a_cluster_scoped_primary_owns_children_in_any_namespace_through_the_garbage_collector() {
    let home = Home::new().await;
    let name = home.namespace.clone();
    let make = async |role: &ClusterRole, cx: &Context<ClusterRole>| {
        let mut child = config_map("a", &role.metadata.labels.as_ref().unwrap()["value"]);
        child.metadata.namespace.clone_from(&role.metadata.name);
        cx.apply(child).await.map(|_| Done::new())
    };
    let roles = Watch::<ClusterRole>::new().fields(format!("metadata.name={name}"));
    let _operator = home.run(Controller::on(roles, "maker", make).owns::<ConfigMap>()).await;

    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", json!({}));
    let (primary, child) = (home.at(&role, &name), home.at(&ours(), "a"));
    for value in ["one", "two"] {
        primary.apply_as("user", with(role.clone(), json!({"metadata": {"labels": {"value": value}}}))).await;
        child.until(|child| child["data"]["value"] == value).await;
    }
    assert_eq!(primary.get().await["metadata"]["finalizers"], Value::Null);
    primary.delete().await;
    child.until(Value::is_null).await;
}
