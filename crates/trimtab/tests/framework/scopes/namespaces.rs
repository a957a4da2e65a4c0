//! Lists of namespaces, selected ones, and changing them.

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace, Secret},
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, from_value, json};
use trimtab::{Context, Controller, Done, Election, Filter, Name, Watch, workflow::Workflow};
use trimtab_cluster::{Fault, Match, Verb};

use super::{NONE, labelled, mirror, operator};
use crate::support::{CLUSTER, Notes, Rig, Running, Widget, config_map, eventually, in_time, value_of};

#[tokio::test]
async fn namespaces_come_and_go_and_only_their_own_primaries_notice() {
    let (one, two, passes) = (Rig::new().await, Rig::new().await, Notes::default());
    // Other tests' Widgets must stay out of it while the whole cluster is watched.
    let ours = |name| labelled(Widget::with(name, "1"), "test", &one.namespace);
    tokio::join!(one.create(ours("a")), two.create(ours("b")));
    let operator = operator(mirror(&passes)).selector(format!("test={}", one.namespace));
    let namespaces = operator.namespaces();
    let operator = one.spawn(operator);
    assert_eq!(operator.noted(&passes).await, ["a=1"]);

    namespaces.set([&one.namespace, &two.namespace]).unwrap();
    assert_eq!(operator.noted(&passes).await, ["b=1"]);

    one.take_writes();
    namespaces.set([&two.namespace]).unwrap();
    operator.settled().await;
    one.patch::<Widget>("a", json!({"spec": {"value": "2"}})).await;
    one.patch::<ConfigMap>("a", json!({"data": {"value": "drift"}})).await;
    assert_eq!(operator.noted(&passes).await, NONE);
    assert_eq!(one.take_writes(), NONE, "a namespace that is dropped is left as it is");

    namespaces.set_all();
    assert_eq!(operator.noted(&passes).await, ["a=2"]);
    assert_eq!(value_of(&one.get("a").await.unwrap()), "2");

    namespaces.set([&one.namespace]).unwrap();
    operator.settled().await;
    two.patch::<Widget>("b", json!({"spec": {"value": "2"}})).await;
    assert_eq!(operator.noted(&passes).await, NONE);
    assert_eq!(operator.series("trimtab_watch_ready", "Widget"), [1.0]);
}

async fn grant_all(rig: &Rig, user: &str) {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "all"});
    let binding = json!({"metadata": {"name": "all"}, "roleRef": role, "subjects": [{"kind": "User", "name": user}]});
    rig.create::<Role>(from_value(json!({"metadata": {"name": "all"}, "rules": rules})).unwrap()).await;
    rig.create::<RoleBinding>(from_value(binding).unwrap()).await;
}

#[tokio::test]
async fn roles_are_enough_and_a_forbidden_namespace_holds_back_only_itself() {
    let (open, shut, passes) = (Rig::new().await, Rig::new().await, Notes::default());
    let user = &open.namespace;
    tokio::join!(grant_all(&open, user), open.create(Widget::with("a", "1")), shut.create(Widget::with("b", "1")));
    let operator = operator(mirror(&passes)).namespace(&open.namespace).namespace(&shut.namespace);
    let operator = Running::new(operator, Client::try_from(CLUSTER.config_for(user)).unwrap());

    open.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    let names_it = |line: &str| line.contains(&shut.namespace) && line.contains("forbidden");
    eventually(async || match operator.monitor.readiness() {
        Err(problems) if problems.lines().all(names_it) => Ok(()),
        other => Err(other),
    })
    .await;
    assert_eq!(passes.take(), ["a=1"]);

    grant_all(&shut, user).await;
    shut.until("b", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    eventually(async || operator.monitor.readiness()).await;
}

#[tokio::test]
async fn a_forbidden_namespace_stops_no_workflow_list_of_children_or_mapper_in_another() {
    let (open, shut) = (Rig::new().await, Rig::new().await);
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        match &*widget.name_any() {
            "lists" => _ = cx.list(Filter::<ConfigMap>::children()).await?,
            "maps" => _ = cx.watch(Watch::<Secret>::new().maps(|_| None::<Name>)).await?,
            _ => {
                let mut flow = Workflow::new(cx);
                flow.step("unwanted").wanted(false).does(async |()| Ok(()));
                flow.run().await.result()?;
            }
        }
        Ok(Done::new())
    };
    let _forbidden = open.proxy.inject(Match::any().namespace(&shut.namespace), Fault::status(403));
    let controller = Controller::new("near", reconcile).owns::<ConfigMap>();
    let _operator = open.spawn(operator(controller).namespace(&shut.namespace));
    for name in ["lists", "maps", "steps"] {
        open.create(Widget::with(name, "")).await;
        let widget = open.until(name, |widget: &Widget| widget.reason().is_some()).await;
        assert_eq!(widget.reason(), Some("Reconciled"), "{name}");
    }
}

