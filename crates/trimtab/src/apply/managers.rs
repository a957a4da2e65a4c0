//! Other managers' field sets. The cache drops them, so they are fetched on the rare occasion that they matter.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Child,
    fields::{self, Difference},
};
use crate::{
    Result,
    api::Request,
    format, json,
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

    /// Another manager that holds one of the `contested` fields now, and that field.
    pub(super) async fn rival<'f>(&self, address: &Address, contested: &'f [String]) -> (String, &'f str) {
        let metadata = self.fetch_metadata(address).await.unwrap_or_default();
        let mut others = json::items(&metadata["managedFields"]).iter().filter(|entry| !self.is_our_entry(entry));
        let holder = others.find_map(|entry| {
            let field = contested.iter().find(|field| fields::holds(&entry["fieldsV1"], field))?;
            Some((entry["manager"].as_str()?.to_owned(), field.as_str()))
        });
        // Nobody holds a field that has been removed.
        holder.unwrap_or_else(|| ("another writer".into(), contested.first().map_or("", String::as_str)))
    }

    /// A map that we own whole looks like one that we applied empty. Only in the second can another manager own a field,
    /// and then no apply of ours would remove what it holds.
    pub(super) async fn drop_filled_by_others(&self, address: &Address, differences: &mut Vec<Difference>) {
        // Without an answer, the price is one needless apply.
        let metadata = self.fetch_metadata(address).await.unwrap_or_default();
        let others = || json::items(&metadata["managedFields"]).iter().filter(|entry| !self.is_our_entry(entry));
        let is_shared = |path: &str| others().any(|entry| fields::holds_part_of(&entry["fieldsV1"], path));
        differences.retain(|difference| !(difference.is_filled() && is_shared(&difference.path)));
    }

    /// Edits `managedFields` where the next apply would otherwise share its fields with a manager that will never write
    /// again, so that they could never be removed: one that is to be taken over, or the stand-in that the server
    /// invents for an object whose entries have been cleared. Returns `None` if `live` is behind the server.
    pub(super) async fn prepare_managers(&self, child: &Child<'_>, live: &Arc<Object>) -> Result<Option<Arc<Object>>> {
        let (address, earlier) = (&child.address, &child.options.take_over);
        let due = !earlier.is_empty() && live.annotation(format::TOOK_OVER) != Some(earlier.join(","));
        if !due && live.is_applied_by(&self.plan.child_manager) {
            return Ok(Some(live.clone()));
        }
        let metadata = self.fetch_metadata(address).await?;
        if metadata["resourceVersion"] != live.version.as_str() {
            self.shared.refresh(address).await?;
            return Ok(None);
        }

        let all = json::items(&metadata["managedFields"]);
        let is_earlier = |entry: &Value| {
            due && entry["subresource"].is_null() && earlier.iter().any(|manager| entry["manager"] == **manager)
        };
        let api_version = match all.iter().find(|entry| is_earlier(entry)) {
            Some(first) => first["apiVersion"].clone(),
            None if all.is_empty() => child.kind.resource.api_version.as_str().into(),
            None => return Ok(Some(live.clone())),
        };
        let (merged, mut entries): (Vec<_>, Vec<_>) =
            all.iter().cloned().partition(|entry| is_earlier(entry) || self.is_our_entry(entry));
        let mut fields = json!({"f:metadata": {format!("f:{}", format::ANCHOR): {}}});
        merged.iter().filter_map(|entry| entry.get("fieldsV1")).for_each(|set| json_patch::merge(&mut fields, set));
        entries.push(json!({
            "manager": &*self.plan.child_manager,
            "operation": "Apply",
            "apiVersion": api_version,
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        }));
        // The write is conditional on the version just fetched, so the entries that stay go back exactly as they are.
        let write = Write::new(Verb::Merge, json!({"metadata": {"managedFields": entries}}));
        Ok(self.send(address, Some(live), write).await?.map(|written| written.object))
    }

    fn is_our_entry(&self, entry: &Value) -> bool {
        entry["manager"] == *self.plan.child_manager && entry["operation"] == "Apply" && entry["subresource"].is_null()
    }
}
