//! Other writers: what is put back, what is left to them, and what happens when they insist.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::{
    CustomResource,
    api::{ListParams, Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Context, Controller, Done};
use trimtab_cluster::{Match, Verb};

use super::{
    kit::{Home, NONE, Place, maker},
    objects::*,
};
use crate::support::{Widget, eventually};

const DRIFTS: [&str; 13] = [
    "patch",
    "removal",
    "quantity",
    "forced-apply",
    "apply-as-us",
    "replace",
    "scale",
    "cleared-managers",
    "old-managers",
    "reordered",
    "owner-reference",
    "claim",
    "deletion",
];

/// Has a quantity that the server rewrites, so that the record of that cannot be what hides the drift.
fn server(image: &str, variables: &[&str]) -> Value {
    let env: Vec<_> = variables.iter().map(|name| json!({"name": name, "value": "1"})).collect();
    deployment(json!({"image": image, "env": env, "resources": {"limits": {"cpu": "0.5"}}}))
}

async fn meddle(place: &Place) {
    let (stored, changed) = (place.get().await, server("app:2", &["A", "B"]));
    let in_container = async |members: Value| {
        let patch = Patch::Strategic(json!({"spec": {"template": template(members)}}));
        place.api.patch(&place.name, &PatchParams::default(), &patch).await.unwrap();
    };
    let with_managers = |managers: &Value| with(changed.clone(), json!({"metadata": {"managedFields": managers}}));
    match &*place.name {
        "patch" => in_container(json!({"image": "app:2"})).await,
        "removal" => in_container(json!({"env": [{"name": "A", "$patch": "delete"}]})).await,
        "quantity" => in_container(json!({"resources": {"limits": {"cpu": "2"}}})).await,
        "forced-apply" => {
            let image = json!({"spec": {"template": template(json!({"image": "app:2"}))}});
            place.apply_as("rival", object("apps/v1", "Deployment", image)).await;
        }
        "apply-as-us" => place.apply_as("trimtab/maker", with(changed, json!({"metadata": marks(&stored)}))).await,
        "replace" => place.replace(&changed).await,
        "scale" => {
            let patch = Patch::Merge(json!({"spec": {"replicas": 3}}));
            place.api.patch_scale(&place.name, &PatchParams::default(), &patch).await.unwrap();
        }
        "cleared-managers" => place.merge(with_managers(&json!([{}]))).await,
        "old-managers" => place.merge(with_managers(&stored["metadata"]["managedFields"])).await,
        "reordered" => place.merge(server("app:1", &["B", "A"])).await,
        "owner-reference" => place.merge(json!({"metadata": {"ownerReferences": null}})).await,
        "claim" => place.merge(json!({"metadata": {"annotations": {"trimtab.rs/owner": null}}})).await,
        _ => place.delete().await,
    }
}

fn marks(child: &Value) -> Value {
    let claim = &child["metadata"]["annotations"]["trimtab.rs/owner"];
    json!({"ownerReferences": child["metadata"]["ownerReferences"], "annotations": {"trimtab.rs/owner": claim}})
}

async fn repairs_every_drift(while_down: bool) {
    let (home, child) = (Home::new().await, server("app:1", &["A", "B"]));
    let places = DRIFTS.map(|name| home.at(&child, name));
    let ours = async |place: &Place| {
        let stored = place.get().await;
        (marks(&stored), stored["spec"].clone())
    };
    for name in DRIFTS {
        home.ask(name, "", &[&child]).await;
    }
    let mut operator = Some(home.run(maker([&child])).await);
    if let Some(operator) = operator.take_if(|_| while_down) {
        operator.stop().await;
    }

    let mut before = Vec::new();
    home.take_writes();
    for place in &places {
        before.push(ours(place).await);
        meddle(place).await;
    }
    let operator = match operator {
        Some(operator) => operator,
        None => home.run(maker([&child])).await,
    };
    let writes = home.writes(&operator).await;
    for (place, before) in places.iter().zip(before) {
        assert!(writes.contains(&format!("Apply deployments/{}", place.name)), "{} changed nothing", place.name);
        assert_eq!(ours(place).await, before, "{}", place.name);
    }
    let operator = home.assert_quiet(operator, maker([&child])).await;

    // The fields must be ours alone again, or leaving one out would not remove it.
    for name in DRIFTS {
        home.ask(name, "", &[&server("app:1", &["A"])]).await;
    }
    operator.settled().await;
    for place in &places {
        let env = place.get().await["spec"]["template"]["spec"]["containers"][0]["env"].take();
        assert_eq!(env, json!([{"name": "A", "value": "1"}]), "{}", place.name);
    }
}

