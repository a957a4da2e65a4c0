//! The objects that tell the API server of the webhooks.

use k8s_openapi::{
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde_json::{Value, json};

use super::{Webhooks, admission::Hook, conversion, options::host_of};
use crate::{
    Operator, format,
    kind::Kind,
    scope::{Extent, parse_labels},
};

/// How long the API server waits for an admission webhook.
pub(super) const TIMEOUT_SECONDS: u64 = 10;

/// One installation of an operator's webhooks.
pub(crate) struct Registration {
    pub(super) operator: String,
    pub(super) namespace: String,
    /// In place of the Services.
    pub(super) url: Option<String>,
    /// The namespaces whose objects are admitted.
    extent: Extent,
}

impl Operator {
    /// `namespace` is the operator's own, unless its webhooks were given another.
    pub(crate) fn registration(&self, namespace: &str) -> Registration {
        let serving = &self.webhooks.serving;
        Registration {
            operator: self.name.clone(),
            namespace: serving.namespace.as_deref().unwrap_or(namespace).to_owned(),
            url: serving.url.clone(),
            extent: self.settings.extent.borrow().clone(),
        }
    }
}

impl Registration {
    /// The names by which the API server calls.
    pub(super) fn hosts(&self) -> Vec<String> {
        let services = [format::webhook_service, format::conversion_service].map(|name| name(&self.operator));
        match &self.url {
            Some(url) => host_of(url).into_iter().collect(),
            None => services.iter().map(|service| format!("{service}.{}.svc", self.namespace)).collect(),
        }
    }

    fn client_config(&self, service: fn(&str) -> String, path: &str) -> Value {
        match &self.url {
            Some(url) => json!({"url": format!("{}{path}", url.trim_end_matches('/'))}),
            None => json!({"service": {"name": service(&self.operator), "namespace": self.namespace, "path": path}}),
        }
    }

    /// The mutating and the validating configuration, as far as they are needed.
    pub(super) fn configurations(&self, webhooks: &Webhooks) -> Vec<(Kind, Value)> {
        let kinds =
            [(true, Kind::of::<MutatingWebhookConfiguration>()), (false, Kind::of::<ValidatingWebhookConfiguration>())];
        let configuration = |(mutates, kind): (bool, Kind)| {
            let hooks = webhooks.hooks.iter().filter(|hook| hook.mutates == mutates);
            let entries: Vec<_> = hooks.map(|hook| self.entry(hook)).collect();
            let body = json!({
                "apiVersion": kind.resource.api_version,
                "kind": kind.resource.kind,
                "metadata": {"name": format::installation(&self.operator, &self.extent)},
                "webhooks": entries,
            });
            (!entries.is_empty()).then_some((kind, body))
        };
        kinds.into_iter().filter_map(configuration).collect()
    }

    fn entry(&self, hook: &Hook) -> Value {
        let resource = &hook.kind.resource;
        let group = if resource.group.is_empty() { "core" } else { &resource.group };
        let operations: Vec<_> = ["CREATE", "UPDATE"].into_iter().chain(hook.on_delete.then_some("DELETE")).collect();
        json!({
            "name": format!("{}.{}.{group}", resource.plural, resource.version),
            "admissionReviewVersions": ["v1"],
            "clientConfig": self.client_config(format::webhook_service, &hook.path()),
            "failurePolicy": if hook.fails_open { "Ignore" } else { "Fail" },
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "namespaceSelector": self.namespace_selector(&hook.kind),
            "objectSelector": LabelSelector::from(parse_labels(&hook.selector).unwrap_or_default()),
            "rules": [{
                "apiGroups": [resource.group],
                "apiVersions": [resource.version],
                "resources": [resource.plural],
                "operations": operations,
            }],
        })
    }

    fn namespace_selector(&self, kind: &Kind) -> Value {
        let names =
            |operator, names| json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": names});
        let mut all = Vec::new();
        if let Extent::Named(watched) = &self.extent {
            all.push(names("In", json!(watched)));
        }
        // Or else a webhook that is down could keep its own Pods, or the cluster's, from coming up.
        if kind.is_built_in() && self.url.is_none() {
            all.push(names("NotIn", json!(["kube-system", self.namespace])));
        }
        if all.is_empty() { json!({}) } else { json!({"matchExpressions": all}) }
    }

    /// A CRD's `spec.conversion`.
    pub(super) fn conversion(&self) -> Value {
        let client = self.client_config(format::conversion_service, conversion::PATH);
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}})
    }

    /// The definitions of the kinds that are converted. One whose versions do not fit is left to `Webhooks::check`.
    pub(crate) fn crds(&self, webhooks: &Webhooks) -> Vec<CustomResourceDefinition> {
        let mut crds: Vec<_> = webhooks.converters.iter().filter_map(|converter| converter.crd().ok()).collect();
        crds.iter_mut().for_each(|crd| crd.spec.conversion = serde_json::from_value(self.conversion()).ok());
        crds
    }
}
