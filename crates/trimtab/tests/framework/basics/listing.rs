//! Filling the cache, and being ready only once it is full.

use k8s_openapi::api::{
    core::v1::ConfigMap,
    rbac::v1::{Role, RoleBinding},
};
use kube::CustomResourceExt;
use serde_json::{from_value, json};
use trimtab::{Context, Controller, Done, Filter, Operator};
use trimtab_cluster::{Cluster, Match, Verb};

use crate::support::{CLUSTER, Notes, Rig, Running, Widget, config_map, eventually, in_time};

fn counter(counts: &Notes) -> Operator {
    let counts = counts.clone();
    let count = async move |_: &Widget, cx: &Context<Widget>| {
        counts.push(cx.list(Filter::<ConfigMap>::new()).await?.len().to_string());
        Ok(Done::new())
    };
    Operator::new("test").controller(Controller::new("counter", count).reads::<ConfigMap>())
}

async fn until_unready(operator: &Running, words: &[&str]) {
    eventually(async || match operator.monitor.readiness() {
        Err(problems) if problems.lines().count() == 1 && words.iter().all(|word| problems.contains(word)) => Ok(()),
        other => Err(other),
    })
    .await;
}

#[tokio::test]
async fn no_pass_runs_and_no_probe_passes_until_the_last_page_has_come() {
    let (rig, counts) = (Rig::new().await, Notes::default());
    for batch in 0..21 {
        futures::future::join_all((0..25).map(|n| rig.create(config_map(&format!("map-{batch}-{n}"), "")))).await;
    }
    rig.create(Widget::with("a", "")).await;
    let last_page = rig.proxy.hold_request(Match::verb(Verb::List).query_contains("continue="));
    let operator = rig.spawn(counter(&counts));

    in_time(last_page.arrived()).await;
    until_unready(&operator, &["ConfigMap (v1)", "not synced"]).await;
    last_page.release();
    operator.settled().await;
    assert_eq!(counts.take(), ["525"]);
}

#[tokio::test]
async fn a_server_that_can_stream_its_lists_is_not_paged() {
    let streaming = ["--feature-gates=WatchList=true", "--watch-cache=false"];
    let cluster = streaming.into_iter().fold(Cluster::builder(), |cluster, flag| cluster.api_server_arg(flag));
    let cluster = cluster.crd(Widget::crd()).start().unwrap();
    let (rig, counts) = (Rig::on(&cluster).await, Notes::default());
    rig.create(config_map("before", "")).await;
    rig.create(Widget::with("a", "")).await;

    let operator = rig.spawn(counter(&counts));
    rig.until("a", |widget: &Widget| widget.reason().is_some()).await;
    assert_eq!(rig.proxy.count(Match::verb(Verb::List).query_contains("limit=500")), 0);
    rig.create(config_map("after", "")).await;
    operator.settled().await;
    assert_eq!(counts.take(), ["1", "2"]);
}

#[tokio::test]
async fn a_missing_permission_is_named_and_granting_it_is_enough() {
    let rig = Rig::new().await;
    let grant = async |name: &str, group: &str, resource: &str, verbs: &[&str]| {
        let (metadata, rule) =
            (json!({"name": name}), json!({"apiGroups": [group], "resources": [resource], "verbs": verbs}));
        rig.create::<Role>(from_value(json!({"metadata": metadata, "rules": [rule]})).unwrap()).await;
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name});
        let binding = json!({"metadata": metadata, "roleRef": role, "subjects": [{"kind": "User", "name": "limited"}]});
        rig.create::<RoleBinding>(from_value(binding).unwrap()).await;
    };
    grant("widgets", "test.trimtab.rs", "widgets", &["list", "watch"]).await;
    grant("list-maps", "", "configmaps", &["list"]).await;
    let operator = counter(&Notes::default()).namespace(&rig.namespace);
    let operator = Running::new(operator, CLUSTER.config_for("limited").try_into().unwrap());
    until_unready(&operator, &["ConfigMap (v1)", "forbidden", "cannot watch"]).await;

    // There is no object of either kind, which is no reason not to be ready.
    grant("watch-maps", "", "configmaps", &["watch"]).await;
    eventually(async || operator.monitor.readiness()).await;
}
