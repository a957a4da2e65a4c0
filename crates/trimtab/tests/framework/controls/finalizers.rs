//! Which primaries are held, and how they are let go.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{from_value, json};
use trimtab::{Cleanup, Context, Controller, Done, Operator, Retry};
use trimtab_cluster::{Match, Verb};

use super::{FINALIZER, cleaning, heard, noting, spec};
use crate::support::{Notes, Rig, Widget, config_map};

#[tokio::test]
async fn only_the_primaries_that_need_the_finalizer_get_it_and_they_keep_it() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        assert!(widget.spec.value != "held" || widget.finalizers() == [FINALIZER]);
        if widget.name_any() == "defaulted" {
            cx.patch(widget, trimtab::Patch::merge(spec("held"))).await?;
        }
        Ok(Done::new())
    };
    for (name, value) in [("always", "held"), ("defaulted", ""), ("earlier", "held"), ("later", ""), ("never", "")] {
        rig.create(Widget::with(name, value)).await;
    }
    let needs = |widget: &Widget| widget.spec.value == "held";
    let controller = Controller::new("some", reconcile).finalizer_if(FINALIZER, needs, cleaning(&notes, "cleanup"));
    let operator = rig.run(controller).await;
    rig.patch::<Widget>("earlier", spec("")).await;
    rig.patch::<Widget>("later", spec("held")).await;
    operator.settled().await;

    for name in ["always", "defaulted", "earlier", "later", "never"] {
        let widget = rig.get::<Widget>(name).await.unwrap();
        assert_eq!((widget.reason(), widget.finalizers().is_empty()), (Some("Reconciled"), name == "never"));
        rig.delete::<Widget>(name).await;
        rig.until_gone::<Widget>(name).await;
    }
    assert_eq!(notes.take(), ["cleanup always", "cleanup defaulted", "cleanup earlier", "cleanup later"]);
}

#[tokio::test]
async fn adding_the_finalizer_spares_a_spec_that_was_applied_under_the_controllers_own_manager() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    for (name, manager) in [("a", "held"), ("b", "trimtab/held"), ("c", "trimtab/held/patch")] {
        let widget = Patch::Apply(Widget::with(name, "kept"));
        rig.api::<Widget>().patch(name, &PatchParams::apply(manager), &widget).await.unwrap();
    }
    let _operator = rig.run(Controller::new("held", noting(&notes)).finalizer(FINALIZER, cleaning(&notes, ""))).await;
    assert_eq!(notes.take(), ["kept"; 3]);
}

#[tokio::test]
async fn a_cleanup_that_writes_the_status_is_not_run_again_before_its_time() {
    let (rig, delay) = (Rig::new().await, Duration::from_millis(200));
    let cleanup = async move |widget: &Widget, cx: &Context<Widget>| {
        let count = widget.status.as_ref().and_then(|status| status.count).unwrap_or(0) + 1;
        cx.status(|status| status.count = Some(count));
        Ok(if count < 4 { Cleanup::PendingFor(delay) } else { Cleanup::Done })
    };
    rig.create(Widget::with("a", "")).await;
    let _operator = rig.run(Controller::new("slow", noting(&Notes::default())).finalizer(FINALIZER, cleanup)).await;

    let started = Instant::now();
    rig.delete::<Widget>("a").await;
    rig.until_gone::<Widget>("a").await;
    assert!(started.elapsed() >= delay * 3);
}

#[tokio::test]
async fn two_operators_that_never_retry_always_get_both_their_finalizers_off() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let _operators = ["left", "right"].map(|name| {
        let controller = Controller::new(name, noting(&Notes::default())).on_error(|_, _, _| Retry::Never);
        let controller = controller.keeps_ready(false).finalizer(format!("example.com/{name}"), cleaning(&notes, name));
        rig.spawn(Operator::new(name).controller(controller))
    });
    for _ in 0..10 {
        rig.create(Widget::with("a", "")).await;
        rig.until("a", |widget: &Widget| widget.finalizers().len() == 2).await;
        rig.delete::<Widget>("a").await;
        rig.until_gone::<Widget>("a").await;
        let mut cleanups = notes.take();
        cleanups.sort();
        cleanups.dedup();
        assert_eq!(cleanups, ["left a", "right a"]);
    }
}

#[tokio::test]
async fn a_child_that_the_garbage_collector_cannot_reach_brings_a_finalizer_and_is_deleted_once() {
    let (rig, elsewhere) = (Rig::new().await, Rig::new().await);
    let namespace = elsewhere.namespace.clone();
    let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
        let mut child = config_map("far", "");
        child.metadata.namespace = Some(namespace.clone());
        cx.apply(child).await.map(|_| Done::new())
    };
    rig.create(Widget::with("a", "")).await;
    let operator = Operator::new("test").controller(Controller::new("far", reconcile).owns::<ConfigMap>());
    let operator = rig.spawn(operator.namespace(&elsewhere.namespace));
    operator.settled().await;
    assert_eq!(rig.get::<Widget>("a").await.unwrap().finalizers(), ["trimtab.rs/far"]);

    rig.delete::<Widget>("a").await;
    rig.until_gone::<Widget>("a").await;
    assert_eq!(elsewhere.get::<ConfigMap>("far").await, None);
    assert_eq!(rig.proxy.count(Match::verb(Verb::Delete)), 1);
}

#[tokio::test]
async fn a_built_in_primary_is_held_and_cleaned_up() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let cleanups = notes.clone();
    let cleanup = async move |service: &Service, _: &Context<Service>| {
        cleanups.push(service.finalizers().join(" "));
        Ok(Cleanup::Done)
    };
    let service = json!({"metadata": {"name": "a"}, "spec": {"clusterIP": "None"}});
    rig.create::<Service>(from_value(service).unwrap()).await;
    let controller = Controller::new("services", async |_: &Service, _: &Context<Service>| Ok(Done::new()));
    let operator = rig.run(controller.finalizer(FINALIZER, cleanup)).await;

    rig.delete::<Service>("a").await;
    assert_eq!(heard(&operator, &notes).await, [FINALIZER]);
    assert_eq!(rig.get::<Service>("a").await, None);
}

#[tokio::test]
async fn a_finalizer_that_the_reconciler_itself_strips_is_put_back() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let careless = async |widget: &Widget, cx: &Context<Widget>| {
        let mut bare = widget.clone();
        (bare.spec.value, bare.metadata.finalizers) = ("replaced".into(), None);
        cx.replace(&bare).await.map(|_| Done::new())
    };
    rig.create(Widget::with("a", "")).await;
    let _operator = rig.run(Controller::new("careless", careless).finalizer(FINALIZER, cleaning(&notes, ""))).await;
    let widget = rig.get::<Widget>("a").await.unwrap();
    assert_eq!((&*widget.spec.value, widget.finalizers()), ("replaced", &[FINALIZER.to_owned()][..]));
}
