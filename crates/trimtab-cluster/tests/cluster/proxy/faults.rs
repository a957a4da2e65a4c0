use std::time::{Duration, Instant};

use kube::client::Body;
use trimtab_cluster::{Fault, Match};

use super::{Rig, Watch};
use crate::support::{create, exists, soon, stalls, status_code};

#[tokio::test]
async fn a_status_stands_until_it_is_lifted() {
    let rig = Rig::new("fault-status").await;
    let fault = rig.proxy.inject(Match::writes(), Fault::status(409));
    for _ in 0..3 {
        let Err(kube::Error::Api(status)) = create(&rig.proxied, "a").await else { panic!("not refused") };
        assert_eq!((status.code, status.reason.as_str()), (409, "Conflict"));
    }
    assert!(!exists(&rig.proxied, "a").await);
    assert_eq!(fault.hits(), 3);

    drop(fault);
    create(&rig.proxied, "a").await.unwrap();
}

#[tokio::test]
async fn limited_faults_take_turns_and_nobody_retries() {
    let rig = Rig::new("fault-times").await;
    let resets = rig.proxy.inject(Match::writes(), Fault::reset().times(2));
    let refusals = rig.proxy.inject(Match::writes(), Fault::status(503).times(1));
    for _ in 0..2 {
        assert!(matches!(create(&rig.proxied, "a").await, Err(kube::Error::Service(_))));
    }
    assert_eq!(status_code(create(&rig.proxied, "a").await), Some(503));
    create(&rig.proxied, "a").await.unwrap();
    assert_eq!((resets.hits(), refusals.hits()), (2, 1));
}

#[tokio::test]
async fn a_status_can_be_plain_text_and_name_a_delay() {
    let rig = Rig::new("fault-text").await;
    let _fault = rig.proxy.inject(Match::any(), Fault::status(429).retry_after(7).plain_text("slow down"));
    let request = http::Request::get("/version").body(Body::empty()).unwrap();
    let response = rig.proxy.client().unwrap().send(request).await.unwrap();
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "7");
    assert_eq!(response.into_body().collect_bytes().await.unwrap(), "slow down");
}

#[tokio::test]
async fn a_delayed_request_succeeds_late() {
    let rig = Rig::new("fault-delay").await;
    let (delay, started) = (Duration::from_millis(500), Instant::now());
    let _fault = rig.proxy.inject(Match::writes(), Fault::delay(delay));
    create(&rig.proxied, "a").await.unwrap();
    assert!(started.elapsed() >= delay);
}

#[tokio::test]
async fn swallowed_connections_stay_silent() {
    let rig = Rig::new("fault-swallow").await;
    let mut watch = Watch::from_now(&rig.proxied).await;
    let fault = rig.proxy.inject(Match::any(), Fault::swallow());
    assert_eq!(fault.hits(), 1, "the open watch");

    let api = rig.proxied.clone();
    let write = tokio::spawn(async move { create(&api, "swallowed").await });
    soon(fault.hit_times(2)).await;
    drop(fault);
    create(&rig.proxied, "unseen").await.unwrap();

    assert!(stalls(watch.next()).await);
    assert!(!write.is_finished() && !exists(&rig.direct, "swallowed").await);
    rig.proxy.cut_watches(Match::any());
    assert_eq!(watch.next().await, "end");
}
