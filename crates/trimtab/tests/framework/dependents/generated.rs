//! Values and names that are made once, and children that are made from other objects.

use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::{ResourceExt, api::ListParams};
use serde_json::{Value, from_value, json};
use trimtab::{Context, Controller, Done, Error, Filter, Result};
use trimtab_cluster::Match;

use super::{
    kit::{Home, NONE, make_items, maker, owned},
    objects::*,
};
use crate::support::{Widget, config_map, eventually, in_time, value_of};

fn holding(value: &str) -> Result<Secret> {
    Ok(from_value(secret(json!({"stringData": {"value": value}})))?)
}

fn text_of(secret: &Secret) -> Option<String> {
    String::from_utf8(secret.data.as_ref()?.get("value")?.0.clone()).ok()
}

/// Generates a password, and copies it into a ConfigMap.
fn passwords() -> Controller<Widget> {
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        cx.create_once(holding(&fastrand::u128(..).to_string())?).await?;
        let stored = cx.get::<Secret>(widget.name_any()).await?.ok_or(Error::terminal("it is not visible"))?;
        cx.apply(config_map(&widget.name_any(), &text_of(&stored).unwrap())).await?;
        Ok(Done::new())
    };
    Controller::new("maker", reconcile).owns::<Secret>().owns::<ConfigMap>()
}

#[tokio::test]
async fn a_generated_value_outlives_a_lost_answer_restarts_edits_and_the_loss_of_its_marks() {
    let home = Home::new().await;
    let (operator, place) = (home.run(passwords()).await, home.at(&secret(json!({})), "a"));
    let held = home.proxy.hold_response(Match::writes().resource("secrets"));
    home.ask("a", "", &[]).await;
    in_time(held.arrived()).await;
    let first = place.get().await;
    held.reset();
    home.until_reason("a", "Reconciled").await;
    assert_eq!(home.writes(&operator).await, ["Apply secrets/a", "Apply configmaps/a"]);
    let operator = home.assert_quiet(operator, passwords()).await;
    assert_eq!(place.get().await, first);

    place.replace(&secret(json!({"stringData": {"value": "rotated"}}))).await;
    assert_eq!(home.writes(&operator).await, ["Patch secrets/a", "Apply configmaps/a"]);
    assert_eq!(value_of(&home.get("a").await.unwrap()), "rotated");
    let marked = place.get().await;
    for marks in ["annotations", "ownerReferences"] {
        assert_eq!(marked["metadata"][marks], first["metadata"][marks]);
    }

    place.delete().await;
    assert_eq!(home.writes(&operator).await, ["Apply secrets/a", "Apply configmaps/a"]);
}

#[tokio::test]
async fn a_generated_value_can_be_adopted_and_is_otherwise_a_stranger() {
    let (home, child) = (Home::new().await, secret(json!({"stringData": {"a": "new"}})));
    let place = home.at(&child, "a");
    let before = place.create(&secret(json!({"stringData": {"a": "old"}}))).await;
    home.ask("a", "once", &[&child]).await;
    let operator = home.run(maker([&child])).await;
    home.until_reason("a", "NotOwned").await;

    home.ask("a", "once adopt", &[&child]).await;
    assert_eq!(home.writes(&operator).await, ["Patch secrets/a"]);
    assert_eq!(place.get().await["data"], before["data"]);
    home.assert_quiet(operator, maker([&child])).await;
}

#[tokio::test]
async fn a_generated_value_gets_back_the_label_of_its_watch() {
    let child = secret(json!({"metadata": {"labels": {"app": "maker"}}, "stringData": {"a": "first"}}));
    let controller = || Controller::new("maker", make_items).watch(owned(&child).labels("app=maker"));
    let home = Home::new().await;
    home.ask("a", "once", &[&child]).await;
    home.run(controller()).await.stop().await;
    home.take_writes();

    let place = home.at(&child, "a");
    place.merge(json!({"metadata": {"labels": null}, "data": {"a": "eA=="}})).await;
    let operator = home.run(controller()).await;
    assert_eq!(home.writes(&operator).await, ["Patch secrets/a"]);
    let stored = place.get().await;
    assert_eq!((&stored["metadata"]["labels"], &stored["data"]), (&child["metadata"]["labels"], &json!({"a": "eA=="})));
    home.until_reason("a", "Reconciled").await;
}

#[tokio::test]
async fn fifty_primaries_each_see_their_own_secret_in_the_pass_that_made_it() {
    let (home, names) = (Home::new().await, (0..50).map(|at| format!("w{at}")).collect::<Vec<_>>());
    let operator = home.run(passwords()).await;
    join_all(names.iter().map(|name| home.ask(name, "", &[]))).await;
    operator.settled().await;
    assert_eq!(home.take_writes().len(), 3 * names.len());

    let secrets = async || home.api::<Secret>().list(&ListParams::default()).await.unwrap().items;
    let maps = async || home.api::<ConfigMap>().list(&ListParams::default()).await.unwrap().items;
    let values: Vec<_> = secrets().await.iter().filter_map(text_of).collect();
    assert_eq!(maps().await.iter().map(value_of).collect::<Vec<_>>(), values);
    assert_eq!(BTreeSet::from_iter(values).len(), names.len());

    join_all(names.iter().map(|name| home.delete::<Widget>(name))).await;
    eventually(async || match secrets().await.len() + maps().await.len() {
        0 => Ok(()),
        left => Err(left),
    })
    .await;
}

