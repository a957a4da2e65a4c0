//! What a plan must not set off, and must not show.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use trimtab::{Cleanup, Context, Controller, Done, Error, Operator, Watch};
use trimtab_cluster::Match;

use super::secret;
use crate::support::{Notes, Rig, Widget, config_map};

#[tokio::test]
async fn a_request_that_has_no_dry_run_is_not_sent() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "")).await;
    let log = notes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        let pod = format!("/api/v1/namespaces/{}/pods/db", widget.namespace().unwrap());
        let exec = http::Request::get(format!("{pod}/exec?command=true")).header("upgrade", "websocket");
        for request in [exec, http::Request::put(format!("{pod}/restart"))] {
            let answer = cx.client().request_text(request.body(Vec::new())?).await;
            log.push(answer.unwrap_err().to_string());
        }
        Ok(Done::new())
    };
    rig.plan(Operator::new("test").controller(Controller::new("calls", reconcile))).await;

    assert_eq!(rig.proxy.count(Match::any().resource("pods")), 0);
    let errors = notes.take();
    assert_eq!(errors.iter().filter(|error| error.contains("has no dry run")).count(), 2, "{errors:?}");
}

#[tokio::test]
async fn nothing_cleans_up_after_a_deletion_that_is_only_pretended() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let mut held = Widget::with("held", "");
    held.finalizers_mut().push("test.rs/data".into());
    rig.create(held).await;
    rig.create(Widget::with("sweeper", "")).await;
    rig.create(config_map("plain", "")).await;

    let sweep = async |widget: &Widget, cx: &Context<Widget>| {
        if widget.name_any() == "sweeper" {
            for widget in cx.get::<Widget>("held").await?.iter() {
                cx.delete(widget).await?;
            }
            for map in cx.get::<ConfigMap>("plain").await?.iter() {
                cx.delete(map).await?;
            }
        }
        Ok(Done::new())
    };
    let (first, second) = (notes.clone(), notes.clone());
    let finalize = async move |widget: &Widget, _: &Context<Widget>| {
        first.push(widget.name_any());
        Ok(Cleanup::Done)
    };
    let forget = async move |map: &ConfigMap, _: &Context<ConfigMap>| {
        second.push(map.name_any());
        Ok(Cleanup::Done)
    };
    let widgets = Controller::new("widgets", sweep).finalizer("test.rs/data", finalize);
    let widgets = widgets.watch(Watch::<ConfigMap>::new().writable());
    let maps = Controller::new("maps", async |_: &ConfigMap, _: &Context<ConfigMap>| Ok(Done::new()));
    let plan = rig.plan(Operator::new("test").controller(widgets).controller(maps.on_deleted(forget))).await;

    assert_eq!(notes.take(), [""; 0]);
    for line in ["- delete ConfigMap NS/plain\n", "- delete Widget NS/held\n", "! Widget NS/held would wait: a plan"] {
        assert!(plan.contains(line), "{plan}");
    }
}

#[tokio::test]
async fn a_secret_that_is_read_through_the_client_is_hidden_too() {
    let rig = Rig::new().await;
    rig.create(secret("licence", "open-sesame")).await;
    rig.create(Widget::with("a", "")).await;
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        let licence =
            Api::<Secret>::namespaced(cx.client().clone(), &widget.namespace().unwrap()).get("licence").await?;
        let password = String::from_utf8(licence.data.unwrap()["password"].0.clone())?;
        cx.apply(config_map("copy", &password)).await?;
        Err::<Done, _>(Error::wait(format_args!("{password} is being checked")))
    };
    let plan = rig.plan(Operator::new("test").controller(Controller::new("copy", reconcile).owns::<ConfigMap>())).await;
    assert!(plan.contains("would wait: [password of Secret NS/licence] is") && !plan.contains("sesame"), "{plan}");
}
