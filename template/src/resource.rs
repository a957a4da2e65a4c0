//! The resource. Its doc comments become the descriptions in its CRD.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the user asks for.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "{{group}}", version = "v1", kind = "{{kind}}")]
#[kube(namespaced, status = "{{kind}}Status")]
#[kube(doc = "A message that is kept in a ConfigMap")]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[serde(rename_all = "camelCase")]
pub struct {{kind}}Spec {
    /// The text to keep.
    pub message: String,
}

/// What the operator reports.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct {{kind}}Status {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// `Ready`, and the reason if it is not.
    pub conditions: Vec<Condition>,
}
