//! A pass from start to end.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Context, Controller, Done};

use crate::support::{Notes, Rig, Widget, config_map, value_of};

#[tokio::test]
async fn a_primary_is_created_edited_restarted_over_and_deleted_with_nothing_wasted() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let controller = || {
        let passes = passes.clone();
        let mirror = async move |widget: &Widget, cx: &Context<Widget>| {
            passes.push(&widget.spec.value);
            cx.apply(config_map(&widget.name_any(), &widget.spec.value)).await?;
            cx.status(|status| status.seen = Some(widget.spec.value.clone()));
            Ok(Done::new())
        };
        Controller::new("mirror", mirror).owns::<ConfigMap>()
    };
    let operator = rig.run(controller()).await;

    rig.create(Widget::with("a", "one")).await;
    operator.settled().await;
    assert_eq!(rig.take_writes(), ["Apply configmaps/a", "Patch widgets/a/status"]);

    rig.patch::<Widget>("a", json!({"spec": {"value": "two"}})).await;
    operator.settled().await;
    assert_eq!(rig.take_writes(), ["Apply configmaps/a", "Patch widgets/a/status"]);
    assert_eq!(passes.take(), ["one", "two"]);
    assert_eq!(value_of(&rig.get("a").await.unwrap()), "two");
    let widget = rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    assert_eq!((widget.seen(), widget.status.as_ref().unwrap().observed_generation), (Some("two"), Some(2)));

    operator.stop().await;
    let _operator = rig.run(controller()).await;
    assert_eq!((passes.take(), rig.take_writes()), (vec!["two".to_owned()], vec![]));

    rig.delete::<Widget>("a").await;
    rig.until_gone::<ConfigMap>("a").await;
}
