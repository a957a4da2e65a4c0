//! An operator whose rights come late, or go with the namespace that holds its primaries.

use k8s_openapi::api::{
    core::v1::Namespace,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use serde_json::{Value, from_value, json};
use trimtab::{Cleanup, Context, Controller, Done, Filter, Meaning, Operator};
use trimtab_cluster::{Match, Proxy};

use super::{FINALIZER, cleaning, noting};
use crate::support::{CLUSTER, Notes, Rig, Running, Widget, eventually, in_time};

/// A rig whose operator is a user with no rights, named after the namespace.
async fn limited() -> Rig {
    let mut rig = Rig::new().await;
    rig.proxy = Proxy::start(CLUSTER.config_for(&rig.namespace)).await.unwrap();
    rig
}

fn role(name: &str) -> Value {
    let rule = json!({"apiGroups": ["*"], "resources": ["widgets", "widgets/status", "rolebindings"], "verbs": ["*"]});
    json!({"metadata": {"name": name}, "rules": [rule]})
}

/// Binds the operator to the role of this `kind` that is named after the namespace.
fn binding(rig: &Rig, kind: &str) -> Value {
    json!({
        "metadata": {"name": rig.namespace},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": rig.namespace},
        "subjects": [{"kind": "User", "name": rig.namespace}],
    })
}

async fn grant_by_role(rig: &Rig) {
    rig.create::<Role>(from_value(role(&rig.namespace)).unwrap()).await;
    rig.create::<RoleBinding>(from_value(binding(rig, "Role")).unwrap()).await;
}

async fn create_cluster_role(rig: &Rig) {
    let role: ClusterRole = from_value(role(&rig.namespace)).unwrap();
    Api::all(rig.client.clone()).create(&PostParams::default(), &role).await.unwrap();
}

async fn delete_namespace(rig: &Rig) {
    Api::<Namespace>::all(rig.client.clone()).delete(&rig.namespace, &DeleteParams::default()).await.unwrap();
}

fn holding(cleanups: &Notes) -> Operator {
    let controller = Controller::new("held", noting(&Notes::default()));
    Operator::new("test").controller(controller.finalizer(FINALIZER, cleaning(cleanups, "cleanup")))
}

async fn until_reconciled(rig: &Rig, operator: &Running) {
    rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    operator.settled().await;
}

#[tokio::test]
async fn without_access_to_its_primaries_it_keeps_running_says_why_and_starts_once_it_may() {
    let rig = limited().await;
    rig.create(Widget::with("a", "")).await;
    let operator = rig.spawn(holding(&Notes::default()));
    eventually(async || match operator.monitor.readiness() {
        Err(problem) if problem.starts_with("Widget (test.trimtab.rs/v1)") && problem.contains("forbidden") => Ok(()),
        other => Err(other),
    })
    .await;
    assert_eq!(operator.monitor.liveness(), Ok(()));

    grant_by_role(&rig).await;
    until_reconciled(&rig, &operator).await;
}

#[tokio::test]
async fn a_cleanup_whose_role_went_with_the_namespace_says_so_and_ends_once_it_is_allowed_again() {
    let rig = limited().await;
    grant_by_role(&rig).await;
    rig.create(Widget::with("a", "")).await;
    let operator = rig.spawn(holding(&Notes::default()));
    until_reconciled(&rig, &operator).await;

    // The namespace's contents go in any order. This is the bad one.
    rig.delete::<RoleBinding>(&rig.namespace).await;
    let as_operator = Api::<Widget>::namespaced(rig.proxy.client().unwrap(), &rig.namespace);
    eventually(async || as_operator.get("a").await.err().ok_or("still allowed")).await;
    rig.delete::<Widget>("a").await;
    delete_namespace(&rig).await;
    // Its watch is refused too when it next opens, and that may come first.
    eventually(async || {
        let unready = operator.monitor.unready_primaries();
        let failed =
            unready.iter().any(|(_, why)| (why.meaning(), why.ready_reason()) == (Meaning::Retry, "Forbidden"));
        let blind = operator.monitor.readiness().is_err_and(|problem| problem.contains("forbidden"));
        if failed || blind { Ok(()) } else { Err(unready) }
    })
    .await;
    assert_eq!(rig.get::<Widget>("a").await.unwrap().finalizers(), [FINALIZER]);

    // Nothing can be created in the namespace any more.
    create_cluster_role(&rig).await;
    let wide: ClusterRoleBinding = from_value(binding(&rig, "ClusterRole")).unwrap();
    Api::all(rig.client.clone()).create(&PostParams::default(), &wide).await.unwrap();
    rig.until_gone::<Widget>("a").await;
}

#[tokio::test]
async fn a_finalizer_on_its_own_binding_lets_it_clean_up_a_deleted_namespace_and_leave_nothing_behind() {
    let (rig, cleanups) = (limited().await, Notes::default());
    create_cluster_role(&rig).await;
    rig.create::<RoleBinding>(from_value(binding(&rig, "ClusterRole")).unwrap()).await;
    rig.create(Widget::with("a", "")).await;
    let name = rig.namespace.clone();
    let guard = Controller::new("access", async |_: &RoleBinding, _: &Context<RoleBinding>| Ok(Done::new()))
        .reads::<Widget>()
        .finalizer_if(
            "example.com/keep-access",
            move |binding| binding.name_any() == name,
            async |_: &RoleBinding, cx: &Context<RoleBinding>| {
                let left = cx.list(Filter::<Widget>::new()).await?;
                Ok(if left.is_empty() { Cleanup::Done } else { Cleanup::Pending })
            },
        );
    let operator = rig.spawn(holding(&cleanups).controller(guard));
    until_reconciled(&rig, &operator).await;

    let release = rig.proxy.hold_request(Match::writes().resource("widgets").no_subresource());
    delete_namespace(&rig).await;
    in_time(release.arrived()).await;
    let is_waiting = |(primary, _): &(String, _)| primary.contains("RoleBinding");
    eventually(async || operator.monitor.unready_primaries().into_iter().find(is_waiting).ok_or("not waiting")).await;
    assert!(rig.get::<RoleBinding>(&rig.namespace).await.unwrap().metadata.deletion_timestamp.is_some());

    release.release();
    rig.until_gone::<RoleBinding>(&rig.namespace).await;
    assert!(rig.get::<Widget>("a").await.is_none());
    assert!(cleanups.take().contains(&"cleanup a".to_owned()));
}
