//! Retry policies, the maximum interval, and waits with a deadline.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Done, Error, Operator, Result, Retry, workflow::Workflow};
use trimtab_cluster::{Fault, Match};

use super::{AN_HOUR, FINALIZER, NONE, heard, metadata, noting, spec};
use crate::support::{Notes, Rig, Widget, config_map, eventually, in_time};

const BRIEFLY: Duration = Duration::from_millis(50);

async fn fail<T>(widget: &Widget, _: &Context<Widget>) -> Result<T> {
    assert_ne!(widget.spec.value, "panic");
    Err(if widget.spec.value == "wait" { Error::wait("not yet") } else { Error::retry("the service is down") })
}

/// Three retries with no delay. It notes each attempt, and puts it in the status.
fn three_retries(notes: &Notes) -> impl Fn(&Widget, &Error, &Context<Widget>) -> Retry + use<> {
    let notes = notes.clone();
    move |_, error, cx| {
        notes.push(format!("{} {}", error.ready_reason(), cx.attempt()));
        cx.status(|status| status.count = Some(cx.attempt().into()));
        if cx.attempt() < 3 { Retry::After(Duration::ZERO) } else { Retry::Never }
    }
}

fn four(reason: &str) -> Vec<String> {
    (0..4).map(|attempt| format!("{reason} {attempt}")).collect()
}

#[tokio::test]
async fn the_error_hook_writes_the_status_sets_the_delay_and_gives_up() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "")).await;
    let controller = Controller::new("failing", fail).backoff(AN_HOUR, AN_HOUR);
    let operator = rig.run(controller.on_error(three_retries(&notes))).await;
    assert_eq!(notes.take(), four("Failed"));
    assert_eq!(rig.take_writes(), ["Patch widgets/a/status"; 4]);
    let widget = rig.get::<Widget>("a").await.unwrap();
    assert_eq!((widget.reason(), widget.status.as_ref().unwrap().count), (Some("Failed"), Some(3)));

    rig.patch::<Widget>("a", spec("panic")).await;
    assert_eq!(heard(&operator, &notes).await, four("Panicked"));
    rig.patch::<Widget>("a", spec("wait")).await;
    assert_eq!(heard(&operator, &notes).await, NONE);
}

#[tokio::test]
async fn the_error_hook_hears_of_a_refused_status_and_its_own_panic_is_contained() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let errors = notes.clone();
    let controller = Controller::new("refused", noting(&notes)).on_error(move |_, error, _| {
        errors.push(error.ready_reason());
        panic!("a hook with a bug")
    });
    let _refusal = rig.proxy.inject(Match::writes().subresource("status"), Fault::status(403).times(1));
    rig.create(Widget::with("a", "pass")).await;
    let _operator = rig.run(controller.backoff(Duration::ZERO, Duration::ZERO)).await;
    assert_eq!(notes.take(), ["pass", "Forbidden", "pass"]);
}

#[tokio::test]
async fn edits_during_a_long_backoff_each_run_at_once_and_use_up_no_attempt() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let attempts = notes.clone();
    let controller = Controller::new("failing", fail).on_error(move |_, _, cx| {
        attempts.push(cx.attempt().to_string());
        Retry::After(if cx.attempt() == 0 { Duration::ZERO } else { AN_HOUR })
    });
    rig.create(Widget::with("a", "")).await;
    let operator = rig.run(controller).await;
    assert_eq!(notes.take(), ["0", "1"]);
    for edit in 0..5 {
        rig.patch::<Widget>("a", spec(&edit.to_string())).await;
        assert_eq!(heard(&operator, &notes).await, ["1"]);
    }
}

