//! The annotation that stops the passes of one primary.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Cleanup, Context, Controller};

use super::kit::mirror;
use crate::support::{Notes, Rig, Widget, value_of};

async fn pause(rig: &Rig, paused: bool) {
    rig.patch::<Widget>("a", json!({"metadata": {"annotations": {"trimtab.rs/paused": paused.to_string()}}})).await;
}

async fn conditions(rig: &Rig) -> Vec<String> {
    let conditions = rig.get::<Widget>("a").await.unwrap().status.unwrap().conditions;
    conditions.iter().map(|condition| format!("{}={}", condition.type_, condition.status)).collect()
}

#[tokio::test]
async fn a_paused_primary_says_so_is_left_alone_and_catches_up_when_resumed() {
    for narrow in [std::convert::identity, Controller::generation_only] {
        let (rig, passes) = (Rig::new().await, Notes::default());
        rig.create(Widget::with("a", "one")).await;
        let operator = rig.run(narrow(mirror(&passes))).await;
        pause(&rig, true).await;
        operator.settled().await;
        assert_eq!(conditions(&rig).await, ["Ready=True", "Paused=True"]);

        rig.take_writes();
        rig.patch::<ConfigMap>("a", json!({"data": {"value": "by hand"}})).await;
        rig.create(Widget::with("b", "other")).await;
        operator.settled().await;
        assert_eq!(passes.take(), ["a=one", "b=other"]);
        assert_eq!(rig.take_writes(), ["Apply configmaps/b", "Patch widgets/b/status"]);

        pause(&rig, false).await;
        operator.settled().await;
        assert_eq!(conditions(&rig).await, ["Ready=True"]);
        assert_eq!(value_of(&rig.get("a").await.unwrap()), "one");
    }
}

#[tokio::test]
async fn a_pause_never_claims_to_have_seen_a_new_spec_and_holds_back_the_cleanup() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let cleanup = async |_: &Widget, _: &Context<Widget>| Ok(Cleanup::Done);
    rig.create(Widget::with("a", "one")).await;
    let operator = rig.run(mirror(&passes).finalizer("test.trimtab.rs/cleanup", cleanup)).await;
    pause(&rig, true).await;
    rig.patch::<Widget>("a", json!({"spec": {"value": "two"}})).await;
    rig.delete::<Widget>("a").await;
    operator.settled().await;

    let widget: Widget = rig.get("a").await.unwrap();
    assert_eq!((widget.finalizers().len(), widget.reason()), (1, None));
    assert_eq!(widget.status.unwrap().observed_generation, Some(1));

    pause(&rig, false).await;
    rig.until_gone::<Widget>("a").await;
    assert_eq!(passes.take(), ["a=one"]);
}
