//! Asking the server which permissions are missing. Reviews are POSTs, but store nothing.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::api::authorization::v1::{ResourceRule, SelfSubjectAccessReview, SelfSubjectRulesReview};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Permissions, Place, Target};
use crate::{
    api::{Api, ApiError, Request},
    metrics::RequestMetrics,
};

const AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(10);
/// A review of rules needs a namespace. None can have this name, so only the cluster-wide rules hold there.
const NOWHERE: &str = "-";

impl Permissions {
    /// Those that `client` lacks, a line for each resource and place.
    pub(crate) async fn missing(self, client: kube::Client) -> Result<Vec<String>, ApiError> {
        let home = client.default_namespace().to_owned();
        let (api, mut missing) = (Api::new(client, AT_ONCE, RequestMetrics::default()), Self::default());
        for (place, targets) in self.0 {
            let namespace = place.namespace(&home);
            // One request vouches for all that RBAC allows. Only the rest is put to every authorizer, verb by verb.
            let rules = rules_in(&api, namespace.unwrap_or(NOWHERE)).await?;
            for (target, verbs) in targets {
                let doubted: Vec<_> =
                    verbs.into_iter().filter(|verb| !rules.iter().any(|rule| covers(rule, &target, verb))).collect();
                let asks: Vec<_> = doubted.iter().map(|verb| is_allowed(&api, namespace, &target, verb)).collect();
                let answers: Vec<_> = stream::iter(asks).buffered(AT_ONCE).try_collect().await?;
                for (verb, _) in doubted.iter().zip(answers).filter(|(_, allowed)| !allowed) {
                    missing.grant(std::slice::from_ref(&place), &target, &[verb]);
                }
            }
        }
        Ok(missing.describe(&home))
    }

    /// Lines such as `create, delete on ingresses.networking.k8s.io in shop`.
    pub(super) fn describe(&self, home: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for (place, targets) in &self.0 {
            let place = place.namespace(home).map_or("across the cluster".into(), |name| format!("in {name}"));
            for (target, verbs) in targets {
                let verbs = verbs.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
                lines.push(format!("{verbs} on {} {place}", target.describe()));
            }
        }
        lines
    }
}

impl Place {
    pub(crate) fn namespace<'a>(&'a self, home: &'a str) -> Option<&'a str> {
        match self {
            Self::Cluster => None,
            Self::Namespace(name) => Some(name),
            Self::Home => Some(home),
        }
    }
}

impl Target {
    fn parts(&self) -> (&str, &str) {
        self.resource.split_once('/').unwrap_or((&self.resource, ""))
    }

    fn describe(&self) -> String {
        let after = |lead: &str, part: &str| if part.is_empty() { String::new() } else { format!("{lead}{part}") };
        let ((plural, subresource), name) = (self.parts(), self.name.as_deref().unwrap_or_default());
        format!("{plural}{}{}{}", after(".", &self.group), after("/", subresource), after(" named ", name))
    }
}

fn covers(rule: &ResourceRule, target: &Target, verb: &str) -> bool {
    let has = |all: Option<&[String]>, one: &str| all.unwrap_or_default().iter().any(|it| it == one || it == "*");
    let names = rule.resource_names.as_deref().unwrap_or_default();
    has(Some(&rule.verbs), verb)
        && has(rule.api_groups.as_deref(), &target.group)
        && has(rule.resources.as_deref(), &target.resource)
        && (names.is_empty() || target.name.as_ref().is_some_and(|name| names.contains(name)))
}

async fn rules_in(api: &Api, namespace: &str) -> Result<Vec<ResourceRule>, ApiError> {
    let answer: SelfSubjectRulesReview = ask(api, "selfsubjectrulesreviews", json!({"namespace": namespace})).await?;
    Ok(answer.status.map(|status| status.resource_rules).unwrap_or_default())
}

async fn is_allowed(api: &Api, namespace: Option<&str>, target: &Target, verb: &str) -> Result<bool, ApiError> {
    let (resource, subresource) = target.parts();
    let spec = json!({"resourceAttributes": {
        "namespace": namespace,
        "verb": verb,
        "group": target.group,
        "resource": resource,
        "subresource": subresource,
        "name": target.name,
    }});
    let answer: SelfSubjectAccessReview = ask(api, "selfsubjectaccessreviews", spec).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

async fn ask<T: DeserializeOwned>(api: &Api, plural: &str, spec: Value) -> Result<T, ApiError> {
    let request = Request::at(format!("/apis/authorization.k8s.io/v1/{plural}")).within(PATIENCE);
    let request = request.sending(Method::POST, "application/json", json!({"spec": spec}).to_string());
    serde_json::from_slice(&api.fetch(request).await?).map_err(ApiError::broken)
}
