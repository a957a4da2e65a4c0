//! The `WebPage` resource.

use k8s_openapi::{
    api::core::v1::{EnvVar, ResourceRequirements},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A page of HTML, and how to serve it.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "WebPage", namespaced, status = "WebPageStatus")]
#[kube(doc = "A web page that is served inside the cluster and, if it has a host, outside")]
#[kube(printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#)]
#[kube(printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WebPageSpec {
    /// The page.
    pub(crate) html: String,
    /// How many servers to run. The default is 1.
    pub(crate) replicas: Option<i32>,
    /// The host name under which to publish the page, once its servers are ready.
    pub(crate) host: Option<String>,
    /// A ConfigMap in this namespace whose `footer` value is appended to the page.
    pub(crate) footer_from: Option<String>,
    /// The server's environment variables.
    pub(crate) env: Option<Vec<EnvVar>>,
    /// The server's CPU and memory.
    pub(crate) resources: Option<ResourceRequirements>,
}

/// How far a page has come.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct WebPageStatus {
    /// The generation that the rest of this status describes.
    observed_generation: Option<i64>,
    /// How many servers are ready.
    pub(crate) ready_replicas: Option<i32>,
    /// `Ready`, and the reason if it is not.
    conditions: Vec<Condition>,
}
