//! A primary, and the functions that build its children.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
    networking::v1::Ingress,
};
use kube::ResourceExt;
use serde_json::{Result, from_value, json};

#[derive(Clone, Debug, kube::CustomResource, schemars::JsonSchema, serde::Deserialize, serde::Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Site", namespaced)]
pub(crate) struct SiteSpec {
    pub(crate) html: String,
    pub(crate) public: bool,
}

pub(crate) fn config(site: &Site) -> ConfigMap {
    ConfigMap { data: Some([("index.html".into(), site.spec.html.clone())].into()), ..Default::default() }
}

pub(crate) fn service(site: &Site) -> Result<Service> {
    from_value(json!({"spec": {"selector": {"site": site.name_any()}, "ports": [{"port": 80}]}}))
}

pub(crate) fn deployment(site: &Site, config_digest: String) -> Result<Deployment> {
    let labels = json!({"site": site.name_any()});
    let template = json!({
        "metadata": {"labels": labels, "annotations": {"config": config_digest}},
        "spec": {"containers": [{"name": "nginx", "image": "nginx:1.28"}]},
    });
    from_value(json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
}

pub(crate) fn ingress(site: &Site, service: &str) -> Result<Ingress> {
    let backend = json!({"service": {"name": service, "port": {"number": 80}}});
    from_value(json!({"metadata": {"name": site.name_any()}, "spec": {"defaultBackend": backend}}))
}
