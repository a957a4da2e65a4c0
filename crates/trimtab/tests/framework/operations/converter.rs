//! A conversion webhook that changes only the version.

use serde_json::{Value, json};

use crate::support::Hook;

/// The webhook, and the `spec.conversion` of a CRD that uses it.
pub(super) async fn start() -> (Hook, Value) {
    let hook = Hook::start(|asked| {
        let mut objects = asked["objects"].as_array().unwrap().clone();
        objects.iter_mut().for_each(|object| object["apiVersion"] = asked["desiredAPIVersion"].clone());
        json!({"result": {"status": "Success"}, "convertedObjects": objects})
    })
    .await;
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": hook.client_config});
    (hook, json!({"strategy": "Webhook", "webhook": webhook}))
}
