//! What webhooks add to an operator's manifests and to its role.

use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use crate::{
    Error, Operator, Result, format,
    json::{items, map_at},
    kind::Kind,
    manifests::{labels, metadata},
    permission::{Permissions, Place, Target},
};

const POD: [&str; 3] = ["spec", "template", "spec"];
/// A Pod is told to stop before the API server has heard that it left the Service.
const LINGER_SECONDS: u64 = 5;

impl Operator {
    pub(crate) fn permit_webhooks(&self, permissions: &mut Permissions) {
        let (webhooks, serving) = (&self.webhooks, &self.webhooks.serving);
        if webhooks.is_empty() || serving.addresses.is_empty() || serving.folder.is_some() {
            return;
        }
        let (home, secrets) = ([Place::or_home(serving.namespace.as_deref())], Target::of(&Kind::of::<Secret>()));
        permissions.grant(&home, &secrets, &["create"]);
        permissions.grant(&home, &secrets.named(format::webhook_secret(&self.name)), &["get", "patch"]);

        let crds = Target::of(&Kind::of::<CustomResourceDefinition>());
        for converter in &webhooks.converters {
            permissions.grant(&[Place::Cluster], &crds.named(converter.name()), &["get", "patch"]);
        }
        for (kind, configuration) in self.registration("").configurations(webhooks) {
            let (all, name) = (Target::of(&kind), configuration["metadata"]["name"].as_str().unwrap_or_default());
            permissions.grant(&[Place::Cluster], &all.named(name), &["get", "patch"]);
            if serving.url.is_some() || serving.is_loopback() {
                permissions.grant(&[Place::Cluster], &all, &["create"]);
            }
        }
    }

    /// `objects` are the manifests so far, and end with the Deployment.
    pub(crate) fn install_webhooks(&self, objects: &mut Vec<Value>, namespace: &str) -> Result<()> {
        let (webhooks, serving) = (&self.webhooks, &self.webhooks.serving);
        let Some(address) = serving.addresses.first().filter(|_| !webhooks.is_empty()) else { return Ok(()) };
        let registration = self.registration(namespace);
        if serving.is_loopback() || address.port() == 0 {
            return Err(Error::terminal("the API server cannot reach webhooks there: give only a port, as in :9443"));
        }
        if registration.namespace != namespace {
            return Err(Error::terminal("the webhooks' namespace must be the one that the operator is installed in"));
        }
        objects.last_mut().into_iter().for_each(|deployment| self.fit_pods(deployment, address.port()));

        if serving.url.is_none() {
            let admission = (!webhooks.hooks.is_empty()).then(|| (format::webhook_service(&self.name), false));
            let conversion = (!webhooks.converters.is_empty()).then(|| (format::conversion_service(&self.name), true));
            for (name, unready_too) in admission.into_iter().chain(conversion) {
                let ports = [json!({"name": "webhooks", "port": 443, "targetPort": "webhooks"})];
                objects.push(json!({
                    "apiVersion": "v1",
                    "kind": "Service",
                    "metadata": metadata(&self.name, &name, Some(namespace)),
                    "spec": {"selector": labels(&self.name), "ports": ports, "publishNotReadyAddresses": unready_too},
                }));
            }
        }
        for (_, mut configuration) in registration.configurations(webhooks) {
            configuration["metadata"]["labels"] = labels(&self.name);
            self.ask_for_bundle(&mut configuration, namespace);
            objects.push(configuration);
        }
        for crd in objects.iter_mut().filter(|object| object["kind"] == "CustomResourceDefinition") {
            if webhooks.converters.iter().any(|converter| crd["metadata"]["name"] == converter.name()) {
                crd["spec"]["conversion"] = registration.conversion();
                self.ask_for_bundle(crd, namespace);
            }
        }
        Ok(())
    }

    fn fit_pods(&self, deployment: &mut Value, port: u16) {
        let pod = POD.iter().fold(deployment, |parent, field| &mut parent[field]);
        let grace = &mut pod["terminationGracePeriodSeconds"];
        *grace = grace.as_u64().unwrap_or_default().saturating_add(LINGER_SECONDS).into();
        let container = &mut pod["containers"][0];
        container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": LINGER_SECONDS}}});
        append(&mut container["ports"], json!({"name": "webhooks", "containerPort": port}));

        if let Some(folder) = &self.webhooks.serving.folder {
            let (name, path) = ("webhook-certificate", folder.to_string_lossy());
            append(&mut container["volumeMounts"], json!({"name": name, "mountPath": path, "readOnly": true}));
            let secret = json!({"secretName": format::webhook_secret(&self.name)});
            append(&mut pod["volumes"], json!({"name": name, "secret": secret}));
        }
    }

    /// With a certificate from files, cert-manager fills in the `caBundle` if there is a Certificate of this name.
    fn ask_for_bundle(&self, object: &mut Value, namespace: &str) {
        if self.webhooks.serving.folder.is_some() {
            let certificate = format!("{namespace}/{}", format::webhook_secret(&self.name));
            let annotations = map_at(object, &["metadata", "annotations"]);
            annotations.insert("cert-manager.io/inject-ca-from".into(), certificate.into());
        }
    }
}

fn append(list: &mut Value, item: Value) {
    *list = items(list).iter().cloned().chain([item]).collect();
}
