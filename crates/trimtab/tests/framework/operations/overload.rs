//! The bounds on what the operator asks of the server.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use trimtab::{Context, Controller, Done};
use trimtab_cluster::{Fault, Match, Verb};

use super::{
    election::endless,
    kit::{events, mirror, operator, until_reconciled},
};
use crate::support::{Notes, Rig, Widget, config_map, in_time};

#[tokio::test]
async fn by_default_16_passes_run_and_64_requests_fly_and_the_lease_does_not_wait_behind_them() {
    let rig = Rig::new().await;
    join_all((0..20).map(|n| rig.create(Widget::with(&format!("w{n}"), "")))).await;
    let fan_out = async |widget: &Widget, cx: &Context<Widget>| {
        try_join_all((0..5).map(|n| cx.apply(config_map(&format!("{}-{n}", widget.name_any()), "")))).await?;
        Ok(Done::new())
    };
    let (children, renewals) = (Match::writes().resource("configmaps"), Match::writes().resource("leases"));
    let held: Vec<_> = (0..100).map(|_| rig.proxy.hold_request(&children)).collect();
    let operator = operator(Controller::new("fan", fan_out).owns::<ConfigMap>());
    let operator = rig.spawn(operator.leader_election(endless().namespace(&rig.namespace)));

    in_time(held[63].arrived()).await;
    in_time(rig.proxy.wait_for(&renewals, rig.proxy.count(&renewals) + 3)).await;
    assert_eq!(rig.proxy.count(&children), 64);
    let gauges = ["controller_runtime_active_workers{", "workqueue_depth{", "trimtab_requests_in_flight "];
    assert_eq!(gauges.map(|name| operator.sum_of(name)), [16.0, 4.0, 64.0]);

    drop(held);
    operator.settled().await;
    assert_eq!(rig.proxy.count(&children), 100);
}

/// How long the operator waited after the first of these requests.
fn first_pause(rig: &Rig, requests: &Match) -> Duration {
    let requests = rig.proxy.requests(requests);
    requests[1].started - requests[0].started
}

#[tokio::test]
async fn a_throttled_list_or_write_waits_as_told_and_fails_no_pass() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let (lists, writes) = (Match::any().resource("widgets"), Match::writes().resource("configmaps"));
    let throttled = Fault::status(429).retry_after(1).plain_text("Too many requests").times(1);
    let _faults = [&lists, &writes].map(|requests| rig.proxy.inject(requests, throttled.clone()));
    rig.create(Widget::with("a", "")).await;
    let operator = rig.run(mirror(&passes)).await;

    assert!([&lists, &writes].iter().all(|requests| first_pause(&rig, requests) >= Duration::from_secs(1)));
    assert_eq!((passes.take().len(), events(&rig).await.len()), (1, 0));
    assert_eq!(operator.sum_of("rest_client_requests_total{code=\"429\""), 2.0);
}

#[tokio::test]
async fn a_retry_waits_at_least_as_long_as_the_server_asked() {
    let rig = Rig::new().await;
    let writes = Match::verb(Verb::Apply).resource("configmaps");
    let _fault = rig.proxy.inject(&writes, Fault::status(503).retry_after(2).times(1));
    rig.create(Widget::with("a", "")).await;
    let _operator = rig.run(mirror(&Notes::default()).backoff(Duration::ZERO, Duration::ZERO)).await;
    until_reconciled(&rig, "a").await;
    assert!(first_pause(&rig, &writes) >= Duration::from_secs(2));
}
