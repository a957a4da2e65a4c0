//! The subcommands, and what they say to bad input.

use crate::support::Rig;

#[tokio::test]
async fn run_serves_a_page_and_counts_its_passes() {
    let rig = Rig::new().await;
    let operator = rig.run().await;
    assert_eq!(operator.passes().await, 0);

    rig.apply("a", serde_json::json!({"html": "hi"})).await;
    assert_eq!(rig.until_reason("a", "Progressing").await, format!("Deployment {}/a is not ready yet", rig.namespace));
    assert_eq!(rig.take_writes().len(), 5);
}
