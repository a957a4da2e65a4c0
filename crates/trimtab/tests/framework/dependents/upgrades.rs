//! A new release meets what an old one, or another framework, has left.

use serde_json::{Value, json};
use trimtab::Controller;

use super::{
    kit::{Home, NONE, make_items, maker, owned},
    objects::*,
};

fn applied_at(child: &Value) -> Vec<&str> {
    let entries = child["metadata"]["managedFields"].as_array().unwrap().iter();
    entries.filter(|entry| entry["manager"] == "trimtab/maker").map(|it| it["apiVersion"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_child_that_moves_to_a_new_api_version_is_applied_exactly_once() {
    let specs = [("as-sent", json!({"size": 1})), ("rewritten", json!({"atomic": [{"port": 1}]}))];
    let [old, new] = ["v1", "v2"].map(|version| gizmo(version, json!({})));
    for declared in [vec![&new], vec![&old, &new]] {
        let home = Home::new().await;
        for (name, spec) in &specs {
            home.ask(name, "", &[&gizmo("v1", spec.clone())]).await;
        }
        home.run(maker([&old])).await.stop().await;
        for (name, spec) in &specs {
            home.ask(name, "", &[&gizmo("v2", spec.clone())]).await;
        }
        home.take_writes();

        let operator = home.run(maker(declared.clone())).await;
        let mut writes = home.writes(&operator).await;
        writes.sort();
        assert_eq!(writes, ["Apply gizmos/as-sent", "Apply gizmos/rewritten"]);
        for (name, _) in &specs {
            assert_eq!(applied_at(&home.at(&old, name).get().await), ["dependents.trimtab.rs/v2"]);
            assert_eq!(home.until_reason(name, "Reconciled").await, "", "nothing is left over");
        }
        home.assert_quiet(operator, maker(declared)).await;
    }
}

#[tokio::test]
async fn a_child_with_no_record_of_its_api_version_is_applied_exactly_once() {
    let [old, new] = ["v1", "v2"].map(|version| gizmo(version, json!({"size": 1})));
    let home = Home::new().await;
    home.at(&old, "a").create(&old).await;
    home.ask("a", "adopt", &[&new]).await;

    let operator = home.run(maker([&new])).await;
    assert_eq!(home.writes(&operator).await, ["Apply gizmos/a"]);
    assert_eq!(applied_at(&home.at(&old, "a").get().await), ["dependents.trimtab.rs/v2"]);
    home.assert_quiet(operator, maker([&new])).await;
}

#[tokio::test]
async fn a_child_whose_reference_names_an_old_version_of_its_owner_is_still_ours() {
    let (home, child) = (Home::new().await, map(json!({"a": "ours"})));
    home.ask("a", "", &[&child]).await;
    let (operator, place) = (home.run(maker([&child])).await, home.at(&child, "a"));
    let references = place.get().await["metadata"]["ownerReferences"].take();

    let old = with(references[0].clone(), json!({"apiVersion": "test.trimtab.rs/v0"}));
    place.merge(json!({"metadata": {"ownerReferences": [old]}})).await;
    operator.settled().await;
    assert_eq!(place.get().await["metadata"]["ownerReferences"], references);
}

#[tokio::test]
async fn the_fields_of_named_earlier_managers_are_taken_over_once() {
    let (home, child) = (Home::new().await, map(json!({"kept": "1", "later": "1"})));
    let place = home.at(&child, "a");
    // The manager `rival` writes by create and patch, and the others by apply.
    place.create(&map(json!({"kept": "1", "later": "1", "created": "1"}))).await;
    place.apply_as("old", map(json!({"applied": "1"}))).await;
    place.apply_as("bystander", map(json!({"theirs": "1"}))).await;
    let options = "adopt from:rival from:old";
    home.ask("a", options, &[&child]).await;

    let operator = home.run(maker([&child])).await;
    assert_eq!(home.writes(&operator).await, ["Patch configmaps/a", "Apply configmaps/a"]);
    assert_eq!(place.get().await["data"], json!({"kept": "1", "later": "1", "theirs": "1"}));
    let operator = home.assert_quiet(operator, maker([&child])).await;

    place.apply_as("old", map(json!({"since": "1"}))).await;
    home.ask("a", options, &[&map(json!({"kept": "1"}))]).await;
    assert_eq!(home.writes(&operator).await, ["Apply configmaps/a"]);
    assert_eq!(place.get().await["data"], json!({"kept": "1", "since": "1", "theirs": "1"}));
}

#[tokio::test]
async fn taking_over_a_workload_rolls_no_pods() {
    let (home, child) = (Home::new().await, deployment(json!({"ports": [{"containerPort": 80}]})));
    let place = home.at(&child, "a");
    let before = place.create(&child).await;
    home.ask("a", "adopt from:rival", &[&child]).await;

    let operator = home.run(maker([&child])).await;
    let after = place.get().await;
    assert_eq!((&after["spec"], applied_at(&after)), (&before["spec"], vec!["apps/v1"]));
    home.assert_quiet(operator, maker([&child])).await;
}

#[tokio::test]
async fn a_retired_kind_is_pruned_and_cannot_be_applied() {
    let (home, child) = (Home::new().await, gizmo("v1", json!({})));
    home.ask("a", "", &[&child]).await;
    home.run(maker([&child])).await.stop().await;
    home.at(&child, "stranger").create(&child).await;
    home.take_writes();

    let operator = home.run(Controller::new("maker", make_items).watch(owned(&child).retired())).await;
    assert_eq!(home.until_reason("a", "Undeclared").await, "Gizmo is declared as retired, so it cannot be applied");
    assert_eq!(home.writes(&operator).await, NONE);

    home.ask("a", "", &[]).await;
    assert_eq!(home.writes(&operator).await, ["Delete gizmos/a"]);
}

/// Each kind's validation has words of its own for this.
fn immutable_changes() -> [(&'static str, [Value; 2]); 6] {
    let in_spec = |object: Value, spec: Value| with(object, json!({ "spec": spec }));
    let role = |name| object("rbac.authorization.k8s.io/v1", "RoleBinding", json!({"roleRef": name}));
    let set = |name| in_spec(workload("StatefulSet", json!({})), json!({"replicas": 0, "serviceName": name}));
    [
        ("map", ["a", "b"].map(|it| with(map(json!({ "a": it })), json!({"immutable": true})))),
        ("secret", ["a/a", "b/b"].map(|it| secret(json!({ "type": it })))),
        ("job", ["a", "b"].map(|it| in_spec(job(json!({ "image": it })), json!({"suspend": true})))),
        (
            "binding",
            ["a", "b"].map(|it| role(json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": it}))),
        ),
        ("set", ["a", "b"].map(set)),
        ("pod", ["a", "b"].map(|it| object("v1", "Pod", template(json!({ "args": [it] }))))),
    ]
}

#[tokio::test]
async fn a_change_to_an_immutable_field_is_a_condition_unless_replacement_is_asked_for() {
    let (home, changes) = (Home::new().await, immutable_changes());
    let operator = home.run(maker(changes.iter().map(|(_, [old, _])| old))).await;
    for (name, [old, new]) in &changes {
        let place = home.at(old, name);
        home.ask(name, "", &[old]).await;
        operator.settled().await;
        let uid = place.uid().await;

        home.ask(name, "", &[new]).await;
        let message = home.until_reason(name, "ImmutableField").await;
        assert!(
            message.starts_with(&format!("cannot apply {} ns/{name}: ", old["kind"].as_str().unwrap())),
            "{message}"
        );
        assert_eq!(place.uid().await, uid);

        home.ask(name, "replace", &[new]).await;
        place.until(|child| child["metadata"]["uid"].as_str().is_some_and(|new| new != uid)).await;
    }
    home.assert_quiet(operator, maker(changes.iter().map(|(_, [old, _])| old))).await;
}

#[tokio::test]
async fn replacement_waits_for_a_finalizer_and_never_deletes_for_an_object_that_is_invalid() {
    let frozen = |data: Value| with(map(data), json!({"immutable": true}));
    let (home, child) = (Home::new().await, frozen(json!({"a": "1"})));
    home.ask("a", "replace", &[&child]).await;
    let (operator, place) = (home.run(maker([&child])).await, home.at(&child, "a"));

    home.ask("a", "replace", &[&frozen(json!({"not a key": "2"}))]).await;
    home.until_reason("a", "Invalid").await;
    assert_eq!(place.get().await["data"]["a"], "1");

    place.hold(true).await;
    home.ask("a", "replace", &[&frozen(json!({"a": "2"}))]).await;
    home.until_reason("a", "ChildDeleting").await;
    place.hold(false).await;
    operator.settled().await;
    assert_eq!(place.get().await["data"]["a"], "2");
}

#[tokio::test]
async fn deleting_by_hand_a_child_that_cannot_be_changed_ends_the_failure() {
    let [(_, [old, new]), ..] = immutable_changes();
    let home = Home::new().await;
    home.ask("a", "", &[&old]).await;
    let _operator = home.run(maker([&old])).await;
    home.ask("a", "", &[&new]).await;
    home.until_reason("a", "ImmutableField").await;

    home.at(&old, "a").delete().await;
    home.until_reason("a", "Reconciled").await;
    assert_eq!(home.at(&old, "a").get().await["data"], new["data"]);
}
