//! `Ready` follows the children, as their real controllers report on them.

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use trimtab_cluster::Match;

use super::{
    kit::{Home, maker},
    objects::*,
};
use crate::support::eventually;

#[tokio::test]
async fn a_workload_is_ready_once_it_has_rolled_out_and_an_old_rollout_never_counts() {
    for kind in ["Deployment", "StatefulSet"] {
        let release = |image: &str| with(workload(kind, json!({ "image": image })), json!({"spec": {"replicas": 2}}));
        let (home, old) = (Home::new().await, release("app:1"));
        home.ask("a", "", &[&service(json!({})), &old]).await;
        let operator = home.run(maker([&service(json!({})), &old])).await;
        home.until_reason("a", "Reconciled").await;
        let place = home.at(&old, "a");
        assert_eq!(place.get().await["status"]["readyReplicas"], 2);

        home.stall_pods(true).await;
        home.writes(&operator).await;
        home.ask("a", "", &[&service(json!({})), &release("app:2")]).await;
        place.until(|it| it["status"]["observedGeneration"] == 2 && it["status"]["updatedReplicas"] == 1).await;
        assert_eq!(home.until_reason("a", "Progressing").await, format!("{kind} ns/a is not ready yet"));
        operator.settled().await;
        assert_eq!(home.proxy.count(Match::writes().subresource("status").body_contains("Reconciled")), 0);

        home.stall_pods(false).await;
        home.until_reason("a", "Reconciled").await;
        assert_eq!(place.get().await["status"]["updatedReplicas"], 2);
    }
}

#[tokio::test]
async fn a_job_is_ready_when_it_is_complete_and_says_when_it_has_failed() {
    let (home, child) = (Home::new().await, job(json!({})));
    let _operator = home.run(maker([&child])).await;
    for (name, phase, reason) in [("good", "Succeeded", "Reconciled"), ("bad", "Failed", "ChildFailed")] {
        home.ask(name, "", &[&child]).await;
        home.at(&child, name).until(|job| job["status"]["ready"] == 1).await;
        home.until_reason(name, "Progressing").await;

        let of_job = ListParams::default().labels(&format!("job-name={name}"));
        let pod = eventually(async || home.api::<Pod>().list(&of_job).await.unwrap().items.pop().ok_or(())).await;
        home.at(&object("v1", "Pod", json!({})), &pod.name_any()).set_status(json!({ "phase": phase })).await;
        home.until_reason(name, reason).await;
    }
}

#[tokio::test]
async fn a_claim_is_ready_when_it_is_bound() {
    let (home, child) = (Home::new().await, claim("1Gi"));
    home.ask("a", "", &[&child]).await;
    let _operator = home.run(maker([&child])).await;
    home.until_reason("a", "Progressing").await;
    home.at(&child, "a").set_status(json!({"phase": "Bound"})).await;
    home.until_reason("a", "Reconciled").await;
}

#[tokio::test]
async fn a_custom_kind_is_judged_by_conditions_that_are_about_its_present_spec() {
    let (home, child) = (Home::new().await, gizmo("v1", json!({"size": 1})));
    home.ask("a", "", &[&child]).await;
    let _operator = home.run(maker([&child])).await;
    let report = async |name: &str, status: &str, generation: i64, reason: &str| {
        let conditions = json!([{"type": name, "status": status, "observedGeneration": generation}]);
        home.at(&child, "a").set_status(json!({ "conditions": conditions })).await;
        home.until_reason("a", reason).await;
    };
    report("Ready", "False", 1, "Progressing").await;
    report("Stalled", "True", 1, "ChildFailed").await;
    report("Ready", "True", 1, "Reconciled").await;

    home.ask("a", "", &[&gizmo("v1", json!({"size": 2}))]).await;
    home.until_reason("a", "Progressing").await;
    report("Ready", "True", 2, "Reconciled").await;
}
