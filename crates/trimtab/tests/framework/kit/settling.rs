use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, Secret},
};
use kube::{Api, CustomResourceExt, ResourceExt, api::ListParams};
use serde_json::{from_value, json};
use trimtab::{
    Context, Controller, Done, Error, Operator, Result, Watch,
    testing::{
        Harness, Sandbox,
        cluster::{Fault, Match},
    },
};

use super::{harness, owning};
use crate::support::{CLUSTER, Widget, config_map, value_of};

async fn mirror(widget: &Widget, cx: &Context<Widget>) -> Result<Done> {
    cx.apply(config_map(&widget.name_any(), &widget.spec.value)).await.map(|_| Done::new())
}

#[tokio::test]
async fn settling_waits_for_a_watch_that_is_behind() {
    let trial = owning(mirror).start().await;
    let paused = trial.proxy.pause_watches(Match::any());
    trial.create(Widget::with("a", "one")).await;
    trial.proxy.clear_log();
    let mut settled = std::pin::pin!(trial.settle());
    tokio::select! {
        () = &mut settled => panic!("it has not seen the Widget"),
        () = trial.proxy.wait_for(Match::any().resource("widgets"), 3) => drop(paused),
    }
    settled.await;
    assert_eq!(value_of(&trial.get("a").await.unwrap()), "one");
}

#[tokio::test]
async fn settling_waits_for_rollouts_and_the_garbage_collector() {
    let deploys = async |_: &Widget, cx: &Context<Widget>| {
        let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
        let spec = json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": pod}});
        cx.apply(from_value::<Deployment>(spec)?).await.map(|_| Done::new())
    };
    let trial = harness(move || Controller::new("test", deploys).owns::<Deployment>()).start().await;
    trial.stall_pods(true).await;
    trial.create(Widget::with("a", "")).await;
    for (stall, reason) in [(true, "Progressing"), (false, "Reconciled")] {
        trial.stall_pods(stall).await;
        trial.settle().await;
        assert_eq!(trial.get::<Widget>("a").await.unwrap().reason(), Some(reason));
    }
    trial.delete::<Widget>("a").await;
    trial.settle().await;
    assert_eq!(trial.get::<Deployment>("a").await, None);
}

#[tokio::test]
async fn settling_runs_retries_at_once_and_takes_a_lasting_failure_for_the_outcome() {
    let never = std::time::Duration::from_secs(3600);
    let trial = harness(move || Controller::new("test", mirror).owns::<ConfigMap>().backoff(never, never));
    let trial = trial.start().await;
    // This 403 is not the role's doing.
    let refusals = trial.proxy.inject(Match::writes().resource("configmaps"), Fault::status(403).times(6));
    trial.create(Widget::with("a", "")).await;
    trial.settle().await;
    assert_eq!(refusals.hits(), 4);
    let report = trial.report();
    assert!(report.contains("Apply configmaps/a -> 403") && report.contains("/a is not ready: Forbidden"), "{report}");

    trial.settle().await;
    assert_eq!(trial.get::<Widget>("a").await.unwrap().reason(), Some("Reconciled"));
}

#[tokio::test]
#[should_panic = "the operator's role does not allow list on secrets in test-"]
async fn a_request_beyond_the_role_fails_the_test_even_if_its_error_is_swallowed() {
    let pries = async |_: &Widget, cx: &Context<Widget>| {
        _ = Api::<Secret>::default_namespaced(cx.client().clone()).list(&ListParams::default()).await;
        Ok(Done::new())
    };
    let trial = owning(pries).start().await;
    trial.api::<Secret>().list(&ListParams::default()).await.unwrap();
    trial.create(Widget::with("a", "")).await;
    trial.settle().await;
}

#[tokio::test]
async fn the_report_quotes_no_secret() {
    let keeps_a_secret = async |_: &Widget, cx: &Context<Widget>| {
        cx.apply(from_value::<Secret>(json!({"data": {"password": "aHVudGVyMg=="}}))?).await?;
        Err(Error::terminal("too large").reason("InvalidSpec"))
    };
    let trial = harness(move || Controller::new("test", keeps_a_secret).owns::<Secret>()).start().await;
    trial.create(Widget::with("a", "")).await;
    trial.settle().await;
    let report = trial.report();
    assert!(report.contains("Apply secrets/a") && report.contains("Ready=False (InvalidSpec)"), "{report}");
    assert!(!report.contains("aHVudGVyMg"), "{report}");
}

#[tokio::test]
async fn crds_come_from_objects_and_from_files() {
    let in_group = |group: &str| {
        let mut crd = Widget::crd();
        (crd.spec.group, crd.metadata.name) = (group.into(), Some(format!("widgets.{group}")));
        crd
    };
    let trial = owning(mirror).crd(in_group("object.trimtab.rs")).start().await;
    let widget = |group| json!({"apiVersion": group, "kind": "Widget", "metadata": {"name": "a"}, "spec": {}});
    let documents = [widget("object.trimtab.rs/v1"), widget("file.trimtab.rs/v1"), json!(in_group("file.trimtab.rs"))];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, documents.map(|document| document.to_string()).join("\n---\n")).unwrap();
    trial.apply_files(&file).await;

    for group in ["object", "file"] {
        let path = format!("/apis/{group}.trimtab.rs/v1/namespaces/{}/widgets/a", trial.namespace);
        trial.client.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await.unwrap();
    }
}

#[tokio::test]
#[should_panic = "deletion should leave nothing, but left: Namespace outpost-"]
async fn kinds_without_a_namespace_get_a_cluster_role_and_are_checked_too() {
    let expands = async |widget: &Widget, cx: &Context<Widget>| {
        let name = format!("outpost-{}", widget.namespace().unwrap());
        if cx.get::<Namespace>(&name).await?.is_none() {
            cx.create(from_value::<Namespace>(json!({"metadata": {"name": name}}))?).await?;
        }
        Ok(Done::new())
    };
    let controller = move || Controller::new("test", expands).watch(Watch::<Namespace>::new().writable());
    let trial = Harness::new(move || Operator::new("test").controller(controller())).on(&CLUSTER).start().await;
    trial.create(Widget::with("a", "")).await;
    trial.assert_deletion_leaves_nothing().await;
}

#[tokio::test]
async fn text_is_applied_as_it_is_whatever_yaml_would_make_of_it() {
    let (sandbox, text) = (Sandbox::new(&CLUSTER).await, "a \u{85} b \u{2028} c \u{7f}\u{9f}");
    assert_eq!(value_of(&sandbox.apply(config_map("odd", text)).await), text);
}
