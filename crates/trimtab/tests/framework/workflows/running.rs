//! Steps on their way forwards.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace},
};
use kube::{Api, api::Patch};
use serde_json::{from_value, json};
use trimtab::{
    Context, Controller, Done, Error, Result,
    workflow::{Outcome, Workflow},
};
use trimtab_cluster::Match;

use super::{Flows, ready};
use crate::support::{Notes, Rig, Widget, config_map, eventually, in_time, value_of};

#[tokio::test]
async fn a_step_gets_the_outputs_of_those_before_it_and_a_restart_writes_nothing() {
    let flows = Flows::new(|widget, cx, _| {
        let mut flow = Workflow::new(cx);
        let base = flow.step("base").does(async move |()| cx.apply(config_map("base", &widget.spec.value)).await);
        let number = flow.step("number").does(async |()| Ok(7));
        let words = ["x", "y"].map(|word| flow.step(word).after(&number).does(async move |n| Ok(format!("{word}{n}"))));
        flow.step("sum").after((&base, &number, &words[..])).does(async move |(base, number, words)| {
            let value = base.select(|base| Some(value_of(base).to_owned())).unwrap();
            cx.apply(config_map("sum", &format!("{value} {number} {words:?}"))).await
        });
        flow
    })
    .await;
    let operator = flows.start().await;

    assert_eq!(flows.set(&operator, "one").await, "base:Done number:Done x:Done y:Done sum:Done");
    assert_eq!(value_of(&flows.rig.get("sum").await.unwrap()), r#"one 7 ["x7", "y7"]"#);
    let writes = ["Patch widgets/a", "Apply configmaps/base", "Apply configmaps/sum", "Patch widgets/a/status"];
    assert_eq!(flows.rig.take_writes(), writes);

    operator.stop().await;
    let _operator = flows.start().await;
    assert_eq!((flows.reports.take().len(), flows.rig.take_writes()), (1, vec![]));
}

#[tokio::test]
async fn a_slow_step_holds_up_only_those_that_follow_it() {
    let flows = Flows::new(|_, cx, _| {
        let mut flow = Workflow::new(cx);
        for name in ["slow", "quick"] {
            let first = flow.step(name).does(async move |()| cx.apply(config_map(name, "")).await);
            let next = format!("after-{name}");
            flow.step(&next).after(&first).does(async move |_| cx.apply(config_map(&next, "")).await);
        }
        flow
    })
    .await;
    let operator = flows.start().await;
    let held = flows.rig.proxy.hold_request(Match::writes().name("slow"));

    flows.rig.create(Widget::with("a", "")).await;
    in_time(held.arrived()).await;
    flows.rig.until::<ConfigMap>("after-quick", |_| true).await;
    assert_eq!(flows.maps().await, ["after-quick", "quick"]);

    held.release();
    assert_eq!(flows.report(&operator).await, "slow:Done after-slow:Done quick:Done after-quick:Done");
}

#[tokio::test]
async fn a_step_that_is_not_ready_holds_back_its_followers_until_the_rollout_ends() {
    let flows = Flows::new(|_, cx, _| {
        let mut flow = Workflow::new(cx);
        let server = flow.step("server").does(async move |()| {
            let labels = json!({"app": "a"});
            let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
            let spec = json!({"spec": {"selector": {"matchLabels": labels}, "template": pod}});
            let server = cx.apply(from_value::<Deployment>(spec)?).await?;
            let count = server.select(|server| server.status.as_ref()?.ready_replicas).unwrap_or(0);
            cx.status(|status| status.count = Some(count.into()));
            server.ready()
        });
        flow.step("address").after(&server).does(async move |()| cx.apply(config_map("address", "")).await);
        flow
    })
    .await;
    let kubelet = async |label: Option<&str>| {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"cluster.trimtab.rs/kubelet": label}}}));
        let namespaces = Api::<Namespace>::all(flows.rig.client.clone());
        namespaces.patch(&flows.rig.namespace, &Default::default(), &patch).await.unwrap();
    };
    kubelet(Some("off")).await;
    let operator = flows.rig.run(flows.controller().owns::<Deployment>()).await;

    assert_eq!(flows.set(&operator, "").await, "server:Waiting address:Blocked");
    let message = format!("Progressing server: Deployment {}/a is not ready yet", flows.rig.namespace);
    assert_eq!((ready(&flows.rig).await, flows.maps().await), (message, vec![]));

    kubelet(None).await;
    let widget = flows.rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    assert_eq!((widget.status.unwrap().count, flows.maps().await), (Some(1), vec!["address".to_owned()]));
}

#[tokio::test]
async fn failures_and_panics_are_blamed_on_their_own_steps_and_gathered_while_siblings_go_on() {
    let flows = Flows::new(|_, cx, _| {
        let mut flow = Workflow::new(cx);
        let root = flow.step("root").does(async |()| Ok(()));
        flow.step("waits").does(async |()| Err::<(), _>(Error::wait("not yet")));
        let unsure = flow.step("unsure").after(&root).decides(async |()| Err::<Option<()>, _>(Error::terminal("bad")));
        flow.step("panics").does(async |()| -> Result<()> { panic!("on purpose") });
        flow.step("blocked").after((&root, &unsure)).does(async move |_| cx.apply(config_map("blocked", "")).await);
        flow.step("fine").after(&root).does(async move |()| cx.apply(config_map("fine", "")).await);
        flow
    })
    .await;
    let operator = flows.start().await;

    let report = "root:Done waits:Waiting unsure:Failed panics:Failed blocked:Blocked fine:Done";
    assert_eq!(flows.set(&operator, "").await, report);
    assert_eq!(flows.maps().await, ["fine"]);
    let ready = ready(&flows.rig).await;
    assert!(ready.starts_with("Panicked panics: ") && ready.ends_with("; unsure: bad; waits: not yet"), "{ready}");
    // The gravest error is retried.
    eventually(async || flows.reports.take().pop().ok_or(())).await;
}

