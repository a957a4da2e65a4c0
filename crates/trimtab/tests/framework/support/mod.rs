//! The test kit's sandbox on a shared cluster, with an operator that has an administrator's rights.

mod hook;
mod widget;

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, LazyLock, Mutex},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, CustomResourceExt, api::ObjectMeta};
pub(crate) use trimtab::testing::{Typed, eventually, in_time};
use trimtab::{
    Controller, Operator,
    testing::{self, Sandbox},
};
use trimtab_cluster::Cluster;

pub(crate) use self::{hook::Hook, widget::Widget};

pub(crate) static CLUSTER: LazyLock<Cluster> =
    LazyLock::new(|| Cluster::builder().controllers(true).crd(Widget::crd()).start().unwrap());

/// A sandbox to which each group of tests can add methods.
pub(crate) struct Rig(Sandbox);

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::on(&CLUSTER).await
    }

    pub(crate) async fn on(cluster: &Cluster) -> Self {
        Self(Sandbox::new(cluster).await)
    }

    /// Starts `operator` in this namespace.
    pub(crate) fn spawn(&self, operator: Operator) -> Running {
        Running::new(operator.namespace(&self.namespace), self.proxy.client().unwrap())
    }

    /// Starts an operator with one controller, and waits until it has settled.
    pub(crate) async fn run<K>(&self, controller: Controller<K>) -> Running {
        let running = self.spawn(Operator::new("test").controller(controller));
        running.settled().await;
        running
    }
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.0
    }
}

/// The same for an operator in this process. Dropping it is a crash.
pub(crate) struct Running(testing::Running);

impl Running {
    pub(crate) fn new(operator: Operator, client: Client) -> Self {
        Self(testing::Running::new(operator, client))
    }

    pub(crate) async fn stop(self) {
        self.0.stop().await;
    }
}

impl Deref for Running {
    type Target = testing::Running;

    fn deref(&self) -> &testing::Running {
        &self.0
    }
}

/// Notes that a reconciler leaves for its test.
#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    pub(crate) fn push(&self, note: impl Into<String>) {
        self.0.lock().unwrap().push(note.into());
    }

    /// The notes since the last call.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// A ConfigMap whose one key, `value`, holds `value`.
pub(crate) fn config_map(name: &str, value: &str) -> ConfigMap {
    let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
    ConfigMap { metadata, data: Some([("value".into(), value.into())].into()), ..Default::default() }
}

pub(crate) fn value_of(map: &ConfigMap) -> &str {
    map.data.as_ref().and_then(|data| data.get("value")).map_or("", String::as_str)
}
