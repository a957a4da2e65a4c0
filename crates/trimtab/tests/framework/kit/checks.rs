use std::process::Command;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, api::PostParams};
use serde_json::{from_value, json};
use trimtab::{
    Cleanup, Context, Controller, Done, Operator, Result, Rule, Watch,
    testing::{Harness, Trial},
};

use super::{harness, owning};
use crate::support::{CLUSTER, Widget, config_map};

/// Sound, though it makes a random password and a generated name.
async fn sound(widget: &Widget, cx: &Context<Widget>) -> Result<Done> {
    let password = json!({"stringData": {"password": fastrand::u64(..).to_string()}});
    cx.create_once(from_value::<Secret>(password)?).await?;
    let content = json!({"metadata": {"generateName": "content-"}, "data": {"value": widget.spec.value}});
    cx.apply(from_value::<ConfigMap>(content)?).await?;
    Ok(Done::new())
}

fn sound_harness() -> Harness {
    harness(|| Controller::new("test", sound).owns::<ConfigMap>().owns::<Secret>())
}

async fn with_a_widget(harness: Harness) -> Trial {
    let trial = harness.start().await;
    trial.create(Widget::with("a", "one")).await;
    trial
}

async fn create_and_edit(trial: &Trial) {
    trial.apply(Widget::with("a", "one")).await;
    trial.settle().await;
    trial.apply(Widget::with("a", "two")).await;
}

#[tokio::test]
async fn a_sound_operator_is_silent_and_leaves_nothing() {
    let trial = with_a_widget(sound_harness()).await;
    trial.assert_second_pass_writes_nothing().await;
    trial.assert_restart_writes_nothing().await;
    trial.assert_deletion_leaves_nothing().await;
    assert_eq!(trial.get::<Secret>("a").await, None);
}

#[tokio::test]
async fn a_sound_operator_survives_crashes() {
    sound_harness().assert_survives_crashes(create_and_edit).await;
}

#[tokio::test]
async fn a_sound_operator_survives_watch_gaps() {
    sound_harness().assert_survives_watch_gaps(create_and_edit).await;
}

#[tokio::test]
#[should_panic = "a second pass should write nothing, but wrote: Patch widgets/a/status"]
async fn a_count_of_passes_in_the_status_is_caught() {
    let counts = async |_: &Widget, cx: &Context<Widget>| {
        cx.status(|status| *status.count.get_or_insert(0) += 1);
        Ok(Done::new())
    };
    with_a_widget(owning(counts)).await.assert_second_pass_writes_nothing().await;
}

#[tokio::test]
#[should_panic = "a restart should write nothing, but wrote: Apply configmaps/a"]
async fn a_token_that_is_made_at_each_start_is_caught() {
    let trial = with_a_widget(harness(|| {
        let token = fastrand::u64(..).to_string();
        let stamps =
            async move |_: &Widget, cx: &Context<Widget>| cx.apply(config_map("a", &token)).await.map(|_| Done::new());
        Controller::new("test", stamps).owns::<ConfigMap>()
    }))
    .await;
    trial.assert_second_pass_writes_nothing().await;
    trial.assert_restart_writes_nothing().await;
}

#[tokio::test]
#[should_panic = "a crash after write 1 (Patch widgets/a/status) changes the outcome:\n  ConfigMap a is missing"]
async fn marking_work_as_done_before_doing_it_is_caught() {
    let hasty = async |widget: &Widget, cx: &Context<Widget>| {
        cx.keep::<ConfigMap>("a")?;
        if widget.seen().is_none() {
            cx.status(|status| status.seen = Some("done".into()));
            cx.flush_status().await?;
            cx.apply(config_map("a", "")).await?;
        }
        Ok(Done::new())
    };
    owning(hasty).assert_survives_crashes(create_and_edit).await;
}

#[tokio::test]
#[should_panic = "a gap in the watches from the start changes the outcome:\n  Widget a: .status.count is 1, and not 2"]
async fn counting_on_seeing_every_edit_is_caught() {
    let counts_edits = async |widget: &Widget, cx: &Context<Widget>| {
        if widget.seen() != Some(&widget.spec.value) {
            cx.status(|status| status.seen = Some(widget.spec.value.clone()));
            cx.status(|status| *status.count.get_or_insert(0) += 1);
        }
        Ok(Done::new())
    };
    owning(counts_edits).assert_survives_watch_gaps(create_and_edit).await;
}

#[tokio::test]
#[should_panic = "deletion should leave nothing, but left: ConfigMap stray, Secret raw"]
async fn objects_that_belong_to_nobody_are_caught() {
    let litters = async |widget: &Widget, cx: &Context<Widget>| {
        if cx.get::<ConfigMap>("stray").await?.is_none() {
            cx.create(config_map("stray", "")).await?;
            let secrets = Api::<Secret>::namespaced(cx.client().clone(), widget.metadata.namespace.as_ref().unwrap());
            secrets.create(&PostParams::default(), &from_value(json!({"metadata": {"name": "raw"}}))?).await?;
        }
        Ok(Done::new())
    };
    let operator = move || {
        let controller = Controller::new("test", litters).watch(Watch::<ConfigMap>::new().writable());
        Operator::new("test").controller(controller).permit(Rule::on::<Secret>(["create"]))
    };
    with_a_widget(Harness::new(operator).on(&CLUSTER)).await.assert_deletion_leaves_nothing().await;
}

#[tokio::test]
#[should_panic = "deletion should leave nothing, but left: Widget a (held by test.trimtab.rs/stuck)"]
async fn a_cleanup_that_never_ends_is_caught() {
    let idle = async |_: &Widget, _: &Context<Widget>| Ok(Done::new());
    let stuck = async |_: &Widget, _: &Context<Widget>| Ok(Cleanup::Pending);
    let harness = harness(move || Controller::new("test", idle).finalizer("test.trimtab.rs/stuck", stuck));
    with_a_widget(harness).await.assert_deletion_leaves_nothing().await;
}

#[tokio::test]
#[should_panic = "there is no primary to check"]
async fn a_check_of_nothing_does_not_pass() {
    sound_harness().start().await.assert_restart_writes_nothing().await;
}

#[tokio::test]
#[should_panic = "the operator serves no primary"]
async fn a_check_of_primaries_that_a_selector_leaves_out_does_not_pass() {
    let operator = || {
        let controller = Controller::new("test", sound).owns::<ConfigMap>().owns::<Secret>();
        Operator::new("test").controller(controller).namespace_selector("tenant=yes")
    };
    with_a_widget(Harness::new(operator).on(&CLUSTER)).await.assert_second_pass_writes_nothing().await;
}

#[tokio::test]
#[should_panic = "the scenario leads to no write"]
async fn a_sweep_of_nothing_does_not_pass() {
    sound_harness().assert_survives_crashes(async |_| {}).await;
}

#[test]
fn a_failed_test_prints_what_the_operator_did() {
    let failing = "kit::checks::marking_work_as_done_before_doing_it_is_caught";
    let output = Command::new(std::env::current_exe().unwrap()).args([failing, "--exact", "--nocapture"]).output();
    let printed = String::from_utf8(output.unwrap().stderr).unwrap();
    let steps =
        ["What the operator did", "Patch widgets/a/status seen=\"done\"", "-- the operator crashes", "Ready=True"];
    let places = steps.map(|step| printed.find(step));
    assert!(places[0].is_some() && places.is_sorted(), "{printed}");
}
