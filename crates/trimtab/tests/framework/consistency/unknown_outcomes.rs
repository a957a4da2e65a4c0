//! After a write that got no answer, nobody trusts the cache on that object until the server has been asked.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use tokio::sync::Notify;
use trimtab::{Context, Filter, Patch, Reconciler, Result, Watch};
use trimtab_cluster::{Fault, Held, Match, Paused, Verb};

use super::kit::{NONE, Passes, data, describe, read_source, spec, writes_to};
use crate::support::{Rig, Running, Widget, config_map, value_of};

/// Says what `source` held, and makes it hold `new`.
async fn overwrite(_: &Widget, cx: &Context<Widget>) -> Result<String> {
    let source = cx.require::<ConfigMap>("source").await?;
    cx.patch(&source, Patch::merge(data("new"))).await?;
    Ok(value_of(&source).to_owned())
}

/// A pass whose write the server has carried out, while both its answer and its event are kept back.
struct Unanswered {
    rig: Rig,
    passes: Passes,
    _operator: Running,
    _pause: Paused,
}

impl Unanswered {
    async fn new(code: impl Reconciler<Widget, String>, timeout: Duration) -> (Self, Held) {
        let (rig, passes) = (Rig::new().await, Passes::default());
        rig.create(config_map("source", "old")).await;
        let controller = passes.controller(code).watch(Watch::<ConfigMap>::new().writable()).timeout(timeout);
        let (_operator, _pause) = (rig.run(controller).await, rig.pause("configmaps"));
        let held = rig.proxy.hold_response(writes_to("configmaps"));
        let held = rig.run_into(held, rig.create(Widget::with("a", ""))).await;
        (Self { rig, passes, _operator, _pause }, held)
    }
}

const NEVER: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_write_whose_connection_is_reset_is_seen_by_the_retry_and_not_repeated() {
    let (case, answer) = Unanswered::new(overwrite, NEVER).await;
    answer.reset();
    assert_eq!([case.passes.next().await, case.passes.next().await], ["!ApiError", "new"]);
    assert_eq!(case.rig.proxy.count(writes_to("configmaps")), 1);
}

#[tokio::test]
async fn a_write_of_a_pass_that_times_out_is_seen_by_the_retry_and_not_repeated() {
    let (case, _answer) = Unanswered::new(overwrite, Duration::from_secs(2)).await;
    assert_eq!(case.passes.next().await, "new");
    assert_eq!(case.rig.proxy.count(writes_to("configmaps")), 1);
}

#[tokio::test]
async fn a_write_whose_future_is_dropped_is_seen_by_the_next_list() {
    let cancel = Arc::new(Notify::new());
    let cancelled = cancel.clone();
    let code = async move |widget: &Widget, cx: &Context<Widget>| {
        tokio::select! {
            result = overwrite(widget, cx) => drop(result?),
            () = cancelled.notified() => {}
        }
        Ok(describe(&cx.list(Filter::new()).await?))
    };
    let (case, _answer) = Unanswered::new(code, NEVER).await;
    cancel.notify_one();
    assert_eq!(case.passes.next().await, "source=new");
}

#[tokio::test]
async fn a_read_fails_rather_than_guess_while_the_server_cannot_be_asked() {
    let code = async |widget: &Widget, cx: &Context<Widget>| {
        _ = overwrite(widget, cx).await;
        read_source(widget, cx).await
    };
    let (case, answer) = Unanswered::new(code, NEVER).await;
    let outage = case.rig.proxy.inject(Match::verb(Verb::Get).resource("configmaps"), Fault::status(503));
    answer.reset();
    assert_eq!(case.passes.next().await, "!ServiceUnavailable");
    drop(outage);
    case.rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    assert_eq!(case.rig.proxy.count(writes_to("configmaps")), 1);
}

#[tokio::test]
async fn a_create_with_a_generated_name_whose_answer_is_lost_makes_no_second_object() {
    let code = async |_: &Widget, cx: &Context<Widget>| {
        let made = cx.list(Filter::<ConfigMap>::new().label("made", "yes")).await?.len();
        if made == 0 {
            let labels = Some([("made".into(), "yes".into())].into());
            let metadata = ObjectMeta { generate_name: Some("job-".into()), labels, ..Default::default() };
            cx.create(ConfigMap { metadata, ..Default::default() }).await?;
        }
        Ok(format!("found {made}"))
    };
    let (case, answer) = Unanswered::new(code, NEVER).await;
    answer.reset();
    assert_eq!([case.passes.next().await, case.passes.next().await], ["!ApiError", "found 1"]);
}

#[tokio::test]
async fn a_delete_whose_answer_is_lost_is_seen_by_the_retry() {
    let code = async |_: &Widget, cx: &Context<Widget>| {
        cx.delete(&cx.require::<ConfigMap>("source").await?).await?;
        Ok("deleted".to_owned())
    };
    let (case, answer) = Unanswered::new(code, NEVER).await;
    answer.reset();
    assert_eq!([case.passes.next().await, case.passes.next().await], ["!ApiError", "!NotFound"]);
}

#[tokio::test]
async fn a_create_that_lands_long_after_it_was_given_up_is_pruned() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        Ok(cx.apply(config_map(&widget.spec.value, "")).await?.name().to_owned())
    });
    let operator = rig.run(controller.owns::<ConfigMap>().timeout(Duration::from_secs(2))).await;

    let late = rig.proxy.hold_request(writes_to("configmaps").name("late"));
    let late = rig.run_into(late, rig.create(Widget::with("a", "late"))).await;
    rig.patch::<Widget>("a", spec("wanted")).await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    passes.all(&operator).await;

    late.release();
    assert_eq!(passes.next().await, "wanted");
    rig.until_gone::<ConfigMap>("late").await;
    assert_eq!(passes.all(&operator).await, NONE);
    assert_eq!(rig.proxy.count(Match::verb(Verb::Delete).name("late")), 1);
}
