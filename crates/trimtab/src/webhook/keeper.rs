//! Keeping issued certificates in the Secret that the replicas share, and in every `caBundle`.
//!
//! Every replica does this, leader or not, since none could sync a converted kind before it is done. Each write is
//! conditional on what was read, so of two that race, one wins and the other reads again.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use super::{Registration, Webhooks, issued::Issued, tls::Identity};
use crate::{
    Error, Result,
    api::{Api, Request},
    format,
    json::{self, items, map_at},
    kind::Kind,
    object::Key,
};

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Keeper {
    registration: Registration,
    configurations: Vec<(Kind, Value)>,
    crds: Vec<String>,
    lifetime: Duration,
    /// As last stored. If the Secret is deleted it is made again from this, and no request fails.
    issued: Issued,
}

impl Keeper {
    pub(super) fn new(registration: Registration, webhooks: &Webhooks) -> Self {
        Self {
            configurations: registration.configurations(webhooks),
            crds: webhooks.converters.iter().map(|converter| converter.name().to_owned()).collect(),
            registration,
            lifetime: webhooks.serving.lifetime,
            issued: Issued::default(),
        }
    }

    pub(super) async fn round(&mut self, api: &Api, identity: &Identity) -> Result<()> {
        let (hosts, now) = (self.registration.hosts(), SystemTime::now());
        let shared = self.share(api, &hosts, now).await;
        if let Some(served) = self.issued.to_serve(&hosts, now) {
            identity.present(served.certificate.as_bytes(), served.key.as_bytes())?;
        }
        shared?;

        let bundle = Value::from(BASE64_STANDARD.encode(self.issued.bundle()));
        let mut outcome = Ok(());
        for name in &self.crds {
            outcome = outcome.and(self.publish_in_crd(api, name, &bundle).await);
        }
        for (kind, wanted) in &self.configurations {
            outcome = outcome.and(self.publish_in_configuration(api, kind, wanted, &bundle).await);
        }
        outcome
    }

    async fn share(&mut self, api: &Api, hosts: &[String], now: SystemTime) -> Result<()> {
        let Registration { operator, namespace, .. } = &self.registration;
        let (key, mut issued) = (Key::new(Some(namespace), &format::webhook_secret(operator)), Issued::default());
        let plan = |secret: &Value| {
            let text = secret["data"][format::WEBHOOK_CERTIFICATES].as_str();
            let stored = text.and_then(|text| serde_json::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok());
            issued = stored.clone().unwrap_or_else(|| self.issued.clone());
            issued.renew(hosts, self.lifetime, now)?;
            let text = BASE64_STANDARD.encode(serde_json::to_vec(&issued)?);
            Ok((stored.as_ref() != Some(&issued)).then(|| json!({"data": {format::WEBHOOK_CERTIFICATES: text}})))
        };
        edit(api, &Kind::of::<Secret>(), &key, plan).await?;
        self.issued = issued;
        Ok(())
    }

    async fn publish_in_crd(&self, api: &Api, name: &str, bundle: &Value) -> Result<()> {
        let (kind, key) = (Kind::of::<CustomResourceDefinition>(), Key::new(None, name));
        let plan = |crd: &Value| {
            let (stored, mut wanted) = (&crd["spec"]["conversion"], self.registration.conversion());
            // An operator that is started by hand must not take the conversions away from the one that is installed.
            if crd.is_null() || (self.registration.url.is_none() && !holds(stored, &wanted)) {
                return Err(self.unregistered(&kind, &key));
            }
            wanted["webhook"]["clientConfig"]["caBundle"] = bundle.clone();
            let patch = json::merge_patch(stored, &wanted).filter(|_| !holds(stored, &wanted));
            Ok(patch.map(|patch| match self.registration.url {
                Some(_) => json!({"spec": {"conversion": patch}}),
                None => json!({"spec": {"conversion": wanted}}),
            }))
        };
        edit(api, &kind, &key, plan).await
    }

    /// Behind a Service, all but the bundle belongs to whoever applies the manifests.
    async fn publish_in_configuration(&self, api: &Api, kind: &Kind, wanted: &Value, bundle: &Value) -> Result<()> {
        let key = Key::new(None, wanted["metadata"]["name"].as_str().unwrap_or_default());
        let plan = |stored: &Value| {
            let mut entries = match self.registration.url {
                Some(_) => items(&wanted["webhooks"]).to_vec(),
                None if stored.is_null() => return Err(self.unregistered(kind, &key)),
                None => items(&stored["webhooks"]).to_vec(),
            };
            for entry in &mut entries {
                map_at(entry, &["clientConfig"]).insert("caBundle".into(), bundle.clone());
            }
            Ok(Some(json!({"webhooks": entries})).filter(|patch| !holds(stored, patch)))
        };
        edit(api, kind, &key, plan).await
    }

    fn unregistered(&self, kind: &Kind, key: &Key) -> Error {
        let namespace = &self.registration.namespace;
        Error::retry(format_args!(
            "no {kind} {key} names this operator's Service in {namespace}: apply its manifests, or give a webhook URL"
        ))
    }
}

/// Stores the merge patch that `plan` makes of the object, which is null if there is none.
async fn edit(api: &Api, kind: &Kind, key: &Key, mut plan: impl FnMut(&Value) -> Result<Option<Value>>) -> Result<()> {
    let mut tries = 0..3;
    loop {
        let stored: Value = match api.fetch_now(&Request::get(kind, key).within(PATIENCE)).await {
            Err(error) if error.is_absence_of(key) => Value::Null,
            answer => serde_json::from_slice(&answer.map_err(|error| error.about("get", kind, key))?)?,
        };
        let Some(mut body) = plan(&stored)? else { return Ok(()) };
        body["metadata"] = json!({"name": key.name(), "resourceVersion": stored["metadata"]["resourceVersion"]});
        let request = if stored.is_null() {
            Request::list(kind, key.namespace()).sending(Method::POST, "application/json", body.to_string())
        } else {
            Request::get(kind, key).sending(Method::PATCH, "application/merge-patch+json", body.to_string())
        };
        match api.fetch_now(&request.param("fieldManager", format::OWN_MANAGER).within(PATIENCE)).await {
            Err(error) if error.code() == Some(409) && tries.next().is_some() => {}
            answer => return answer.map(drop).map_err(|error| error.about("write", kind, key)),
        }
    }
}

/// Whether `stored` is `wanted`, but for the defaults that the server has added.
fn holds(stored: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) if fields.is_empty() => json::is_empty(stored),
        Value::Object(fields) => fields.iter().all(|(name, wanted)| holds(&stored[name], wanted)),
        Value::Array(all) => {
            all.len() == items(stored).len() && items(stored).iter().zip(all).all(|(s, w)| holds(s, w))
        }
        _ => stored == wanted,
    }
}
