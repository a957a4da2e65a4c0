//! A namespace on the shared cluster, and an operator that reaches it through the fault proxy.

mod widget;

use std::{
    fmt::Debug,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
    core::NamespaceResourceScope,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{sync::oneshot, task::JoinHandle};
use trimtab::{Controller, Monitor, Operator, OperatorError};
use trimtab_cluster::{Cluster, Match, Proxy};

pub(crate) use self::widget::Widget;

/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(25);

pub(crate) static CLUSTER: LazyLock<Cluster> =
    LazyLock::new(|| Cluster::builder().controllers(true).crd(Widget::crd()).start().unwrap());

/// A namespaced kind with a Rust type.
pub(crate) trait Typed:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl<K> Typed for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}

/// Its own methods act as a user would, straight on the server. Only the operator goes through the proxy.
pub(crate) struct Rig {
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) proxy: Proxy,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::on(&CLUSTER).await
    }

    pub(crate) async fn on(cluster: &Cluster) -> Self {
        let client = cluster.client().unwrap();
        let metadata = ObjectMeta { generate_name: Some("test-".into()), ..Default::default() };
        let namespace = Namespace { metadata, ..Default::default() };
        let namespace = Api::all(client.clone()).create(&PostParams::default(), &namespace).await.unwrap().name_any();
        Self { client, namespace, proxy: Proxy::start(cluster.config()).await.unwrap() }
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

    /// The operator's writes since the last call, Events aside, such as `Apply configmaps/a`.
    pub(crate) fn take_writes(&self) -> Vec<String> {
        let writes = self.proxy.requests(Match::writes()).into_iter().filter(|write| write.resource != "events");
        let describe = |write: trimtab_cluster::Request| {
            let path = [Some(write.resource), write.name, write.subresource].into_iter().flatten();
            format!("{:?} {}", write.verb, path.collect::<Vec<_>>().join("/"))
        };
        let writes = writes.map(describe).collect();
        self.proxy.clear_log();
        writes
    }

    pub(crate) fn api<K: Typed>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(crate) async fn create<K: Typed>(&self, object: K) -> K {
        self.api().create(&PostParams::default(), &object).await.unwrap()
    }

    pub(crate) async fn get<K: Typed>(&self, name: &str) -> Option<K> {
        self.api().get_opt(name).await.unwrap()
    }

    pub(crate) async fn patch<K: Typed>(&self, name: &str, merge: Value) -> K {
        self.api().patch(name, &PatchParams::default(), &Patch::Merge(merge)).await.unwrap()
    }

    pub(crate) async fn delete<K: Typed>(&self, name: &str) {
        self.api::<K>().delete(name, &DeleteParams::background()).await.unwrap();
    }

    /// Waits until the object exists and `holds`.
    pub(crate) async fn until<K: Typed>(&self, name: &str, holds: impl Fn(&K) -> bool) -> K {
        eventually(async || match self.get(name).await {
            Some(object) if holds(&object) => Ok(object),
            other => Err(other),
        })
        .await
    }

    pub(crate) async fn until_gone<K: Typed>(&self, name: &str) {
        eventually(async || self.get::<K>(name).await.map_or(Ok(()), Err)).await;
    }
}

/// An operator in this process. Dropping it is a crash.
pub(crate) struct Running {
    pub(crate) monitor: Monitor,
    stop: Option<oneshot::Sender<()>>,
    task: JoinHandle<Result<(), OperatorError>>,
}

impl Running {
    pub(crate) fn new(operator: Operator, client: Client) -> Self {
        let (monitor, (stop, stopped)) = (operator.monitor(), oneshot::channel());
        Self { monitor, stop: Some(stop), task: tokio::spawn(operator.run(client, async { _ = stopped.await })) }
    }

    /// Waits until the operator has seen all that has happened and has no pass left to run.
    pub(crate) async fn settled(&self) {
        let settled = tokio::time::timeout(PATIENCE, self.monitor.settled()).await;
        assert!(settled.is_ok(), "the operator never settled: {:?}", self.monitor);
    }

    pub(crate) async fn stop(mut self) {
        self.stop.take();
        in_time(&mut self.task).await.unwrap().unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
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

/// Fails the test instead of hanging it.
pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it took too long")
}

/// Polls until `check` succeeds. For outcomes only: the order of events is the proxy's job.
pub(crate) async fn eventually<T, E: Debug>(mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        match check().await {
            Ok(found) => return found,
            Err(last) => assert!(tokio::time::Instant::now() < deadline, "gave up waiting; last saw {last:#?}"),
        }
        tokio::time::sleep(POLL).await;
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
