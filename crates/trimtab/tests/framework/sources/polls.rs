//! Who is woken by a poll, and for how long polls go on.

use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Context, Controller, Done, Error, Operator, Source};

use super::{
    NEVER, Numbers, QUICKLY, mirror, passes_of, rig_with,
    service::{Calls, Service},
    until_metric, until_seen, until_unready,
};
use crate::support::{Notes, Rig, Widget, config_map, eventually};

#[tokio::test]
async fn one_poll_for_all_wakes_only_the_readers_of_what_changed() {
    let (rig, passes) = rig_with(&[("a", "x"), ("b", "y"), ("c", "z")]).await;
    let service = Service::with(&[("x", 1), ("y", 2)]);
    let operator = rig.run(mirror(&service.all(), &passes)).await;
    service.set("unread", Some(1));
    service.polled("").await;
    assert_eq!(passes_of(&operator, &passes).await, ["a=1", "b=2", "c=none"]);

    for (key, value, pass) in [("x", Some(5), "a=5"), ("y", None, "b=none"), ("z", Some(3), "c=3")] {
        service.set(key, value);
        service.polled("").await;
        assert_eq!(passes_of(&operator, &passes).await, [pass]);
    }
}

#[tokio::test]
async fn a_restart_waits_for_the_first_answer_and_writes_nothing() {
    for by_key in [false, true] {
        let (rig, passes) = rig_with(&[("a", "k")]).await;
        rig.run(mirror(&Service::with(&[("k", 1)]).all(), &passes)).await.stop().await;
        assert_eq!((rig.take_writes().len(), passes.take().len()), (1, 1));

        let (source, mut calls) = Calls::source(by_key);
        let operator = rig.spawn(Operator::new("test").controller(mirror(&source, &passes)));
        until_metric(&operator, r#"trimtab_source_keys{source="numbers"} 1"#).await;
        if !by_key {
            until_unready(&operator, "source numbers: it has not answered yet").await;
        }
        calls.next().await.answer(Ok(1));
        assert_eq!(passes_of(&operator, &passes).await, ["a=1"]);
        assert_eq!(rig.take_writes(), [""; 0]);
    }
}

#[tokio::test]
async fn the_poll_of_a_deleted_primary_stops_and_that_of_another_goes_on() {
    let (rig, passes) = rig_with(&[("a", "x"), ("b", "y")]).await;
    let service = Service::with(&[("x", 1), ("y", 2), ("unread", 3)]);
    let operator = rig.run(mirror(&service.each(), &passes)).await;
    service.polled("x").await;
    assert_eq!(passes_of(&operator, &passes).await, ["a=1", "b=2"]);

    rig.delete::<Widget>("a").await;
    until_metric(&operator, r#"trimtab_source_keys{source="numbers"} 1"#).await;
    let last = service.polls("x");
    service.set("y", Some(7));
    service.polled("y").await;
    assert_eq!(passes_of(&operator, &passes).await, ["b=7"]);
    assert_eq!((service.polls("x"), service.polls("unread")), (last, 0));
}

#[tokio::test]
async fn a_key_is_polled_until_its_last_reader_completes_a_pass_without_it() {
    let (rig, _) = rig_with(&[("a", "x"), ("b", "x")]).await;
    let service = Service::default();
    let source = service.each();
    let numbers = source.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| match widget.spec.value.as_str() {
        "stuck" => Err(Error::wait("not yet")),
        key => cx.read(&numbers, key).await.map(|_| Done::new()),
    };
    let operator = rig.run(Controller::new("reader", reconcile).source(&source)).await;
    rig.patch::<Widget>("a", json!({"spec": {"value": "y"}})).await;
    rig.patch::<Widget>("b", json!({"spec": {"value": "stuck"}})).await;
    operator.settled().await;
    service.polled("x").await;

    rig.patch::<Widget>("b", json!({"spec": {"value": "y"}})).await;
    until_metric(&operator, r#"trimtab_source_keys{source="numbers"} 1"#).await;
    let last = service.polls("x");
    service.polled("y").await;
    assert_eq!(service.polls("x"), last);
}

#[tokio::test]
async fn a_change_during_the_very_first_pass_that_read_a_key_is_not_lost() {
    let (rig, passes) = rig_with(&[("a", "")]).await;
    let service = Service::with(&[("k", 1)]);
    let source = service.each();
    let (numbers, notes) = (source.clone(), passes.clone());
    let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
        notes.push(format!("{:?}", cx.read(&numbers, "k").await?));
        service.set("k", Some(2));
        service.polled("k").await;
        Ok(Done::new())
    };
    let operator = rig.run(Controller::new("slow", reconcile).source(&source)).await;
    assert_eq!(passes_of(&operator, &passes).await, ["Some(1)", "Some(2)"]);
}

#[tokio::test]
async fn a_read_that_is_dropped_before_its_answer_is_woken_by_it() {
    let (rig, _) = rig_with(&[("a", "")]).await;
    let (source, mut calls) = Calls::source(true);
    let numbers = source.clone();
    let impatient = async move |_: &Widget, cx: &Context<Widget>| {
        let read = cx.read(&numbers, "k").now_or_never().transpose()?;
        cx.status(|status| status.seen = Some(format!("{read:?}")));
        Ok(Done::new())
    };
    let _operator = rig.run(Controller::new("impatient", impatient).source(&source)).await;
    until_seen(&rig, "a", "None").await;
    calls.next().await.answer(Ok(1));
    until_seen(&rig, "a", "Some(Some(1))").await;
}

#[tokio::test]
async fn a_result_chooses_when_it_is_polled_again() {
    let (rig, passes) = rig_with(&[("a", "busy"), ("b", "idle")]).await;
    let service = Service::with(&[("busy", 0), ("idle", 1)]);
    let source = service.each().interval_for(|value| (*value > 0).then_some(NEVER));
    let _operator = rig.run(mirror(&source, &passes)).await;
    service.polled("busy").await;
    assert_eq!(service.polls("idle"), 1);
}

#[tokio::test]
async fn polls_keep_to_their_limit_and_readers_of_one_key_share_one() {
    let (rig, passes) = rig_with(&[("a", "x"), ("b", "x"), ("c", "y"), ("d", "z")]).await;
    let (source, mut calls) = Calls::source(true);
    let source = source.concurrency(2).interval_for(|_| Some(NEVER));
    let operator = rig.spawn(Operator::new("test").controller(mirror(&source, &passes)));
    let (first, second) = (calls.next().await, calls.next().await);
    until_metric(&operator, r#"trimtab_source_keys{source="numbers"} 3"#).await;
    assert!(calls.is_quiet());
    assert!(!operator.monitor.metrics().contains("trimtab_source_lag_seconds{source=\"numbers\"} 0.0\n"));

    first.answer(Ok(1));
    calls.next().await.answer(Ok(1));
    second.answer(Ok(1));
    assert_eq!(passes_of(&operator, &passes).await, ["a=1", "b=1", "c=1", "d=1"]);
    until_metric(&operator, r#"trimtab_source_polls_total{source="numbers",result="success"} 3"#).await;
}

#[tokio::test]
async fn wrong_declarations_are_named() {
    let (rig, passes) = rig_with(&[("a", "k")]).await;
    let polled = |name: &str, interval| Numbers::poll_each(name, interval, async |_| Ok(None));
    let good = || polled("n", QUICKLY);
    let refusal = async |controller: Controller<Widget>| {
        let operator = Operator::new("test").namespace(&rig.namespace).controller(controller);
        operator.run(rig.client.clone(), async {}).await.unwrap_err().to_string()
    };
    for (source, problem) in [
        (polled("Not/Valid", QUICKLY), r#""Not/Valid" is not a valid source name"#),
        (polled("n", Duration::ZERO), "the source n needs an interval above zero"),
        (good().timeout(Duration::ZERO), "the source n needs a timeout above zero"),
        (good().backoff(Duration::ZERO, QUICKLY), "the source n needs a backoff above zero"),
        (good().concurrency(0), "the source n needs a concurrency of at least 1"),
    ] {
        let refusal = refusal(mirror(&source, &passes)).await;
        assert!(refusal.starts_with(problem), "{refusal}");
    }
    assert_eq!(refusal(mirror(&good(), &passes).source(&good())).await, "two sources are named n");

    let (declared, undeclared) = (good(), good());
    let forgetful = async move |_: &Widget, cx: &Context<Widget>| cx.read(&undeclared, "k").await.map(|_| Done::new());
    let _operator = rig.run(Controller::new("forgetful", forgetful).source(&declared)).await;
    let widget: Widget = rig.get("a").await.unwrap();
    assert_eq!(widget.ready().unwrap().message, "the controller forgetful needs `.source(…)` to use n");
    assert_eq!(refusal(mirror(&declared, &passes)).await, "the source n is in use by another operator");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "creates 10,000 objects"]
async fn ten_thousand_primaries_are_each_polled_and_only_changes_wake_them() {
    const PRIMARIES: usize = 10_000;
    let (rig, service, passes) = (Rig::new().await, Service::default(), Notes::default());
    let names: Vec<_> = (0..PRIMARIES).map(|number| format!("p{number}")).collect();
    stream::iter(&names).for_each_concurrent(32, |name| rig.create(config_map(name, "")).map(drop)).await;

    let polled = service.clone();
    let source = Source::poll_each("numbers", Duration::from_secs(2), async move |key: String| Ok(polled.get(&key)));
    let (numbers, notes, began) = (source.clone(), passes.clone(), Instant::now());
    let reconcile = async move |map: &ConfigMap, cx: &Context<ConfigMap>| {
        notes.push(format!("{:?}", cx.read(&numbers, map.name_any()).await?));
        Ok(Done::new())
    };
    let operator = rig.run(Controller::new("many", reconcile).source(&source)).await;
    println!("settled after {:?}", began.elapsed());
    assert_eq!(passes.take().len(), PRIMARIES);

    names.iter().step_by(100).for_each(|name| service.set(name, Some(1)));
    let enough: Vec<_> = names.iter().map(|name| service.polls(name) + 3).collect();
    let behind = || names.iter().zip(&enough).find(|(name, enough)| service.polls(name) < **enough);
    eventually(async || behind().map_or(Ok(()), Err)).await;
    assert_eq!(passes_of(&operator, &passes).await, ["Some(1)"; PRIMARIES / 100]);
}
