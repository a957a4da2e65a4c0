//! Hearing of a deletion that no finalizer holds up.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Election, Error, Operator, Watch};
use trimtab_cluster::{Fault, Match, Verb};

use super::{FINALIZER, NONE, cleaning, heard, metadata, noting, spec};
use crate::support::{Notes, Rig, Widget, config_map, eventually, in_time};

fn hearing(notes: &Notes) -> Controller<Widget> {
    Controller::new("hearing", noting(notes)).on_deleted(cleaning(notes, "deleted"))
}

fn watches() -> Match {
    Match::verb(Verb::Watch).resource("widgets")
}

#[tokio::test]
async fn a_deletion_is_heard_with_the_last_known_state_and_retried() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let attempts = notes.clone();
    let forget = async move |widget: &Widget, cx: &Context<Widget>| {
        attempts.push(format!("deleted {} {}", widget.spec.value, cx.attempt()));
        if cx.attempt() < 3 { Err(Error::retry("the service is down")) } else { Ok(Cleanup::Done) }
    };
    rig.create(Widget::with("a", "one")).await;
    let controller = Controller::new("hearing", noting(&notes)).on_deleted(forget).wake_if(|_, _| false);
    let operator = rig.run(controller.backoff(Duration::ZERO, Duration::ZERO)).await;
    rig.take_writes();

    // While the server cannot confirm it, the handler is not called.
    let _outage = rig.proxy.inject(Match::verb(Verb::Get).name("a"), Fault::status(503).times(1));
    rig.patch::<Widget>("a", spec("two")).await;
    rig.delete::<Widget>("a").await;
    assert_eq!(heard(&operator, &notes).await, ["one", "deleted two 1", "deleted two 2", "deleted two 3"]);
    assert_eq!(rig.take_writes(), NONE);
    assert!(operator.monitor.unready_primaries().is_empty());
}

#[tokio::test]
async fn with_finalizers_the_deletion_is_heard_once_when_the_last_of_them_goes() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "live")).await;
    rig.patch::<Widget>("a", metadata("finalizers", json!(["example.com/theirs"]))).await;
    let operator = rig.run(hearing(&notes).finalizer(FINALIZER, cleaning(&notes, "terminating"))).await;

    rig.delete::<Widget>("a").await;
    assert_eq!(heard(&operator, &notes).await, ["live", "terminating a"]);
    rig.patch::<Widget>("a", metadata("finalizers", json!([]))).await;
    assert_eq!(heard(&operator, &notes).await, ["deleted a"]);
}

#[tokio::test]
async fn a_successor_neither_hides_a_deletion_nor_runs_before_it_is_dealt_with() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let calls = notes.clone();
    let forget = async move |widget: &Widget, cx: &Context<Widget>| {
        calls.push(format!("deleted {}", widget.spec.value));
        Ok(if cx.get::<ConfigMap>("blocker").await?.is_some() { Cleanup::Pending } else { Cleanup::Done })
    };
    rig.create(config_map("blocker", "")).await;
    rig.create(Widget::with("a", "old")).await;
    let operator = rig.run(Controller::new("hearing", noting(&notes)).reads::<ConfigMap>().on_deleted(forget)).await;

    let pause = rig.proxy.pause_watches(watches());
    rig.delete::<Widget>("a").await;
    rig.create(Widget::with("a", "new")).await;
    rig.proxy.force_relist(watches());
    drop(pause);
    assert_eq!(heard(&operator, &notes).await, ["old", "deleted old"]);

    rig.patch::<Widget>("a", spec("newer")).await;
    assert_eq!(heard(&operator, &notes).await, NONE);
    rig.delete::<ConfigMap>("blocker").await;
    assert_eq!(heard(&operator, &notes).await, ["deleted old", "newer"]);
}

#[tokio::test]
async fn a_handler_can_make_no_child_and_failing_for_good_frees_the_name() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let forget = async |_: &Widget, cx: &Context<Widget>| cx.apply(config_map("late", "")).await.map(|_| Cleanup::Done);
    rig.create(Widget::with("a", "old")).await;
    let operator = rig.run(Controller::new("hearing", noting(&notes)).owns::<ConfigMap>().on_deleted(forget)).await;

    rig.delete::<Widget>("a").await;
    rig.create(Widget::with("a", "new")).await;
    assert_eq!(heard(&operator, &notes).await, ["old", "new"]);
    assert_eq!(rig.proxy.count(Match::writes().resource("configmaps")), 0);
}

