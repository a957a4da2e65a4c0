//! The control plane, and the driver's own requests to it.

use std::{fmt::Debug, pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderValue, header::USER_AGENT};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Service},
};
use kube::{
    Api, Client, CustomResourceExt, Resource,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams},
    core::Request,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use shared::{Census, Site};
use tokio::time::{sleep, timeout};
use trimtab_cluster::{Cluster, Snapshot};

use crate::{
    audit::{Audit, DRIVER_AGENT},
    procfs::Proc,
};

/// Where the primaries are.
pub(crate) const HOME: &str = "default";
const IN_FLIGHT: usize = 16;

pub(crate) trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize + 'static> Kind for K {}

pub(crate) struct Testbed {
    pub(crate) cluster: Cluster,
    pub(crate) audit: Audit,
    pub(crate) client: Client,
    pub(crate) streams_lists: bool,
    /// How long a subject may take over one step.
    pub(crate) patience: Duration,
}

impl Testbed {
    /// A cluster for about `size` objects.
    pub(crate) async fn start(size: usize) -> Result<Self> {
        let audit = Audit::new()?;
        let builder = Cluster::builder().crd(Site::crd()).crd(Census::crd());
        let cluster =
            audit.api_server_args().into_iter().fold(builder, |builder, arg| builder.api_server_arg(arg)).start()?;
        let patience = Duration::from_secs(60) + Duration::from_millis(60) * u32::try_from(size)?;
        let mut bed = Self { client: connect(&cluster)?, cluster, audit, streams_lists: false, patience };
        bed.reconnect().await?;
        bed.streams_lists = bed.can_stream_lists().await;
        Ok(bed)
    }

    pub(crate) async fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.cluster.restore(snapshot)?;
        self.reconnect().await
    }

    pub(crate) async fn restart_api_server(&mut self) -> Result<()> {
        self.cluster.restart_api_server()?;
        self.reconnect().await
    }

    pub(crate) fn api_server(&self) -> Result<Proc> {
        Proc::child("kube-apiserver")
    }

    /// Waits for the server's own caches too, so that no subject is turned away or charged for filling them.
    async fn reconnect(&mut self) -> Result<()> {
        self.client = connect(&self.cluster)?;
        let all = async {
            self.until_cached::<Site>().await;
            self.until_cached::<Census>().await;
            self.until_cached::<ConfigMap>().await;
            self.until_cached::<Deployment>().await;
            self.until_cached::<Service>().await;
            self.until_cached::<Pod>().await;
        };
        timeout(self.patience, all).await.context("the API server's caches do not fill")
    }

    async fn until_cached<K: Kind>(&self) {
        let from_cache = ListParams::default().match_any().labels("matches=nothing");
        while self.all::<K>().list(&from_cache).await.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn can_stream_lists(&self) -> bool {
        let Ok(events) = self.all::<Census>().watch(&WatchParams::streaming_lists().timeout(5), "").await else {
            return false;
        };
        matches!(pin!(events).next().await, Some(Ok(WatchEvent::Bookmark(_))))
    }

    pub(crate) fn all<K: Kind>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub(crate) async fn list<K: Kind>(&self, selector: &str) -> Result<Vec<K>> {
        let (mut objects, mut params) = (Vec::new(), ListParams::default().labels(selector).limit(2_000));
        loop {
            let page = self.all::<K>().list(&params).await?;
            objects.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// Writes to objects of the kind `K` in `namespace`, as the field manager `manager`.
    pub(crate) fn writer<K: Kind>(&self, namespace: Option<&str>, manager: &str) -> Writer {
        Writer {
            client: self.client.clone(),
            request: Request::new(K::url_path(&(), namespace)),
            manager: manager.into(),
        }
    }

    /// A [`writer`](Self::writer) for the primaries and their children.
    pub(crate) fn home<K: Kind>(&self) -> Writer {
        self.writer::<K>(Some(HOME), "someone-else")
    }
}

fn connect(cluster: &Cluster) -> Result<Client> {
    let mut config = cluster.config();
    config.headers.push((USER_AGENT, HeaderValue::from_static(DRIVER_AGENT)));
    Ok(config.try_into()?)
}

/// Leaves the responses undecoded, since the driver shares the cores with the subject.
pub(crate) struct Writer {
    client: Client,
    request: Request,
    manager: String,
}

impl Writer {
    pub(crate) async fn create(&self, object: &impl Serialize) -> Result<()> {
        let params = PostParams { field_manager: Some(self.manager.clone()), ..Default::default() };
        self.send(self.request.create(&params, serde_json::to_vec(object)?)?).await
    }

    pub(crate) async fn patch(&self, name: &str, patch: &Value) -> Result<()> {
        self.send(self.request.patch(name, &self.patch_params(), &Patch::Merge(patch))?).await
    }

    pub(crate) async fn patch_status(&self, name: &str, patch: &Value) -> Result<()> {
        self.send(self.request.patch_subresource("status", name, &self.patch_params(), &Patch::Merge(patch))?).await
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        self.send(self.request.delete(name, &DeleteParams::default().grace_period(0))?).await
    }

    fn patch_params(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.manager.clone()), ..Default::default() }
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<()> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        self.client.request_text(request).await.map(drop).with_context(|| format!("{method} {uri}"))
    }
}

/// Sends the writes for all `items`, several at a time.
pub(crate) async fn for_all<T>(items: impl IntoIterator<Item = T>, write: impl AsyncFn(T) -> Result<()>) -> Result<()> {
    stream::iter(items).map(|item| write(item)).buffer_unordered(IN_FLIGHT).try_collect().await
}
