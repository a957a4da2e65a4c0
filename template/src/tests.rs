use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use trimtab::testing::{Harness, Trial};

use crate::{operator, resource::{{kind}}};

async fn create_and_edit(trial: &Trial) {
    trial.apply_files("samples").await;
    trial.settle().await;
    let edit = json!({"spec": {"message": "Goodbye"}});
    trial.patch::<{{kind}}>("hello", edit).await;
    trial.settle().await;
}

#[tokio::test]
async fn the_config_map_follows_the_message() {
    let trial = Harness::new(operator).start().await;
    create_and_edit(&trial).await;
    let content = trial.get::<ConfigMap>("hello").await.unwrap();
    assert_eq!(content.data.unwrap()["message"], "Goodbye");

    trial.assert_second_pass_writes_nothing().await;
    trial.assert_restart_writes_nothing().await;
    trial.assert_deletion_leaves_nothing().await;
}

#[tokio::test]
async fn faults_do_not_change_the_outcome() {
    let harness = Harness::new(operator);
    harness.assert_survives_crashes(create_and_edit).await;
    harness.assert_survives_watch_gaps(create_and_edit).await;
}
