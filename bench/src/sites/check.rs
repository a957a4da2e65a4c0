//! Whether the cluster is as the operator should have left it.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, to_value};
use shared::{Site, children};

use crate::{
    statuses::Primary,
    testbed::{Kind, Testbed},
};

/// The annotation that the churn writes.
pub(super) const NOTE: &str = "bench.example.com/note";

/// There are `size` sites, each with its three children and a true status, and no other children.
pub(super) async fn converged(bed: &Testbed, size: usize) -> Result<()> {
    let sites = bed.list::<Site>("").await?;
    ensure!(sites.len() == size, "there are {} sites, not {size}", sites.len());
    children_of(bed, &sites, children::content).await?;
    children_of(bed, &sites, children::service).await?;
    let deployments = children_of(bed, &sites, children::deployment).await?;

    for (site, deployment) in sites.iter().zip(deployments) {
        ensure!(site.is_current(), "the status of {} is out of date", site.name_any());
        let reported = site.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
        let ready = deployment.status.and_then(|status| status.ready_replicas).unwrap_or(0);
        ensure!(reported == ready, "{} reports {reported} ready replicas, not {ready}", site.name_any());
    }
    Ok(())
}

/// The operator has not wiped out what the churn wrote.
pub(super) async fn notes_kept(bed: &Testbed, annotated: usize) -> Result<()> {
    let contents = bed.list::<ConfigMap>(children::SELECTOR).await?;
    let kept = contents.iter().filter(|content| content.annotations().contains_key(NOTE)).count();
    ensure!(kept == annotated, "{kept} of {annotated} ConfigMaps still have their foreign annotation");
    Ok(())
}

/// Checks the children of one kind, and returns them in the order of `sites`.
async fn children_of<K: Kind>(bed: &Testbed, sites: &[Site], desired: fn(&Site) -> K) -> Result<Vec<K>> {
    let kind = K::kind(&());
    let live = bed.list::<K>(children::SELECTOR).await?;
    ensure!(live.len() == sites.len(), "there are {} {kind}s for {} sites", live.len(), sites.len());
    let mut live: HashMap<_, _> = live.into_iter().map(|child| (child.name_any(), child)).collect();

    let check = |site: &Site| {
        let name = site.name_any();
        let child = live.remove(&name).with_context(|| format!("{name} has no {kind}"))?;
        let owned = child.owner_references().iter().any(|owner| Some(&owner.uid) == site.metadata.uid.as_ref());
        ensure!(owned, "{kind} {name} is not owned by its site");
        let (is, should_be) = (to_value(&child)?, to_value(desired(site))?);
        ensure!(contains(&is, &should_be), "{kind} {name} is {is}, which does not contain {should_be}");
        Ok(child)
    };
    sites.iter().map(check).collect()
}

/// Equality, but for the further fields that the server and others may add to any object.
fn contains(live: &Value, desired: &Value) -> bool {
    match (live, desired) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(key, value)| contains(&live[key], value)),
        (Value::Array(live), Value::Array(desired)) => {
            live.len() == desired.len() && live.iter().zip(desired).all(|(live, desired)| contains(live, desired))
        }
        _ => live == desired,
    }
}
