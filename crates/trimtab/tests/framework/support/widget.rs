//! The custom kind that most tests reconcile.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "test.trimtab.rs", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
#[serde(default)]
pub(crate) struct WidgetSpec {
    pub(crate) value: String,
    pub(crate) items: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct WidgetStatus {
    pub(crate) observed_generation: Option<i64>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) seen: Option<String>,
    pub(crate) count: Option<i64>,
}

impl Widget {
    pub(crate) fn with(name: &str, value: &str) -> Self {
        Self::new(name, WidgetSpec { value: value.into(), items: Vec::new() })
    }

    pub(crate) fn ready(&self) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == "Ready")
    }

    /// The reason of the `Ready` condition, if that is about the present generation.
    pub(crate) fn reason(&self) -> Option<&str> {
        self.ready().filter(|ready| ready.observed_generation == self.metadata.generation).map(|ready| &*ready.reason)
    }

    pub(crate) fn seen(&self) -> Option<&str> {
        self.status.as_ref()?.seen.as_deref()
    }
}