#[tokio::test]
async fn the_soonest_of_several_waits_starts_the_next_pass() {
    let flows = Flows::new(|_, cx, _| {
        let mut flow = Workflow::new(cx);
        for (name, delay) in [("late", Duration::from_secs(3600)), ("soon", Duration::from_millis(50))] {
            flow.step(name).does(async move |()| Err::<(), _>(Error::wait("not yet").after(delay)));
        }
        flow
    })
    .await;
    let _operator = flows.start().await;

    flows.rig.create(Widget::with("a", "")).await;
    for _ in 0..2 {
        assert_eq!(eventually(async || flows.reports.take().pop().ok_or(())).await, "late:Waiting soon:Waiting");
    }
}

#[tokio::test]
async fn a_failure_that_the_reconciler_handles_or_a_run_that_it_abandons_prunes_nothing_and_is_not_ready() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let noted = notes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        let mut flow = Workflow::new(cx);
        let step = flow.step("step").does(async |()| match &*widget.spec.value {
            "fail" => Err(Error::terminal("no")),
            "hang" => std::future::pending().await,
            _ => Ok(cx.apply(config_map("child", "")).await?.name().to_owned()),
        });
        let patience = if widget.spec.value == "hang" { Duration::ZERO } else { Duration::from_secs(3600) };
        if let Ok(report) = tokio::time::timeout(patience, flow.run()).await {
            noted.push(format!("{:?} {}", step.output(), matches!(report.outcome(&step), Outcome::Failed(_))));
        }
        Ok(Done::new())
    };
    rig.create(Widget::with("a", "")).await;
    let operator = rig.run(Controller::new("handler", reconcile).owns::<ConfigMap>()).await;

    for (value, reason) in [("fail", "Invalid"), ("hang", "Incomplete")] {
        rig.patch::<Widget>("a", json!({"spec": {"value": value}})).await;
        rig.until("a", |widget: &Widget| widget.reason() == Some(reason)).await;
        assert!(rig.get::<ConfigMap>("child").await.is_some());
    }
    assert_eq!(notes.take(), [r#"Some("child") false"#, "None true"]);

    // With no finalizer, the garbage collector cleans up.
    operator.stop().await;
    rig.delete::<Widget>("a").await;
    rig.until_gone::<ConfigMap>("child").await;
}

#[tokio::test]
async fn a_workflow_that_is_built_wrongly_runs_no_step_and_can_still_be_deleted() {
    let flows = Flows::new(|widget, cx, _| {
        let mut flow = Workflow::new(cx);
        flow.step("one").does(async move |()| cx.apply(config_map("one", "")).await);
        let foreign = Workflow::new(cx).step("foreign").does(async |()| Ok(()));
        match &*widget.spec.value {
            "twice" => flow.step("one").does(async |()| Ok(())),
            _ => flow.step("two").after(&foreign).does(async |()| Ok(())),
        };
        flow
    })
    .await;
    let operator = flows.start().await;

    assert_eq!(flows.set(&operator, "foreign").await, "one:Blocked two:Blocked");
    assert_eq!(ready(&flows.rig).await, "InvalidWorkflow the step two follows a step of another workflow");
    flows.set(&operator, "twice").await;
    assert_eq!(ready(&flows.rig).await, "InvalidWorkflow the step one is in the workflow twice");
    assert_eq!(flows.maps().await, [""; 0]);

    flows.rig.delete::<Widget>("a").await;
    flows.rig.until_gone::<Widget>("a").await;
}

#[tokio::test]
async fn two_hundred_steps_take_one_pass_and_one_write_each_in_both_directions() {
    const STEPS: usize = 200;
    const WIDTH: usize = 10;
    let flows = Flows::new(|_, cx, notes| {
        let (mut flow, mut steps) = (Workflow::new(cx), Vec::new());
        for at in 0..STEPS {
            let row = at - at % WIDTH;
            let step = flow.step(at.to_string()).after(&steps[row.saturating_sub(WIDTH)..row]);
            let step = step.does(async move |_| {
                notes.push("ran");
                cx.apply(config_map(&at.to_string(), "")).await.map(drop)
            });
            steps.push(step);
        }
        flow
    })
    .await;
    let operator = flows.start().await;
    let take_rows = |verb: &str| {
        let writes = flows.rig.take_writes();
        let names = writes.iter().filter_map(|write| write.strip_prefix(verb)?.strip_prefix(" configmaps/"));
        names.map(|name| name.parse::<usize>().unwrap() / WIDTH).collect::<Vec<_>>()
    };
    let rows = (0..STEPS).map(|at| at / WIDTH);

    flows.set(&operator, "").await;
    assert_eq!((flows.notes.take().len(), take_rows("Apply")), (STEPS, rows.clone().collect()));

    flows.rig.delete::<Widget>("a").await;
    flows.rig.until_gone::<Widget>("a").await;
    assert_eq!((flows.reports.take().len(), take_rows("Delete")), (1, rows.rev().collect()));
}