#[tokio::test]
async fn every_kind_of_drift_is_repaired() {
    repairs_every_drift(false).await;
}

#[tokio::test]
async fn every_kind_of_drift_that_was_made_while_the_operator_was_down_is_repaired() {
    repairs_every_drift(true).await;
}

#[tokio::test]
async fn a_replace_that_leaves_nothing_of_ours_is_drift_too() {
    let (home, child) = (Home::new().await, map(json!({"a": "ours"})));
    home.ask("a", "", &[&child]).await;
    home.run(maker([&child])).await.stop().await;
    let place = home.at(&child, "a");
    let before = place.get().await;

    place.replace(&map(json!({"b": "theirs"}))).await;
    let _operator = home.run(maker([&child])).await;
    let after = place.get().await;
    assert_eq!((marks(&after), &after["data"]), (marks(&before), &json!({"a": "ours", "b": "theirs"})));
}

#[tokio::test]
async fn the_fields_of_others_cost_no_write_and_outlive_ours() {
    let spec = |free: Value, ports: &[i64]| {
        let keyed: Vec<_> = ports.iter().map(|port| json!({"port": port, "protocol": "TCP"})).collect();
        gizmo("v1", json!({"mode": "on", "free": free, "keyed": keyed}))
    };
    let (home, child) = (Home::new().await, spec(json!({"kept": 1, "dropped": 1}), &[1, 2]));
    home.ask("a", "", &[&child]).await;
    let (operator, place) = (home.run(maker([&child])).await, home.at(&child, "a"));
    home.writes(&operator).await;

    place.apply_as("rival", spec(json!({"kept": 1, "theirs": 1}), &[9])).await;
    home.poke("a").await;
    assert_eq!(home.writes(&operator).await, NONE);

    home.ask("a", "", &[&spec(json!({"kept": 2}), &[1])]).await;
    assert_eq!(home.writes(&operator).await, ["Apply gizmos/a"]);
    assert_eq!(place.get().await["spec"], spec(json!({"kept": 2, "theirs": 1}), &[1, 9])["spec"]);
}

#[tokio::test]
async fn what_others_put_in_a_field_that_was_applied_empty_costs_no_write_unless_it_is_atomic() {
    let selecting = |selector: Value, cpu: &str| {
        let pod = json!({"nodeSelector": selector, "securityContext": {}});
        let child = deployment(json!({"resources": {"limits": {"cpu": cpu}}}));
        with(child, json!({"spec": {"template": {"spec": pod}}}))
    };
    // With and without a rewrite beside it.
    for cpu in ["1", "0.5"] {
        let (home, child) = (Home::new().await, selecting(json!({"a": "b"}), cpu));
        home.ask("a", "", &[&child]).await;
        let (operator, place) = (home.run(maker([&child])).await, home.at(&child, "a"));
        home.writes(&operator).await;

        for user in [1, 2] {
            place.merge(json!({"spec": {"template": {"spec": {"securityContext": {"runAsUser": user}}}}})).await;
            assert_eq!(home.writes(&operator).await, NONE);
        }
        let operator = home.assert_quiet(operator, maker([&child])).await;

        home.ask("a", "", &[&selecting(json!({}), cpu)]).await;
        operator.settled().await;
        let pod = place.get().await["spec"]["template"]["spec"].take();
        assert_eq!((&pod["nodeSelector"], &pod["securityContext"]), (&Value::Null, &json!({"runAsUser": 2})));

        home.writes(&operator).await;
        place.merge(json!({"spec": {"template": {"spec": {"securityContext": {"runAsUser": 3}}}}})).await;
        assert_eq!(home.writes(&operator).await, NONE);
    }
}

