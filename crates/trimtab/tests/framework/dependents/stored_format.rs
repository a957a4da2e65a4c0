//! What is left in a cluster, to the letter. A change here makes an upgrade rewrite, restart, orphan or prune.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde_json::{Value, from_value, json};
use sha2::{Digest, Sha256};
use trimtab::{Context, Controller, Desired, Done, workflow::Workflow};
use trimtab_cluster::Match;

use super::{kit::Home, objects::*};
use crate::support::{Widget, config_map};

fn digest(text: &str) -> String {
    Sha256::digest(text)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn the_marks_on_children_never_change() {
    let reconcile = async |_: &Widget, cx: &Context<Widget>| {
        let plain = cx.apply(config_map("plain", "one")).await?;
        let once = cx.create_once(from_value::<Secret>(secret(json!({"stringData": {"a": "1"}})))?).await?;
        cx.status(|status| status.seen = Some(format!("{} {}", plain.digest(), once.digest())));
        cx.create(config_map("created", "")).await?;
        cx.apply(Desired::new(config_map("moved", "")).take_over("a").take_over("b")).await?;
        cx.apply(from_value::<ConfigMap>(named("rewritten", map(json!({}))))?).await?;
        cx.apply(from_value::<ConfigMap>(json!({"metadata": {"generateName": "job-"}}))?).await?;
        cx.apply(from_value::<Secret>(named("rewritten", secret(json!({"stringData": {"a": "1"}}))))?).await?;
        let mut flow = Workflow::new(cx);
        flow.step("step").does(async |()| cx.apply(config_map("stepped", "")).await);
        flow.run().await.result().map(|()| Done::new())
    };
    let home = Home::new().await;
    let uid = home.create(Widget::with("a", "")).await.uid().unwrap();
    let _rewriting = home.proxy.rewrite_requests(Match::writes().resource("secrets").name("rewritten"), |_, body| {
        body.iter_mut().for_each(|body| body["data"]["a"] = "Mg==".into());
    });
    let _operator = home.run(Controller::new("maker", reconcile).owns::<ConfigMap>().owns::<Secret>()).await;

    let (maps, secrets) = (map(json!({})), secret(json!({})));
    let rewrites = digest(r#"[{"asked":{},"gap":"value","path":".data","stored":null}]"#);
    let generated = format!("job-{}", &digest(&format!("maker/{uid}/job-"))[..8]);
    let (applied, patched) = ("trimtab/maker Apply", "trimtab/maker/patch Update");
    for (kind, name, annotations, managers) in [
        (&maps, "plain", json!({}), vec![applied]),
        (&maps, &*generated, json!({}), vec![applied]),
        (&maps, "created", json!({"trimtab.rs/origin": "create"}), vec![patched]),
        (&maps, "moved", json!({"trimtab.rs/took-over": "a,b"}), vec![applied]),
        (&maps, "rewritten", json!({ "trimtab.rs/rewrites": rewrites }), vec![applied, patched]),
        (&maps, "stepped", json!({"trimtab.rs/step": "step"}), vec![applied]),
        (&secrets, "a", json!({"trimtab.rs/origin": "once"}), vec![applied]),
        (&secrets, "rewritten", json!({}), vec![applied]),
    ] {
        let metadata = home.at(kind, name).get().await["metadata"].take();
        let claim = json!({"trimtab.rs/owner": format!("maker:{uid}:{}/{name}", home.namespace)});
        let owner = json!({"apiVersion": "test.trimtab.rs/v1", "kind": "Widget", "name": "a", "uid": uid,
            "controller": true, "blockOwnerDeletion": true});
        assert_eq!(metadata["annotations"], with(claim, annotations));
        assert_eq!((&metadata["ownerReferences"], &metadata["labels"]), (&json!([owner]), &Value::Null));
        let entry = |it: &Value| format!("{} {}", it["manager"], it["operation"]).replace('"', "");
        assert_eq!(metadata["managedFields"].as_array().unwrap().iter().map(entry).collect::<Vec<_>>(), managers);
    }

    let plain = home.at(&maps, "plain").get().await;
    let marks = json!({
        "f:annotations": {"f:trimtab.rs/owner": {}},
        "f:generateName": {},
        "f:ownerReferences": {format!(r#"k:{{"uid":"{uid}"}}"#): {}},
    });
    assert_eq!(
        plain["metadata"]["managedFields"][0]["fieldsV1"],
        json!({"f:data": {"f:value": {}}, "f:metadata": marks})
    );

    let once = home.at(&secrets, "a").uid().await;
    let digests = [r#"{"data":{"value":"one"}}"#, &format!(r#"{once}{{"data":{{"a":"MQ=="}},"type":"Opaque"}}"#)];
    assert_eq!(home.get::<Widget>("a").await.unwrap().seen().unwrap(), digests.map(digest).join(" "));

    let rewritten = home.at(&secrets, "rewritten").uid().await;
    let record = home.get::<Secret>(&format!("trimtab-rewrites-{rewritten}")).await.unwrap();
    assert_eq!(record.owner_references()[0].uid, rewritten);
    let rewrites = digest(r#"[{"asked":"MQ==","gap":"value","path":".data.a","stored":"Mg=="}]"#);
    assert_eq!(record.data.unwrap()["digest"].0, rewrites.as_bytes());
}
