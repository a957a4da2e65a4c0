use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use tokio::time::{sleep, timeout};

use crate::{Error, Result, error::During};

const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Creates or updates a CRD with server-side apply, then waits until every served version answers a list.
///
/// A list is better evidence than the `Established` condition, which is set before the server can answer, and stays
/// set when a version is added later.
///
/// # Errors
///
/// If the server refuses the CRD, or a version has not answered after 30 seconds.
pub async fn install_crd(client: &Client, crd: &CustomResourceDefinition) -> Result<()> {
    let name = crd.name_any();
    let params = PatchParams::apply("trimtab-cluster").force();
    Api::<CustomResourceDefinition>::all(client.clone()).patch(&name, &params, &Patch::Apply(crd)).await?;

    let spec = &crd.spec;
    for version in spec.versions.iter().filter(|version| version.served) {
        let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
        let api = Api::all_with(client.clone(), &ApiResource::from_gvk_with_plural(&kind, &spec.names.plural));
        until_listed(&api).await.map_err(|detail| Error::NotReady {
            what: format!("version {} of {name}", version.name),
            waited: PATIENCE,
            detail,
        })?;
    }
    Ok(())
}

/// Installs `crds` from a thread of its own, since the caller's may already be running a runtime.
pub(crate) fn install_blocking(config: &kube::Config, crds: &[CustomResourceDefinition]) -> Result<()> {
    let install = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().during("start a runtime")?;
        runtime.block_on(async {
            let client = Client::try_from(config.clone())?;
            futures::future::try_join_all(crds.iter().map(|crd| install_crd(&client, crd))).await.map(drop)
        })
    };
    std::thread::scope(|scope| scope.spawn(install).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Fails with the server's last answer.
async fn until_listed(api: &Api<DynamicObject>) -> Result<(), String> {
    let mut last_answer = "no answer".to_owned();
    let attempts = async {
        while let Err(error) = api.list(&ListParams::default().limit(1)).await {
            last_answer = error.to_string().replace('\n', " ");
            sleep(POLL_INTERVAL).await;
        }
    };
    timeout(PATIENCE, attempts).await.map_err(|_| last_answer)
}
