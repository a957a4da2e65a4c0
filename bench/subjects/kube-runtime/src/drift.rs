//! Whether a child still has the fields that the operator sets. The server's defaults rule out a plain comparison.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, PodSpec, Service},
};

pub trait Satisfies {
    fn satisfies(&self, desired: &Self) -> bool;
}

impl Satisfies for ConfigMap {
    fn satisfies(&self, desired: &Self) -> bool {
        self.data == desired.data
    }
}

impl Satisfies for Deployment {
    fn satisfies(&self, desired: &Self) -> bool {
        both(&self.spec, &desired.spec, |live, desired| {
            live.replicas == desired.replicas
                && both(&live.template.metadata, &desired.template.metadata, |a, b| a.labels == b.labels)
                && both(&live.template.spec, &desired.template.spec, PodSpec::satisfies)
        })
    }
}

impl Satisfies for PodSpec {
    fn satisfies(&self, desired: &Self) -> bool {
        each(&self.containers, &desired.containers, |a, b| {
            a.name == b.name && a.image == b.image && a.volume_mounts == b.volume_mounts
        }) && both(&self.volumes, &desired.volumes, |live, desired| {
            each(live, desired, |a, b| a.name == b.name && both(&a.config_map, &b.config_map, |a, b| a.name == b.name))
        })
    }
}

impl Satisfies for Service {
    fn satisfies(&self, desired: &Self) -> bool {
        both(&self.spec, &desired.spec, |live, desired| {
            live.selector == desired.selector
                && both(&live.ports, &desired.ports, |live, desired| each(live, desired, |a, b| a.port == b.port))
        })
    }
}

fn both<T>(live: &Option<T>, desired: &Option<T>, agree: impl Fn(&T, &T) -> bool) -> bool {
    live.as_ref().zip(desired.as_ref()).is_some_and(|(live, desired)| agree(live, desired))
}

fn each<T>(live: &[T], desired: &[T], agree: impl Fn(&T, &T) -> bool) -> bool {
    desired.iter().all(|desired| live.iter().any(|live| agree(live, desired)))
}