#[tokio::test]
async fn a_failing_cleanup_runs_again_for_an_edit_both_among_its_retries_and_after_them() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let controller = Controller::new("stuck", noting(&Notes::default())).finalizer(FINALIZER, fail::<Cleanup>);
    rig.create(Widget::with("a", "")).await;
    let operator = rig.run(controller.on_error(three_retries(&notes))).await;

    let first_retry = rig.proxy.hold_request(Match::writes().subresource("status").body_contains(r#""count":1"#));
    rig.delete::<Widget>("a").await;
    in_time(first_retry.arrived()).await;
    rig.patch::<Widget>("a", metadata("labels", json!({"poke": "1"}))).await;
    first_retry.release();
    assert_eq!(heard(&operator, &notes).await, ["Failed 0", "Failed 1", "Failed 1", "Failed 2", "Failed 3"]);

    rig.patch::<Widget>("a", metadata("labels", json!({"poke": "2"}))).await;
    assert_eq!(heard(&operator, &notes).await, four("Failed"));
}

#[tokio::test]
async fn the_maximum_interval_follows_every_kind_of_ending() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let passes = notes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        passes.push(&widget.spec.value);
        match &*widget.spec.value {
            "done" => Ok(Done::new()),
            "later" => Ok(Done::again_after(AN_HOUR)),
            _ => fail(widget, cx).await,
        }
    };
    let controller = Controller::new("restless", reconcile).max_interval(BRIEFLY).backoff(AN_HOUR, AN_HOUR);
    let _operator =
        rig.spawn(Operator::new("test").controller(controller.on_error(|widget, _, _| match &*widget.spec.value {
            "given-up" => Retry::Never,
            "put-off" => Retry::After(AN_HOUR),
            _ => Retry::AsUsual,
        })));
    let endings = ["done", "later", "wait", "failed", "given-up", "put-off"];
    for ending in endings {
        rig.create(Widget::with(ending, ending)).await;
    }
    let mut all = Vec::new();
    eventually(async || {
        all.extend(notes.take());
        endings.iter().find(|ending| all.iter().filter(|pass| pass == ending).count() < 3).map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
async fn a_maximum_interval_of_zero_fails_at_start() {
    let controller = Controller::new("restless", fail).max_interval(Duration::ZERO);
    let run = Operator::new("test").controller(controller).run(Rig::new().await.client.clone(), async {});
    assert_eq!(run.await.unwrap_err().to_string(), "the maximum interval of restless must be more than zero");
}

#[tokio::test]
async fn a_wait_fails_at_its_deadline_stays_failed_over_a_restart_and_recovers_late() {
    let (rig, limit) = (Rig::new().await, Duration::from_millis(400));
    let controller = || {
        let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
            cx.require::<ConfigMap>("awaited").await.map_err(|wait| wait.at_most(limit))?;
            Ok(Done::new())
        };
        Controller::new("impatient", reconcile).reads::<ConfigMap>()
    };
    let runs_out_after = async |start: Instant| {
        let widget = rig.until("a", |widget: &Widget| widget.reason() == Some("DeadlineExceeded")).await;
        assert!(start.elapsed() >= limit);
        widget.ready().unwrap().message.clone()
    };
    let (operator, started) = (rig.run(controller()).await, Instant::now());
    rig.create(Widget::with("a", "")).await;
    let message = runs_out_after(started).await;
    assert_eq!(message, format!("ConfigMap {}/awaited does not exist after 400ms", rig.namespace));

    // Neither a successor nor a new generation inherits the time that has passed.
    let started = Instant::now();
    rig.delete::<Widget>("a").await;
    rig.create(Widget::with("a", "")).await;
    runs_out_after(started).await;
    let started = Instant::now();
    rig.patch::<Widget>("a", spec("two")).await;
    runs_out_after(started).await;

    operator.stop().await;
    rig.take_writes();
    let operator = rig.run(controller()).await;
    assert_eq!(rig.take_writes(), NONE);

    rig.create(config_map("awaited", "")).await;
    operator.settled().await;
    assert_eq!(rig.get::<Widget>("a").await.unwrap().reason(), Some("Reconciled"));
}

#[tokio::test]
async fn a_steps_deadline_holds_beside_another_steps_endless_wait() {
    let rig = Rig::new().await;
    let reconcile = async |_: &Widget, cx: &Context<Widget>| {
        let mut flow = Workflow::new(cx);
        flow.step("patient").does(async |()| Err::<(), _>(Error::wait("no hurry")));
        flow.step("pressed").does(async |()| Err::<(), _>(Error::wait("not there").at_most(BRIEFLY)));
        flow.run().await.result().map(|()| Done::new())
    };
    rig.create(Widget::with("a", "")).await;
    let _operator = rig.run(Controller::new("steps", reconcile)).await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("DeadlineExceeded")).await;
}
