use std::{sync::LazyLock, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, Client, api::PostParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_cluster::Cluster;

pub(crate) static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::builder().controllers(true).start().unwrap());

pub(crate) fn object<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}

/// Creates a namespace in the shared cluster, and returns an administrator's client whose default it is.
pub(crate) async fn namespace(name: &str) -> Client {
    let mut config = CLUSTER.config();
    config.default_namespace = name.to_owned();
    let client = Client::try_from(config).unwrap();
    let namespace = object(json!({ "metadata": { "name": name } }));
    Api::<Namespace>::all(client.clone()).create(&PostParams::default(), &namespace).await.unwrap();
    client
}

pub(crate) async fn create(api: &Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    api.create(&PostParams::default(), &object(json!({ "metadata": { "name": name } }))).await
}

pub(crate) async fn exists(api: &Api<ConfigMap>, name: &str) -> bool {
    api.get_opt(name).await.unwrap().is_some()
}

pub(crate) fn status_code<T>(result: kube::Result<T>) -> Option<u16> {
    match result {
        Err(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

/// Turns a hang into a failure.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

/// Polls for something that another process brings about.
pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Whether `future` is still unfinished after far longer than it would take if nothing held it up.
pub(crate) async fn stalls(future: impl Future) -> bool {
    tokio::time::timeout(Duration::from_millis(300), future).await.is_err()
}