#[tokio::test]
async fn a_primary_that_only_left_the_view_or_was_paused_is_not_cleaned_up() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    for name in ["leaves", "paused"] {
        rig.create(Widget::with(name, "pass")).await;
    }
    let operator = rig.run(hearing(&notes).workers(1)).await;
    notes.take();

    // This is how a watch with a selector reports an object that no longer matches.
    let leaving = rig.proxy.rewrite(watches(), |event| {
        if event["object"]["spec"]["value"] == "elsewhere" {
            event["type"] = "DELETED".into();
        }
    });
    rig.patch::<Widget>("leaves", spec("elsewhere")).await;
    rig.proxy.wait_for(Match::verb(Verb::Get).name("leaves"), 1).await;
    drop(leaving);
    rig.patch::<Widget>("leaves", spec("back")).await;
    rig.patch::<Widget>("paused", metadata("annotations", json!({"trimtab.rs/paused": "true"}))).await;
    rig.delete::<Widget>("paused").await;
    assert_eq!(heard(&operator, &notes).await, ["back"]);
}

#[tokio::test]
async fn a_primary_of_an_optional_kind_that_is_no_longer_served_is_not_cleaned_up() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "pass")).await;
    let controller = Controller::on(Watch::new().optional(), "hearing", noting(&notes));
    let operator = rig.run(controller.on_deleted(cleaning(&notes, "deleted"))).await;

    let _unserved =
        rig.proxy.inject(Match::any().resource("widgets"), Fault::status(404).plain_text("404 page not found"));
    rig.proxy.cut_watches(watches());
    in_time(rig.proxy.wait_for(Match::verb(Verb::Get).name("a"), 1)).await;
    assert_eq!(heard(&operator, &notes).await, ["pass"]);
}

#[tokio::test]
async fn a_new_leader_hears_what_it_saw_as_a_standby_unless_a_successor_has_come() {
    let (rig, first, second) = (Rig::new().await, Notes::default(), Notes::default());
    let replica = |notes| {
        let election = Election::new().namespace(&rig.namespace);
        rig.spawn(Operator::new("test").controller(hearing(notes).workers(1)).leader_election(election))
    };
    for name in ["gone", "replaced"] {
        rig.create(Widget::with(name, "old")).await;
    }
    let leader = replica(&first);
    rig.until("gone", |widget: &Widget| widget.reason().is_some()).await;
    let standby = replica(&second);
    eventually(async || standby.monitor.readiness()).await;

    rig.delete::<Widget>("gone").await;
    rig.delete::<Widget>("replaced").await;
    rig.create(Widget::with("replaced", "new")).await;
    assert!(heard(&leader, &first).await.ends_with(&["deleted replaced".into(), "new".into()]));
    assert_eq!(second.take(), NONE);

    leader.stop().await;
    let mut passes = heard(&standby, &second).await;
    passes.sort();
    assert_eq!(passes, ["deleted gone", "new"]);
}

#[tokio::test]
async fn only_the_deletions_of_primaries_within_the_selector_are_heard() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    for name in ["ours", "theirs", "moved"] {
        rig.create(Widget::with(name, "pass")).await;
        rig.patch::<Widget>(name, metadata("labels", json!({"team": name}))).await;
    }
    // Reading the kind keeps the selector out of the watch.
    let controller = hearing(&notes).reads::<Widget>();
    let operator = rig.spawn(Operator::new("test").selector("team in (ours,moved)").controller(controller));
    assert_eq!(heard(&operator, &notes).await, ["pass"; 2]);

    rig.patch::<Widget>("moved", metadata("labels", json!({"team": "theirs"}))).await;
    operator.settled().await;
    for name in ["ours", "theirs", "moved"] {
        rig.delete::<Widget>(name).await;
    }
    assert_eq!(heard(&operator, &notes).await, ["deleted ours"]);
}

#[tokio::test]
async fn hearing_of_primaries_that_are_not_kept_whole_fails_at_start() {
    let notes = Notes::default();
    let controller = Controller::on(Watch::new().metadata_only(), "hearing", noting(&notes));
    let operator = Operator::new("test").controller(controller.on_deleted(cleaning(&notes, "")));
    let error = operator.run(Rig::new().await.client.clone(), async {}).await.unwrap_err().to_string();
    assert!(error.starts_with("the controller hearing needs all of each Widget in memory for `on_deleted`"), "{error}");
}
