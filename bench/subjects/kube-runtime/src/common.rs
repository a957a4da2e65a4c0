//! What both variants do in the same way.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        controller::{Action, Config},
        reflector::Store,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use shared::{Census, CensusStatus, Passes, Site};

pub type Result<T> = kube::Result<T>;

pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Serialize + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Serialize
        + 'static
{
}

pub struct Context<Stores> {
    pub client: Client,
    pub passes: Passes,
    pub stores: Stores,
}

impl<Stores> Context<Stores> {
    pub async fn apply<K: Kind>(&self, site: &Site, mut child: K) -> Result<K> {
        child.owner_references_mut().extend(site.controller_owner_ref(&()));
        self.api(&child).patch(&child.name_any(), &forced(), &Patch::Apply(&child)).await
    }

    pub async fn apply_status<K: Kind>(&self, primary: &K, status: impl Serialize) -> Result<K> {
        let patch = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "status": status});
        self.api(primary).patch_status(&primary.name_any(), &forced(), &Patch::Apply(patch)).await
    }

    fn api<K: Kind>(&self, object: &K) -> Api<K> {
        Api::namespaced(self.client.clone(), object.meta().namespace.as_deref().unwrap_or_default())
    }
}

fn forced() -> PatchParams {
    PatchParams::apply("bench").force()
}

pub fn workers() -> Config {
    Config::default().concurrency(16)
}

pub fn retry<K, Stores>(_: Arc<K>, _: &kube::Error, _: Arc<Context<Stores>>) -> Action {
    Action::requeue(Duration::from_secs(1))
}

pub async fn log_errors<T, E: Debug>(results: impl Stream<Item = std::result::Result<T, E>>) {
    results.filter_map(async |result| result.err()).for_each(async |error| eprintln!("{error:?}")).await;
}

pub async fn count(census: Arc<Census>, cx: Arc<Context<Store<Pod>>>) -> Result<Action> {
    cx.passes.add();
    let namespace = &census.spec.namespace;
    let pods = cx.stores.state_filter(|pod| namespace.is_none() || pod.metadata.namespace == *namespace);
    let counted = CensusStatus::of(pods.iter().map(Arc::as_ref));
    cx.apply_status(&*census, CensusStatus { observed_generation: census.metadata.generation, ..counted }).await?;
    Ok(Action::await_change())
}
