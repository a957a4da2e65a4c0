//! The objects that serve a page. Each gets the page's name and namespace when it is applied.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
    networking::v1::Ingress,
};
use kube::ResourceExt;
use serde_json::{Result, Value, from_value, json};

use super::page::WebPage;

fn labels(page: &WebPage) -> Value {
    json!({"app.kubernetes.io/name": "webpage", "app.kubernetes.io/instance": page.name_any()})
}

pub(crate) fn content(page: &WebPage, footer: &str) -> ConfigMap {
    let html = format!("{}{footer}", page.spec.html);
    ConfigMap { data: Some([("index.html".into(), html)].into()), ..Default::default() }
}

pub(crate) fn deployment(page: &WebPage) -> Result<Deployment> {
    from_value(json!({"spec": {
        "replicas": page.spec.replicas.unwrap_or(1),
        "selector": {"matchLabels": labels(page)},
        "template": {
            "metadata": {"labels": labels(page)},
            "spec": {
                "containers": [{
                    "name": "nginx",
                    "image": "nginx:1.28",
                    "env": page.spec.env,
                    "resources": page.spec.resources,
                    "volumeMounts": [{"name": "content", "mountPath": "/usr/share/nginx/html"}],
                }],
                "volumes": [{"name": "content", "configMap": {"name": page.name_any()}}],
            },
        },
    }}))
}

pub(crate) fn service(page: &WebPage) -> Result<Service> {
    from_value(json!({"spec": {"selector": labels(page), "ports": [{"port": 80}]}}))
}

pub(crate) fn ingress(page: &WebPage, host: &str) -> Result<Ingress> {
    let backend = json!({"service": {"name": page.name_any(), "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    from_value(json!({"spec": {"rules": [{"host": host, "http": {"paths": paths}}]}}))
}
