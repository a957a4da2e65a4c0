use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use trimtab::{
    Context, Controller, Done, Election, Error, Operator, Result,
    webhook::{Operation, Review, Webhook},
};

use super::{check, guard, message};
use crate::support::{Notes, Rig, Running, Widget, config_map, eventually};

#[tokio::test]
async fn defaults_are_stored_and_then_judged() {
    async fn fill(mut widget: Widget, review: Review<Widget>) -> Result<Widget> {
        if widget.spec.items.is_empty() {
            widget.spec.items.push(review.user().username.clone().unwrap());
        }
        widget.spec.value = widget.spec.value.to_lowercase();
        Ok(widget)
    }
    let rig = Rig::new().await;
    let running = rig.spawn(guard(rig.serving()).webhook(Webhook::defaulting(fill)));
    running.settled().await;
    eventually(async || rig.try_widget("BAD").await.err().ok_or("not taken up yet")).await;

    let denial = rig.try_widget("BAD").await.unwrap_err();
    assert_eq!(denial, r#"admission webhook "widgets.v1.test.trimtab.rs" denied the request: the value is bad"#);
    let stored = rig.create(Widget::with("a", "Good")).await;
    assert_eq!((&*stored.spec.value, &stored.spec.items[..]), ("good", &["admin".to_owned()][..]));

    assert!(rig.client_config().await.url.unwrap().ends_with("/validate-test-trimtab-rs-v1-widget"));
    let series = r#"controller_runtime_webhook_requests_total{code="200",webhook="/mutate-test-trimtab-rs-v1-widget"}"#;
    let metrics = running.monitor.metrics();
    assert!(metrics.lines().any(|line| line.starts_with(series) && !line.ends_with(" 0")), "{metrics}");
    assert!(Rig::new().await.try_widget("bad").await.is_ok(), "a namespace that is not watched is not guarded");
}

#[tokio::test]
async fn a_webhook_is_told_what_the_request_does() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let log = notes.clone();
    let judge = move |widget: Widget, review: Review<Widget>| {
        let (operation, old) = (review.operation(), review.old().map(|old| old.spec.value.clone()));
        log.push(format!("{operation:?} {} {old:?} {}", widget.spec.value, review.is_dry_run()));
        async move {
            match operation {
                Operation::Delete => Err(Error::terminal("it stays")),
                _ => check(widget, review).await,
            }
        }
    };
    let operator = Operator::new("test").webhook(Webhook::validating(judge).on_delete());
    let _running = rig.spawn(operator.webhook_serving(rig.serving()));
    rig.until_guarded().await;
    assert_eq!(notes.take(), ["Create bad None true"]);

    rig.create(Widget::with("a", "one")).await;
    rig.patch::<Widget>("a", json!({"spec": {"value": "two"}})).await;
    let denial = message(rig.api::<Widget>().delete("a", &DeleteParams::default()).await.unwrap_err());
    assert!(denial.ends_with("it stays"), "{denial}");
    assert_eq!(notes.take(), ["Create one None false", r#"Update two Some("one") false"#, "Delete two None false"]);
}

#[tokio::test]
async fn a_panic_denies_one_request() {
    async fn fragile(widget: Widget, review: Review<Widget>) -> Result<()> {
        assert_ne!(widget.spec.value, "boom", "private words");
        check(widget, review).await
    }
    let rig = Rig::new().await;
    let running = rig.spawn(Operator::new("test").webhook(Webhook::validating(fragile)).webhook_serving(rig.serving()));
    rig.until_guarded().await;

    let denial = rig.try_widget("boom").await.unwrap_err();
    assert!(denial.contains("the webhook panicked") && !denial.contains("private"), "{denial}");
    rig.try_widget("fine").await.unwrap();
    assert!(running.monitor.metrics().contains("controller_runtime_webhook_panics_total 1"));
}

#[tokio::test]
async fn an_object_that_is_older_than_a_rule_can_still_go() {
    let rig = Rig::new().await;
    let mut old = Widget::with("old", "bad");
    old.finalizers_mut().push("test.trimtab.rs/hold".into());
    rig.create(old).await;
    let _running = rig.spawn(guard(rig.serving()));
    rig.until_guarded().await;

    rig.delete::<Widget>("old").await;
    let labelled = Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}}));
    rig.api::<Widget>().patch("old", &PatchParams::default(), &labelled).await.unwrap_err();
    rig.patch::<Widget>("old", json!({"metadata": {"finalizers": null}})).await;
    rig.until_gone::<Widget>("old").await;
}

#[tokio::test]
async fn a_selector_narrows_a_webhook_and_one_that_fails_open_may_be_down() {
    let rig = Rig::new().await;
    let deny = Webhook::validating(async |_: ConfigMap, _| Err(Error::terminal("no"))).selector("app=shop").fail_open();
    let running = rig.spawn(guard(rig.serving()).webhook(deny));
    rig.until_guarded().await;

    let mut labelled = config_map("labelled", "");
    labelled.labels_mut().insert("app".into(), "shop".into());
    rig.create(config_map("plain", "")).await;
    rig.api().create(&PostParams::default(), &labelled).await.unwrap_err();

    running.stop().await;
    rig.create(labelled).await;
    assert!(rig.try_widget("fine").await.unwrap_err().contains("failed calling webhook"));
}

#[tokio::test]
async fn a_standby_serves() {
    async fn idle(_: &Widget, _: &Context<Widget>) -> Result<Done> {
        Ok(Done::new())
    }
    let rig = Rig::new().await;
    let start = async |operator: Operator| -> Running {
        let election = Election::new().namespace(&rig.namespace).lease_duration(std::time::Duration::from_secs(3600));
        let running = rig.spawn(operator.controller(Controller::new("idle", idle)).leader_election(election));
        running.settled().await;
        running
    };
    let _leader = start(Operator::new("test")).await;
    let standby = start(guard(rig.serving())).await;
    rig.until_guarded().await;
    assert!(!standby.monitor.is_leader());
}

#[tokio::test]
async fn wrong_declarations_are_named_before_any_request() {
    let rig = Rig::new().await;
    let defaulting = Webhook::defaulting(async |widget: Widget, _| Ok(widget));
    for (operator, fault) in [
        (guard(rig.serving()).webhook(Webhook::validating(check)), "two webhooks are declared at /validate-"),
        (guard(rig.serving()).webhook(defaulting.on_delete()), "nothing to change in a deletion"),
        (guard(rig.serving().url("http://127.0.0.1")), "not a valid webhook URL"),
    ] {
        let error = operator.run(rig.proxy.client().unwrap(), async {}).await.unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
    assert_eq!(rig.proxy.count(trimtab_cluster::Match::any()), 0);
}
