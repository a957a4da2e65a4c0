//! Polls that fail, panic or hang.

use std::time::Duration;

use k8s_openapi::api::events::v1::Event;
use trimtab::{Error, Operator, Source};

use super::{
    NEVER, QUICKLY, mirror, passes_of, rig_with,
    service::{Calls, Service},
    until_metric, until_seen, until_unready,
};
use crate::support::{Rig, Widget, eventually};

async fn until_failing(rig: &Rig, name: &str) -> String {
    let widget = rig.until(name, |widget: &Widget| widget.reason() == Some("SourceFailing")).await;
    widget.ready().unwrap().message.clone()
}

#[tokio::test]
async fn a_source_that_has_never_answered_is_not_taken_for_empty() {
    let (rig, passes) = rig_with(&[("a", "k"), ("unconcerned", "")]).await;
    let (source, mut calls) = Calls::source(false);
    let operator = rig.spawn(Operator::new("test").controller(mirror(&source, &passes)));
    calls.next().await.answer(Err(Error::retry("wrong password")));
    assert_eq!(until_failing(&rig, "a").await, "the source numbers is failing: wrong password");
    rig.until("unconcerned", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    until_unready(&operator, "source numbers: wrong password").await;
    assert_eq!(operator.monitor.liveness(), Ok(()));
    eventually(async || {
        let events = rig.api::<Event>().list(&Default::default()).await.unwrap().items;
        events.iter().any(|event| event.reason.as_deref() == Some("SourceFailing")).then_some(()).ok_or(events)
    })
    .await;

    calls.next().await.answer(Err(Error::retry("wrong password again")));
    calls.next().await.answer(Ok(1));
    until_seen(&rig, "a", "1").await;
    assert_eq!(passes_of(&operator, &passes).await, ["a=1", "a=?", "unconcerned=none"]);
}

#[tokio::test]
async fn a_short_outage_shows_in_health_and_metrics_and_wakes_nobody() {
    let (rig, passes) = rig_with(&[("a", "k")]).await;
    let (source, mut calls) = Calls::source(false);
    let operator = rig.spawn(Operator::new("test").controller(mirror(&source, &passes)));
    calls.next().await.answer(Ok(1));
    calls.next().await.answer(Err(Error::retry("down")));
    let retry = calls.next().await;
    assert_eq!(passes_of(&operator, &passes).await, ["a=1"]);
    assert_eq!((source.health(), operator.monitor.readiness()), (Err("down".into()), Ok(())));
    until_metric(&operator, r#"trimtab_source_failing{source="numbers"} 1"#).await;
    until_metric(&operator, r#"trimtab_source_polls_total{source="numbers",result="error"} 1"#).await;

    retry.answer(Ok(1));
    until_metric(&operator, r#"trimtab_source_failing{source="numbers"} 0"#).await;
    assert_eq!((source.health(), passes_of(&operator, &passes).await), (Ok(()), vec![]));
}

#[tokio::test]
async fn a_long_outage_reaches_the_readers_and_ends_even_if_the_value_is_the_same() {
    for by_key in [false, true] {
        let (rig, passes) = rig_with(&[("a", "k")]).await;
        let (source, mut calls) = Calls::source(by_key);
        let operator = rig.spawn(Operator::new("test").controller(mirror(&source.grace(Duration::ZERO), &passes)));
        calls.next().await.answer(Ok(1));
        operator.settled().await;
        drop(calls.next().await);
        assert_eq!(until_failing(&rig, "a").await, "the source numbers is failing: it panicked");
        assert_eq!(operator.monitor.readiness().is_ok(), by_key);

        calls.next().await.answer(Ok(1));
        assert_eq!(until_seen(&rig, "a", "1").await.reason(), Some("Reconciled"));
        assert_eq!(passes_of(&operator, &passes).await, ["a=1", "a=1", "a=?"]);
    }
}

#[tokio::test]
async fn a_hung_key_affects_its_reader_alone_and_is_tried_until_that_is_deleted() {
    let (rig, passes) = rig_with(&[("bad", "hangs"), ("good", "k")]).await;
    let service = Service::with(&[("k", 1)]);
    let polled = service.clone();
    let source = Source::poll_each("numbers", QUICKLY, async move |key: String| match polled.get(&key) {
        Some(value) => Ok(Some(value)),
        None => std::future::pending().await,
    });
    let source = source.timeout(QUICKLY).backoff(QUICKLY, QUICKLY).grace(NEVER);
    let operator = rig.run(mirror(&source, &passes)).await;
    assert_eq!(until_failing(&rig, "bad").await, "the source numbers is failing: it did not answer within 5ms");
    service.polled("hangs").await;
    assert_eq!(passes_of(&operator, &passes).await, ["bad=?", "good=1"]);
    assert_eq!((source.health(), operator.monitor.readiness()), (Err("1 of 2 keys are failing".into()), Ok(())));

    rig.delete::<Widget>("bad").await;
    eventually(async || source.health()).await;
}
