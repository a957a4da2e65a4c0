//! Children that a mutating webhook rewrites.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, PostParams};
use serde_json::{Value, json};

use super::{
    kit::{Home, maker},
    objects::*,
};
use crate::support::{Hook, Widget, config_map, eventually, value_of};

/// Has `edit` called on each ConfigMap, Secret and Gizmo that is written in the namespace.
async fn mutate(home: &Home, edit: fn(&mut Value)) {
    let hook = Hook::start(move |request| {
        let mut object = request["object"].clone();
        match request["name"].as_str() {
            Some("probe") => object["data"]["value"] = "seen".into(),
            _ => edit(&mut object),
        }
        let members = object.as_object().unwrap().iter().filter(|(key, member)| request["object"][key] != **member);
        let patch: Value =
            members.map(|(key, it)| json!({"op": "add", "path": format!("/{key}"), "value": it})).collect();
        json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
    });
    let webhook = json!({
        "name": "mutate.test.trimtab.rs",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": hook.await.client_config,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": home.namespace}},
        "rules": [{
            "operations": ["CREATE", "UPDATE"],
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "resources": ["configmaps", "secrets", "gizmos"],
        }],
    });
    let configuration =
        object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", json!({ "webhooks": [webhook] }));
    home.at(&configuration, &home.namespace).create(&configuration).await;

    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    eventually(async || match home.api().create(&dry_run, &config_map("probe", "")).await {
        Ok(probe) if value_of(&probe) == "seen" => Ok(()),
        other => Err(other),
    })
    .await;
}

#[tokio::test]
async fn fields_that_a_webhook_changes_removes_or_adds_go_quiet_and_their_drift_is_still_repaired() {
    let home = Home::new().await;
    mutate(&home, |object| {
        let free = object["spec"]["free"].as_object_mut().unwrap();
        free.remove("banned");
        if let Some(Value::String(image)) = free.get_mut("image") {
            *image = format!("mirror/{}", image.trim_start_matches("mirror/"));
        }
        free.insert("injected".into(), true.into());
        if let Some(ports) = object["spec"].get_mut("keyed").and_then(Value::as_array_mut) {
            ports.sort_by_key(|port| port["port"].as_i64());
        }
    })
    .await;
    let cases = [
        ("added", json!({"free": {"a": 1}}), 1),
        ("changed", json!({"free": {"image": "app:1"}}), 2),
        ("removed", json!({"free": {"a": 1, "banned": 1}}), 2),
        ("reordered", json!({"free": {"a": 1}, "keyed": [{"port": 2}, {"port": 1}]}), 2),
    ];
    let sample = gizmo("v1", json!({}));
    let operator = home.run(maker([&sample])).await;
    for (name, spec, writes) in cases {
        home.ask(name, "", &[&gizmo("v1", spec)]).await;
        assert_eq!(home.writes(&operator).await.len(), writes, "{name}");
    }
    let operator = home.assert_quiet(operator, maker([&sample])).await;

    let changed = home.at(&sample, "changed");
    changed.merge(json!({"spec": {"free": {"image": "other"}}})).await;
    assert_eq!(home.writes(&operator).await, ["Apply gizmos/changed"]);
    assert_eq!(changed.get().await["spec"]["free"], json!({"image": "mirror/app:1", "injected": true}));
}

#[tokio::test]
async fn a_field_that_a_webhook_changes_during_a_foreign_write_is_repaired() {
    let (home, child) = (Home::new().await, map(json!({"a": "ours"})));
    mutate(&home, |object| {
        if object["data"].as_object_mut().unwrap().remove("trigger").is_some() {
            object["data"]["a"] = "theirs".into();
        }
    })
    .await;
    home.ask("a", "", &[&child]).await;
    let operator = home.run(maker([&child])).await;
    home.writes(&operator).await;

    home.at(&child, "a").merge(json!({"data": {"trigger": ""}})).await;
    assert_eq!(home.writes(&operator).await, ["Apply configmaps/a"]);
    assert_eq!(home.at(&child, "a").get().await["data"], child["data"]);
}

#[tokio::test]
async fn a_webhook_that_never_gives_the_same_answer_starts_no_loop() {
    let (home, child) = (Home::new().await, map(json!({"stamp": "none"})));
    mutate(&home, |object| object["data"]["stamp"] = fastrand::u64(..).to_string().into()).await;
    home.ask("a", "", &[&child]).await;
    let operator = home.run(maker([&child])).await;
    home.poke("a").await;
    let first = home.writes(&operator).await;
    assert!(first.len() <= 3, "{first:?}");

    home.poke("a").await;
    assert_eq!(home.writes(&operator).await.len(), 0);
}

#[tokio::test]
async fn a_secret_that_is_rewritten_goes_quiet_with_no_digest_in_any_metadata() {
    let home = Home::new().await;
    mutate(&home, |object| {
        if object["data"]["pin"] == BASE64_STANDARD.encode("vault:pin") {
            object["data"]["pin"] = BASE64_STANDARD.encode("1234").into();
        }
    })
    .await;
    // The server drops the line break from the base64.
    let by_server = secret(json!({"data": {"pin": "MTIz\nNA=="}}));
    let by_webhook = secret(json!({"stringData": {"pin": "vault:pin"}}));
    let operator = home.run(maker([&by_server])).await;
    for (name, child) in [("server", &by_server), ("webhook", &by_webhook)] {
        home.ask(name, "", &[child]).await;
        let writes = home.writes(&operator).await;
        let record = format!("Apply secrets/trimtab-rewrites-{}", home.at(child, name).uid().await);
        assert_eq!(writes, [format!("Apply secrets/{name}"), record]);
    }
    let operator = home.assert_quiet(operator, maker([&by_server])).await;

    let secrets = async || home.api::<Secret>().list(&ListParams::default()).await.unwrap().items;
    for Secret { metadata, .. } in secrets().await {
        let annotations = metadata.annotations.unwrap_or_default();
        assert!(
            annotations.keys().all(|key| key == "trimtab.rs/owner") && metadata.labels.is_none(),
            "{annotations:?}"
        );
    }

    let place = home.at(&by_webhook, "webhook");
    place.merge(json!({"stringData": {"pin": "0000"}})).await;
    assert_eq!(home.writes(&operator).await, ["Apply secrets/webhook"]);
    assert_eq!(place.get().await["data"], json!({"pin": "MTIzNA=="}));

    for name in ["server", "webhook"] {
        home.delete::<Widget>(name).await;
    }
    eventually(async || secrets().await.pop().map_or(Ok(()), Err)).await;
}
