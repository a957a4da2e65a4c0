//! The objects that serve a site, without their owner reference.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{
            ConfigMap, ConfigMapVolumeSource, Container, PodSpec, PodTemplateSpec, Service, ServicePort, ServiceSpec,
            Volume, VolumeMount,
        },
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{ResourceExt, api::ObjectMeta};

use crate::Site;

/// Matches every child.
pub const SELECTOR: &str = "app.kubernetes.io/name=site";

fn labels(site: &Site) -> Option<BTreeMap<String, String>> {
    Some(
        [("app.kubernetes.io/name".into(), "site".into()), ("app.kubernetes.io/instance".into(), site.name_any())]
            .into(),
    )
}

fn metadata(site: &Site) -> ObjectMeta {
    ObjectMeta { name: Some(site.name_any()), namespace: site.namespace(), labels: labels(site), ..Default::default() }
}

/// The page.
pub fn content(site: &Site) -> ConfigMap {
    let data = Some([("index.html".into(), site.spec.html.clone())].into());
    ConfigMap { metadata: metadata(site), data, ..Default::default() }
}

/// Its servers.
pub fn deployment(site: &Site) -> Deployment {
    let mount =
        VolumeMount { name: "content".into(), mount_path: "/usr/share/nginx/html".into(), ..Default::default() };
    let container = Container {
        name: "nginx".into(),
        image: Some("nginx:1.28".into()),
        volume_mounts: Some(vec![mount]),
        ..Default::default()
    };
    let config_map = Some(ConfigMapVolumeSource { name: site.name_any(), ..Default::default() });
    let volume = Volume { name: "content".into(), config_map, ..Default::default() };
    let spec = DeploymentSpec {
        replicas: Some(site.spec.replicas),
        selector: LabelSelector { match_labels: labels(site), ..Default::default() },
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: labels(site), ..Default::default() }),
            spec: Some(PodSpec { containers: vec![container], volumes: Some(vec![volume]), ..Default::default() }),
        },
        ..Default::default()
    };
    Deployment { metadata: metadata(site), spec: Some(spec), status: None }
}

/// Their name in the cluster. It is headless, so that the server's address allocator is not what gets measured.
pub fn service(site: &Site) -> Service {
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        selector: labels(site),
        ports: Some(vec![ServicePort { port: 80, ..Default::default() }]),
        ..Default::default()
    };
    Service { metadata: metadata(site), spec: Some(spec), status: None }
}
