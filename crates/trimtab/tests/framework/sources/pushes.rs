//! Values and wake-ups that application code hands in.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use tokio::sync::{Semaphore, mpsc, oneshot};
use trimtab::{Context, Controller, Done, Error, Name, Operator};

use super::{NEVER, Numbers, QUICKLY, mirror, passes_of, rig_with, until_metric, until_seen, until_unready};
use crate::support::{Notes, Widget, eventually, in_time};

#[tokio::test]
async fn a_key_is_unknown_until_it_or_all_are_pushed() {
    let (rig, passes) = rig_with(&[("a", "x"), ("b", "y"), ("c", "z")]).await;
    let source = Numbers::pushed("numbers").timeout(Duration::ZERO);
    source.push("x", Some(1));
    let operator = rig.run(mirror(&source, &passes)).await;
    assert_eq!(passes_of(&operator, &passes).await, ["a=1", "b=?", "c=?"]);
    assert_eq!(rig.get::<Widget>("b").await.unwrap().reason(), Some("SourceSilent"));

    source.push("y", None);
    assert_eq!(passes_of(&operator, &passes).await, ["b=none"]);
    source.push_all([("x".into(), 1), ("y".into(), 2)]);
    assert_eq!(passes_of(&operator, &passes).await, ["b=2", "c=none"]);
    source.push("y", Some(2));
    source.push("x", None);
    assert_eq!(passes_of(&operator, &passes).await, ["a=none"]);
}

#[tokio::test]
async fn early_in_a_term_a_read_waits_for_the_first_push() {
    let (rig, passes) = rig_with(&[("a", "k")]).await;
    let source = Numbers::pushed("numbers").timeout(NEVER);
    let operator = rig.spawn(Operator::new("test").controller(mirror(&source, &passes)));
    until_metric(&operator, r#"trimtab_source_keys{source="numbers"} 1"#).await;
    source.push("k", Some(1));
    assert_eq!(passes_of(&operator, &passes).await, ["a=1"]);
}

#[tokio::test]
async fn a_source_serves_several_controllers_and_then_the_next_operator() {
    let (rig, passes) = rig_with(&[("a", "k")]).await;
    let source = Numbers::pushed("numbers");
    source.push("k", Some(1));
    let (numbers, notes) = (source.clone(), passes.clone());
    let audit = async move |_: &Widget, cx: &Context<Widget>| {
        notes.push(format!("audit={}", cx.read(&numbers, "k").await?.unwrap()));
        Ok(Done::new())
    };
    let audit = Controller::new("audit", audit).generation_only().source(&source);
    let operator = rig.spawn(Operator::new("test").controller(mirror(&source, &passes)).controller(audit));
    assert_eq!(passes_of(&operator, &passes).await, ["a=1", "audit=1"]);
    source.push("k", Some(2));
    assert_eq!(passes_of(&operator, &passes).await, ["a=2", "audit=2"]);

    operator.stop().await;
    let operator = rig.run(mirror(&source, &passes)).await;
    source.push("k", None);
    assert_eq!(passes_of(&operator, &passes).await, ["a=2", "a=none"]);
}

#[tokio::test]
async fn a_stream_that_breaks_is_opened_again_and_only_what_changed_meanwhile_wakes() {
    let (rig, passes) = rig_with(&[("a", "x"), ("b", "y")]).await;
    let (opened, mut streams) = mpsc::unbounded_channel();
    let source = Numbers::follow("numbers", async move |source| {
        let (connection, closed) = oneshot::channel::<()>();
        opened.send((source, connection)).unwrap();
        closed.await.map_err(|_| Error::retry("connection reset"))
    });
    let source = source.backoff(QUICKLY, QUICKLY);
    let operator = rig.spawn(Operator::new("test").controller(mirror(&source, &passes)));
    let (feed, connection) = in_time(streams.recv()).await.unwrap();
    feed.push_all([("x".into(), 1), ("y".into(), 2)]);
    assert_eq!(passes_of(&operator, &passes).await, ["a=1", "b=2"]);
    feed.push("x", Some(3));
    assert_eq!(passes_of(&operator, &passes).await, ["a=3"]);

    drop(connection);
    let (feed, _connection) = in_time(streams.recv()).await.unwrap();
    assert_eq!(source.health(), Err("connection reset".into()));
    feed.push_all([("x".into(), 3)]);
    assert_eq!((passes_of(&operator, &passes).await, source.health()), (vec!["b=none".to_owned()], Ok(())));
}

#[tokio::test]
async fn the_timeout_ends_a_stream_that_never_answers_and_spares_one_that_is_merely_quiet() {
    let (rig, passes) = rig_with(&[("a", "k")]).await;
    let stream = |name: &'static str| {
        let notes = Notes::default();
        let opened = notes.clone();
        let follow = async move |source: Numbers| {
            opened.push(name);
            (name == "quiet").then(|| source.push_all([]));
            std::future::pending().await
        };
        (Numbers::follow(name, follow).timeout(QUICKLY).backoff(QUICKLY, QUICKLY), notes)
    };
    let ((quiet, quiet_opened), (mute, mute_opened)) = (stream("quiet"), stream("mute"));
    let operator = rig.spawn(Operator::new("test").controller(mirror(&quiet, &passes).source(&mute)));
    until_seen(&rig, "a", "none").await;
    let mut attempts = 0;
    eventually(async || {
        attempts += mute_opened.take().len();
        if attempts > 3 { Ok(()) } else { Err(attempts) }
    })
    .await;
    assert_eq!(quiet_opened.take(), ["quiet"]);
    until_unready(&operator, "source mute: it did not answer within 5ms").await;
}

#[tokio::test]
async fn a_wake_up_is_followed_by_one_pass_even_if_one_is_running() {
    let (rig, passes) = rig_with(&[("a", ""), ("b", "")]).await;
    let (notes, turns) = (passes.clone(), Arc::new(Semaphore::new(2)));
    let gate = turns.clone();
    let controller = Controller::new("gated", async move |widget: &Widget, _: &Context<Widget>| {
        notes.push(widget.name_any());
        gate.acquire().await?.forget();
        Ok(Done::new())
    });
    let waker = controller.waker();
    let wake = |name| waker.wake(Name::new(name).namespace(&rig.namespace)).unwrap();
    wake("a");
    let operator = rig.run(controller).await;
    assert_eq!(passes_of(&operator, &passes).await, ["a", "b"]);

    ["a", "nobody"].into_iter().for_each(wake);
    eventually(async || passes.take().contains(&"a".into()).then_some(()).ok_or("no pass")).await;
    ["a", "a", "a"].into_iter().for_each(wake);
    turns.add_permits(10);
    assert_eq!(passes_of(&operator, &passes).await, ["a"]);
    assert_eq!(waker.wake("a").unwrap_err().to_string(), r#"cannot wake "a" without its namespace"#);
}
