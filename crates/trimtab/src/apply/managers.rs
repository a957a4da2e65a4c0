//! Other managers' field sets. The cache drops them, so they are fetched on the rare occasion that they matter.

use std::sync::Arc;

use serde_json::{Value, json};

use super::fields;
use crate::{
    Result,
    api::Request,
    json,
    kind::Address,
    object::Object,
    pass::{Pass, Verb, Write},
};

impl Pass {
    async fn fetch_metadata(&self, address: &Address) -> Result<Value> {
        let kind = self.shared.kind(address.kind);
        let body = self.shared.api_of(&kind).fetch(Request::get(&kind, &address.key).metadata_only()).await;
        let mut object: Value =
            serde_json::from_slice(&body.map_err(|error| error.about("get", &kind, &address.key))?)?;
        Ok(object.get_mut("metadata").map(Value::take).unwrap_or_default())
    }

    /// The manager that holds `field` now.
    pub(super) async fn rival(&self, address: &Address, field: &str) -> Option<String> {
        let metadata = self.fetch_metadata(address).await.ok()?;
        let mut entries = json::items(&metadata["managedFields"]).iter();
        let rival =
            entries.find(|e| e["manager"] != *self.plan.child_manager && fields::holds(&e["fieldsV1"], field))?;
        rival["manager"].as_str().map(str::to_owned)
    }

    /// Moves the fields of the `earlier` managers into our own set, so that our next apply removes those it leaves
    /// out. Returns `false` if `live` is behind the server and the caller must look again.
    pub(super) async fn take_over(&self, address: &Address, live: &Arc<Object>, earlier: &[String]) -> Result<bool> {
        let metadata = self.fetch_metadata(address).await?;
        if metadata["resourceVersion"] != live.version.as_str() {
            self.shared.refresh(address).await?;
            return Ok(false);
        }
        let is_earlier = |entry: &Value| earlier.iter().any(|manager| entry["manager"] == **manager);
        let is_ours = |entry: &Value| entry["manager"] == *self.plan.child_manager && entry["operation"] == "Apply";
        let (merged, mut entries): (Vec<_>, Vec<_>) = (json::items(&metadata["managedFields"]).iter().cloned())
            .partition(|entry| entry["subresource"].is_null() && (is_earlier(entry) || is_ours(entry)));
        let Some(first) = merged.iter().find(|entry| is_earlier(entry)) else { return Ok(true) };

        let mut fields = json!({});
        merged.iter().for_each(|entry| json_patch::merge(&mut fields, &entry["fieldsV1"]));
        entries.push(json!({
            "manager": &*self.plan.child_manager,
            "operation": "Apply",
            "apiVersion": first["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        }));
        // The write is conditional on the version just fetched, so the entries that stay go back exactly as they are.
        let write = Write::new(Verb::Merge, json!({"metadata": {"managedFields": entries}}));
        self.send(address, Some(live), write).await?;
        Ok(false)
    }
}
