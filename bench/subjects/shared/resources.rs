#![expect(missing_docs, reason = "the derive adds public items without any")]

use k8s_openapi::api::core::v1::Pod;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Asks for a ConfigMap, a Deployment and a headless Service.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "bench.example.com", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
pub struct SiteSpec {
    pub html: String,
    pub replicas: i32,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SiteStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i32>,
}

/// Asks what the cache holds of the Pods in one namespace, or in all.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "bench.example.com", version = "v1", kind = "Census", plural = "censuses", namespaced)]
#[kube(status = "CensusStatus")]
pub struct CensusSpec {
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CensusStatus {
    pub observed_generation: Option<i64>,
    pub pods: i32,
    pub containers: i32,
}

impl CensusStatus {
    /// Counts `pods` and their containers.
    pub fn of<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let mut status = Self::default();
        for pod in pods {
            status.pods += 1;
            status.containers += pod.spec.as_ref().map_or(0, |spec| spec.containers.len() as i32);
        }
        status
    }
}
