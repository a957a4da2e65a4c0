mod faults;
mod holds;
mod log;
mod rewrites;
mod watches;

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde_json::Value;
use trimtab_cluster::Proxy;

use crate::support::{CLUSTER, namespace, soon};

/// The ConfigMaps of a new namespace, with and without a proxy in between.
struct Rig {
    proxy: Proxy,
    proxied: Api<ConfigMap>,
    direct: Api<ConfigMap>,
}

impl Rig {
    async fn new(name: &str) -> Self {
        let direct = Api::default_namespaced(namespace(name).await);
        let proxy = Proxy::start(CLUSTER.config()).await.unwrap();
        Self { proxied: Api::namespaced(proxy.client().unwrap(), name), direct, proxy }
    }
}

async fn list_version(api: &Api<ConfigMap>) -> String {
    api.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap()
}

struct Watch(BoxStream<'static, kube::Result<WatchEvent<ConfigMap>>>);

impl Watch {
    async fn from_now(api: &Api<ConfigMap>) -> Self {
        Self::since(api, &list_version(api).await).await
    }

    async fn since(api: &Api<ConfigMap>, version: &str) -> Self {
        Self(api.watch(&WatchParams::default().disable_bookmarks(), version).await.unwrap().boxed())
    }

    /// The name of the next object added, the code of an error event, or `end`.
    async fn next(&mut self) -> String {
        match soon(self.0.next()).await {
            Some(Ok(WatchEvent::Added(map))) => map.name_any(),
            Some(Ok(WatchEvent::Error(status))) => status.code.to_string(),
            None => "end".to_owned(),
            other => panic!("unexpected {other:?}"),
        }
    }
}

fn about(name: &str) -> impl Fn(&Value) -> bool {
    move |event| event["object"]["metadata"]["name"] == name
}