#[tokio::test]
async fn string_data_and_top_level_fields_are_repaired_changed_and_dropped_like_any_others() {
    let account = |members| object("v1", "ServiceAccount", members);
    let first =
        [secret(json!({"stringData": {"a": "1", "b": "2"}})), account(json!({"automountServiceAccountToken": true}))];
    let home = Home::new().await;
    home.ask("a", "", &first.each_ref()).await;
    let (operator, [data, mounts]) = (home.run(maker(&first)).await, first.each_ref().map(|it| home.at(it, "a")));
    let stored = async || {
        operator.settled().await;
        json!([data.get().await["data"], mounts.get().await["automountServiceAccountToken"]])
    };

    data.merge(json!({"data": {"a": "eA==", "b": null}})).await;
    mounts.merge(json!({"automountServiceAccountToken": false})).await;
    assert_eq!(stored().await, json!([{"a": "MQ==", "b": "Mg=="}, true]));

    home.ask("a", "", &[&secret(json!({"stringData": {"a": "3"}})), &account(json!({}))]).await;
    assert_eq!(stored().await, json!([{"a": "Mw=="}, null]));
}

#[derive(Clone, Debug, Default, CustomResource, Deserialize, Serialize)]
#[kube(group = "dependents.trimtab.rs", version = "v1", kind = "Gizmo", namespaced, schema = "disabled")]
struct GizmoSpec {
    size: Option<i64>,
    ratio: Option<i64>,
}

#[tokio::test]
async fn a_none_that_is_serialized_as_null_claims_no_field() {
    let make = async |_: &Widget, cx: &Context<Widget>| {
        cx.apply(Gizmo::new("a", GizmoSpec { size: Some(1), ratio: None })).await.map(|_| Done::new())
    };
    let home = Home::new().await;
    home.ask("a", "", &[]).await;
    let operator = home.run(Controller::new("maker", make).owns::<Gizmo>()).await;
    assert_eq!(home.writes(&operator).await, ["Apply gizmos/a"]);

    home.patch::<Gizmo>("a", json!({"spec": {"ratio": 2}})).await;
    home.poke("a").await;
    assert_eq!(home.writes(&operator).await, NONE);
}

#[tokio::test]
async fn a_child_that_was_found_as_asked_is_compared_again_once_either_side_changes() {
    let (home, [one, two]) = (Home::new().await, ["1", "2"].map(|value| map(json!({"a": value}))));
    home.ask("a", "", &[&one]).await;
    let (operator, place) = (home.run(maker([&one])).await, home.at(&one, "a"));
    let assert_put_right = async |child: &Value| {
        assert_eq!(home.writes(&operator).await, ["Apply configmaps/a"]);
        assert_eq!(place.get().await["data"], child["data"]);
        home.poke("a").await;
        assert_eq!(home.writes(&operator).await, NONE);
    };
    assert_put_right(&one).await;

    home.ask("a", "", &[&two]).await;
    assert_put_right(&two).await;
    place.merge(json!({"data": one["data"]})).await;
    assert_put_right(&two).await;

    // A refused write leaves both sides as they were, and they still do not agree.
    home.ask("a", "", &[&map(json!({"no key": "1"}))]).await;
    for _ in 0..2 {
        assert_eq!(home.writes(&operator).await.first().map(String::as_str), Some("Apply configmaps/a"));
        home.poke("a").await;
    }
}

#[tokio::test]
async fn a_fight_is_slowed_down_and_reported_with_the_field_and_the_rival() {
    let (home, child) = (Home::new().await, map(json!({"calm": "ours", "contested": "ours"})));
    home.ask("a", "", &[&child]).await;
    let (_operator, place) = (home.run(maker([&child])).await, home.at(&child, "a"));
    let reports = || home.proxy.requests(Match::writes().subresource("status").body_contains("FieldConflict"));

    let mut rounds = 0;
    while reports().is_empty() {
        place.merge(json!({"data": {"contested": "theirs"}})).await;
        home.until("a", |map: &ConfigMap| map.data.as_ref().unwrap()["contested"] == "ours").await;
        rounds += 1;
    }
    let applies = home.proxy.requests(Match::verb(Verb::Apply).resource("configmaps"));
    let [.., before, last] = &applies[..] else { panic!("{applies:?}") };
    assert!(rounds > 5 && last.started - before.started >= Duration::from_secs(1), "{rounds} rounds");

    let message = format!("rival keeps changing .data.contested of ConfigMap {}/a", home.namespace);
    assert_eq!(reports()[0].json().unwrap()["status"]["conditions"][0]["message"], message);
    let event =
        eventually(async || home.api::<Event>().list(&ListParams::default()).await.unwrap().items.pop().ok_or(()));
    assert_eq!(event.await.message, Some(message));
    home.until_reason("a", "Reconciled").await;
}
