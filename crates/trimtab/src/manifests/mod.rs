//! The objects that install an operator.
//!
//! They are built once, as JSON. A Helm chart is the same objects with placeholders in the [`Install`], so whatever is
//! added to [`Operator::manifests`] is in both.

mod chart;
mod deployment;
mod roles;

use serde_json::{Value, json};

pub(crate) use self::{chart::Chart, roles::Account};
use crate::{
    Error, Operator, Result,
    names::{DNS_LABEL, is_dns_label},
};

/// What an operator's code does not say about its installation.
#[derive(Clone, Debug)]
pub(crate) struct Install {
    pub(crate) namespace: String,
    pub(crate) image: String,
    pub(crate) replicas: u16,
    /// For `run`.
    pub(crate) args: Vec<String>,
    pub(crate) probe_port: Option<u16>,
    pub(crate) metrics_port: Option<u16>,
}

impl Operator {
    /// Each object comes after those that it needs.
    pub(crate) fn manifests(&self, install: &Install) -> Result<Vec<Value>> {
        let name = &self.name;
        if !is_dns_label(name) {
            return Err(Error::terminal(format_args!("the operator {name:?} cannot name a Deployment: {DNS_LABEL}")));
        }
        let mut objects = self.crds().iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
        let account = Account { name, namespace: &install.namespace };
        let extent = self.settings.extent.borrow().clone();
        objects.push(account.object());
        objects.extend(account.roles(name, &extent, &self.permissions()));
        objects.push(self.deployment(install));
        #[cfg(feature = "webhooks")]
        self.install_webhooks(&mut objects, &install.namespace)?;
        Ok(objects)
    }
}

/// What every object of an installation bears, and what selects its Pods.
pub(crate) fn labels(operator: &str) -> Value {
    json!({"app.kubernetes.io/name": operator, "app.kubernetes.io/component": "operator"})
}

pub(crate) fn metadata(operator: &str, name: &str, namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": name, "labels": labels(operator)});
    if let Some(namespace) = namespace {
        metadata["namespace"] = namespace.into();
    }
    metadata
}

pub(crate) fn to_yaml(objects: &[impl serde::Serialize]) -> Result<String> {
    objects.iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?))).collect()
}