#[tokio::test]
async fn a_pass_whose_namespace_is_dropped_under_it_prunes_nothing_until_that_is_back() {
    let rig = Rig::new().await;
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        cx.apply(config_map(&widget.spec.value, "")).await.map(|_| Done::new())
    };
    rig.create(Widget::with("a", "old")).await;
    let operator = operator(Controller::new("moving", reconcile).owns::<ConfigMap>());
    let namespaces = operator.namespaces();
    let operator = rig.spawn(operator);
    operator.settled().await;
    rig.take_writes();

    let held = rig.proxy.hold_request(Match::writes().name("new"));
    rig.patch::<Widget>("a", json!({"spec": {"value": "new"}})).await;
    in_time(held.arrived()).await;
    namespaces.set(NONE).unwrap();
    eventually(async || operator.series("trimtab_watch_ready", "Widget").is_empty().then_some(()).ok_or("watched"))
        .await;
    held.release();
    operator.settled().await;
    assert_eq!(rig.take_writes(), ["Apply configmaps/new"]);

    namespaces.set([&rig.namespace]).unwrap();
    operator.settled().await;
    assert_eq!(rig.take_writes(), ["Delete configmaps/old", "Patch widgets/a/status"]);
}

async fn relabel(rig: &Rig, labels: Value) {
    let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
    Api::<Namespace>::all(rig.client.clone()).patch(&rig.namespace, &PatchParams::default(), &patch).await.unwrap();
}

#[tokio::test]
async fn a_namespace_is_served_while_its_labels_match() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "1")).await;
    let operator = operator(mirror(&passes)).namespace_selector(format!("served-by={}", rig.namespace));
    let operator = Running::new(operator, rig.proxy.client().unwrap());
    assert_eq!(operator.noted(&passes).await, NONE);
    assert_eq!(rig.take_writes(), NONE);

    relabel(&rig, json!({"served-by": rig.namespace})).await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    relabel(&rig, json!({"unrelated": "label"})).await;
    assert_eq!(operator.noted(&passes).await, ["a=1"]);

    relabel(&rig, json!({"served-by": null})).await;
    operator.settled().await;
    rig.patch::<Widget>("a", json!({"spec": {"value": "2"}})).await;
    assert_eq!(operator.noted(&passes).await, NONE);
    assert_eq!(value_of(&rig.get("a").await.unwrap()), "1");
}

#[tokio::test]
async fn a_kind_can_have_namespaces_of_its_own_and_an_unwatched_one_is_not_taken_for_empty() {
    let (rig, library) = (Rig::new().await, Rig::new().await);
    let read = async |widget: &Widget, cx: &Context<Widget>| {
        let map = cx.get::<ConfigMap>(Name::new("shared").namespace(&widget.spec.value)).await?;
        cx.status(|status| status.seen = map.as_ref().map(|map| value_of(map).into()));
        Ok(Done::new())
    };
    rig.create(Widget::with("near", &library.namespace)).await;
    rig.create(Widget::with("far", "default")).await;
    let maps = Watch::<ConfigMap>::new().namespace(&library.namespace);
    let _operator = rig.spawn(operator(Controller::new("reader", read).watch(maps)));

    rig.until("near", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    library.create(config_map("shared", "1")).await;
    rig.until("near", |widget: &Widget| widget.seen() == Some("1")).await;
    rig.until("far", |widget: &Widget| widget.reason() == Some("NotWatched")).await;
}

#[tokio::test]
async fn a_standby_follows_a_change_of_namespaces_and_still_runs_nothing() {
    let (one, two, passes) = (Rig::new().await, Rig::new().await, Notes::default());
    let spec = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
    one.create::<Lease>(from_value(json!({"metadata": {"name": "held"}, "spec": spec})).unwrap()).await;
    tokio::join!(one.create(Widget::with("a", "1")), two.create(Widget::with("b", "1")));
    let operator = operator(mirror(&passes)).leader_election(Election::new().namespace(&one.namespace).name("held"));
    let namespaces = operator.namespaces();
    let operator = one.spawn(operator);
    eventually(async || operator.monitor.readiness()).await;

    namespaces.set([&one.namespace, &two.namespace]).unwrap();
    one.proxy.wait_for(Match::verb(Verb::Watch).namespace(&two.namespace), 2).await;
    eventually(async || operator.monitor.readiness()).await;
    assert_eq!((passes.take(), one.take_writes()), (vec![], vec![]));

    one.patch::<Lease>("held", json!({"spec": {"holderIdentity": null}})).await;
    two.until("b", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
}
