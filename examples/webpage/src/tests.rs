use k8s_openapi::api::{core::v1::ConfigMap, networking::v1::Ingress};
use serde_json::json;
use trimtab::testing::{Harness, Trial};

use crate::{operator, page::WebPage};

#[tokio::test]
async fn the_sample_is_published_with_no_wasted_write_and_goes_without_a_trace() {
    let trial = Harness::new(operator).start().await;
    trial.apply_files("samples").await;
    trial.settle().await;
    let content = trial.get::<ConfigMap>("hello").await.unwrap();
    assert!(content.data.unwrap()["index.html"].contains("<footer>"));
    assert!(trial.get::<Ingress>("hello").await.is_some());

    trial.assert_second_pass_writes_nothing().await;
    trial.assert_restart_writes_nothing().await;
    trial.assert_deletion_leaves_nothing().await;
}

async fn publish_and_withdraw(trial: &Trial) {
    trial.apply_files("samples").await;
    trial.settle().await;
    trial.patch::<WebPage>("hello", json!({"spec": {"html": "Closed", "host": null}})).await;
}

#[tokio::test]
async fn a_crash_after_any_write_changes_nothing() {
    Harness::new(operator).assert_survives_crashes(publish_and_withdraw).await;
}

#[tokio::test]
async fn a_gap_in_the_watches_at_any_point_changes_nothing() {
    Harness::new(operator).assert_survives_watch_gaps(publish_and_withdraw).await;
}
