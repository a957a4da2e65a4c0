//! What the metrics count, and what must appear in no report.

use std::{fs, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde_json::{from_value, json};
use tracing::{Dispatch, subscriber::NoSubscriber};
use trimtab::{Context, Controller, Done, Error, Event, Filter, Patch};
use trimtab_cluster::{Fault, Match};

use super::kit::{NEVER, events, mirror};
use crate::support::{Notes, Rig, Widget, eventually};

#[tokio::test]
async fn the_metrics_count_writes_skips_avoided_wakeups_cached_bytes_and_fights() {
    let rig = Rig::new().await;
    let operator = rig.run(mirror(&Notes::default())).await;
    let counters = ["trimtab_writes_total{", "trimtab_writes_skipped_total{", "trimtab_wakeups_avoided_total{"];
    let read = || counters.map(|name| operator.sum_of(name));
    assert_eq!(read(), [0.0; 3]);

    rig.create(Widget::with("a", &"x".repeat(10_000))).await;
    operator.settled().await;
    assert_eq!(read(), [2.0, 0.0, 2.0], "the child and the status, and the echo of each");
    assert!((10_000.0..11_000.0).contains(&operator.sum_of("trimtab_cache_bytes{kind=\"ConfigMap\"")));

    rig.patch::<ConfigMap>("a", json!({"data": {"theirs": ""}})).await;
    operator.settled().await;
    assert_eq!(read(), [2.0, 0.0, 3.0]);

    rig.patch::<Widget>("a", json!({"metadata": {"labels": {"new": ""}}})).await;
    operator.settled().await;
    assert_eq!(read(), [2.0, 2.0, 3.0], "neither the child nor the status needed a write");

    assert_eq!(operator.sum_of("trimtab_fights_total{"), 0.0);
    eventually(async || {
        rig.patch::<ConfigMap>("a", json!({"data": {"value": "mine"}})).await;
        (operator.sum_of("trimtab_fights_total{") > 0.0).then_some(()).ok_or("no fight yet")
    })
    .await;
}

#[tokio::test]
async fn each_kind_of_failure_has_its_counter() {
    let rig = Rig::new().await;
    let reconcile = async |widget: &Widget, _: &Context<Widget>| match &*widget.name_any() {
        "panics" => panic!("on purpose"),
        "hangs" => std::future::pending().await,
        "waits" => Err(Error::wait("not a failure")),
        _ => Err::<Done, _>(Error::terminal("no")),
    };
    for name in ["panics", "hangs", "waits", "hopeless"] {
        rig.create(Widget::with(name, "")).await;
    }
    let operator =
        rig.run(Controller::new("failing", reconcile).timeout(Duration::from_secs(1)).backoff(NEVER, NEVER)).await;
    for (name, count) in [
        ("controller_runtime_reconcile_errors_total{", 3.0),
        ("controller_runtime_reconcile_panics_total{", 1.0),
        ("controller_runtime_reconcile_timeouts_total{", 1.0),
        ("controller_runtime_terminal_reconcile_errors_total{", 1.0),
        ("controller_runtime_reconcile_time_seconds_count{", 4.0),
        ("workqueue_adds_total{", 4.0),
        ("workqueue_retries_total{", 2.0),
    ] {
        assert_eq!(operator.sum_of(name), count, "{name}");
    }
}

const PASSWORD: &str = "correct-horse-battery";

fn secret(name: &str) -> Secret {
    from_value(json!({"metadata": {"name": name}, "stringData": {"password": PASSWORD}})).unwrap()
}

/// Lets the password out in the way that the Widget's name says.
async fn careless(widget: &Widget, cx: &Context<Widget>) -> trimtab::Result<Done> {
    let source = match &*widget.name_any() {
        "listed" => cx.list(Filter::new()).await?.pop().unwrap(),
        "rotated" => cx.require::<Secret>("rotated").await?,
        _ => cx.require::<Secret>("source").await?,
    };
    let password = String::from_utf8(source.data.as_ref().unwrap()["password"].0.clone())?;
    match &*widget.name_any() {
        "rotated" => {
            cx.patch(&source, Patch::merge(json!({"stringData": {"password": "something-else"}}))).await?;
            return Err(Error::terminal(format!("cannot revoke {password}")));
        }
        "error" | "listed" => return Err(Error::retry(format!("cannot log in with {password}"))),
        "debug" => return Err(Error::terminal(format!("{source:?}"))),
        "json" => return Err(Error::terminal(serde_json::to_string(&source)?)),
        "panic" => panic!("{password}"),
        "event" => {
            cx.condition("LoggedIn", true, "Accepted", &password);
            cx.event(Event::normal("LoggedIn", password));
        }
        _ => _ = cx.apply(secret("refused")).await?,
    }
    Ok(Done::new())
}

#[tokio::test]
async fn a_secrets_value_reaches_no_log_event_status_or_metric() {
    let (rig, log) = (Rig::new().await, tempfile::NamedTempFile::new().unwrap());
    // While only one subscriber exists, `tracing` lets other tests' threads switch its call sites off.
    let _second = Dispatch::new(NoSubscriber::default());
    let logger = tracing_subscriber::fmt().with_env_filter("trimtab=trace,trimtab_cluster=off");
    let _logging = tracing::subscriber::set_default(logger.with_writer(Arc::new(log.reopen().unwrap())).finish());

    let quoting = Fault::status(400).plain_text(format!("the webhook dislikes {PASSWORD}"));
    let _webhook = rig.proxy.inject(Match::writes().name("refused"), quoting);
    tokio::join!(rig.create(secret("source")), rig.create(secret("rotated")));
    let names = ["error", "listed", "rotated", "debug", "json", "panic", "event", "webhook"];
    for name in names {
        rig.create(Widget::with(name, "")).await;
    }
    let operator = rig.run(Controller::new("careless", careless).owns::<Secret>().backoff(NEVER, NEVER)).await;
    let events = eventually(async || Some(events(&rig).await).filter(|all| all.len() == names.len()).ok_or("too few"));

    let (events, widgets) = (events.await, rig.api::<Widget>().list(&Default::default()).await.unwrap());
    let reports = [json!(events).to_string(), json!(widgets.items).to_string(), fs::read_to_string(&log).unwrap()];
    assert!(reports.iter().all(|report| report.contains("cannot log in with [redacted]")), "{reports:#?}");
    for report in reports.into_iter().chain([operator.monitor.metrics()]) {
        let spellings = [PASSWORD.to_owned(), BASE64_STANDARD.encode(PASSWORD), format!("{:?}", PASSWORD.as_bytes())];
        assert!(!spellings.iter().any(|spelling| report.contains(spelling)), "{report}");
    }
}