#[tokio::test]
async fn one_key_can_be_carried_over_from_the_child_while_the_others_change() {
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        let (value, stored) = (&widget.spec.value, cx.get::<ConfigMap>("a").await?.and_then(|map| map.data));
        let data = json!({"first": stored.as_ref().map_or(value, |data| &data["first"]), "last": value});
        cx.apply(from_value::<ConfigMap>(map(data))?).await.map(|_| Done::new())
    };
    let home = Home::new().await;
    let operator = home.run(Controller::new("maker", reconcile).owns::<ConfigMap>()).await;
    for value in ["one", "two"] {
        home.ask("a", value, &[]).await;
        assert_eq!(home.writes(&operator).await, ["Apply configmaps/a"]);
    }
    assert_eq!(home.at(&map(json!({})), "a").get().await["data"], json!({"first": "one", "last": "two"}));
}

#[tokio::test]
async fn a_child_waits_for_objects_that_others_make_and_follows_them() {
    let reconcile = async |_: &Widget, cx: &Context<Widget>| {
        let parts = cx.list(Filter::<ConfigMap>::new()).await?;
        if parts.len() < 2 || parts.iter().any(|part| value_of(part).is_empty()) {
            return Err(Error::wait("a part is missing"));
        }
        cx.apply(holding(&parts.iter().map(value_of).collect::<String>())?).await.map(|_| Done::new())
    };
    let home = Home::new().await;
    home.ask("a", "", &[]).await;
    let operator = home.run(Controller::new("maker", reconcile).reads::<ConfigMap>().owns::<Secret>()).await;
    for (name, value) in [("x", "1"), ("y", "")] {
        home.create(config_map(name, value)).await;
        assert_eq!(home.writes(&operator).await, NONE);
        home.until_reason("a", "Waiting").await;
    }
    home.patch::<ConfigMap>("y", json!({"data": {"value": "2"}})).await;
    home.until_reason("a", "Reconciled").await;
    assert_eq!(text_of(&home.get("a").await.unwrap()).unwrap(), "12");
}

#[tokio::test]
async fn a_generated_name_is_the_same_on_every_pass_and_differs_between_primaries() {
    let prefixed = |prefix: &str| with(map(json!({"a": "b"})), json!({"metadata": {"generateName": prefix}}));
    let (home, [one, two]) = (Home::new().await, ["one-", "two-"].map(prefixed));
    home.ask("a", "", &[&one, &two]).await;
    home.ask("b", "", &[&one]).await;
    let operator = home.run(maker([&one])).await;
    assert_eq!(home.writes(&operator).await.len(), 3);
    let operator = home.assert_quiet(operator, maker([&one])).await;
    let names = home.maps().await;
    assert_eq!(
        names.iter().map(|name| (&name[..4], name.len())).collect::<Vec<_>>(),
        [("one-", 12), ("one-", 12), ("two-", 12)]
    );

    home.ask("a", "", &[&one]).await;
    assert_eq!(home.writes(&operator).await, [format!("Delete configmaps/{}", names[2])]);

    home.ask("a", "", &[&one, &one]).await;
    let message = home.until_reason("a", "Invalid").await;
    assert_eq!(message, r#"each ConfigMap needs a generateName of its own, not "one-" again"#);
}

#[tokio::test]
async fn a_digest_rolls_the_pods_when_their_config_changes_and_only_then() {
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        let config = cx.apply(config_map(&widget.name_any(), &widget.spec.value)).await?;
        let password = cx.observe::<Secret>(widget.name_any()).await?.unwrap();
        let template = json!({"metadata": {"annotations": {"config": config.digest(), "password": password.digest()}}});
        let server = with(deployment(json!({})), json!({"spec": {"template": template}}));
        cx.apply(from_value::<Deployment>(server)?).await.map(|_| Done::new())
    };
    let controller = || Controller::new("maker", reconcile).owns::<ConfigMap>().reads::<Secret>().owns::<Deployment>();
    let (home, password) = (Home::new().await, secret(json!({"stringData": {"a": "1234"}})));
    for name in ["a", "b"] {
        home.at(&password, name).create(&password).await;
        home.ask(name, "one", &[]).await;
    }
    let operator = home.assert_quiet(home.run(controller()).await, controller()).await;
    let digests = async |name: &str| -> [Value; 2] {
        operator.settled().await;
        let server = home.at(&deployment(json!({})), name).get().await;
        ["config", "password"].map(|key| server["spec"]["template"]["metadata"]["annotations"][key].clone())
    };
    let changed = |old: &[Value; 2], new: &[Value; 2]| [old[0] != new[0], old[1] != new[1]];
    let first = digests("a").await;
    assert_eq!(changed(&first, &digests("b").await), [false, true], "equal Secrets must not be seen to be equal");

    home.at(&password, "a").merge(json!({"metadata": {"labels": {"a": "b"}}})).await;
    assert_eq!(home.writes(&operator).await, NONE);
    home.ask("a", "two", &[]).await;
    let second = digests("a").await;
    assert_eq!(changed(&first, &second), [true, false]);
    home.at(&password, "a").merge(json!({"stringData": {"a": "5678"}})).await;
    assert_eq!(changed(&second, &digests("a").await), [false, true]);
}
