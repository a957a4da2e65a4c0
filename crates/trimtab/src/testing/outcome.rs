//! How a run ended, in a form that can be compared with another run's.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::survey::{Found, Survey};
use crate::format;

/// The ends of paths whose values tell how a state was reached, or are the server's choice.
const INCIDENTAL: &[&str] = &[
    ".metadata.resourceVersion",
    ".metadata.generation",
    ".deployment.kubernetes.io/revision",
    ".deprecated.daemonset.template.generation",
    format::REWRITES,
    ".spec.clusterIP",
    ".spec.clusterIPs[0]",
    ".nodePort",
];

/// The kind and the name.
type Id = (String, String);

/// Each object's values by their paths. `None` stands for any value.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    objects: BTreeMap<Id, BTreeMap<String, Option<String>>>,
    /// How many more of each kind there are, under names that change from run to run.
    nameless: BTreeMap<String, usize>,
}

impl Outcome {
    pub(super) fn of(survey: &Survey, namespace: &str) -> Self {
        let mut aliases = vec![(namespace.to_owned(), "<namespace>".to_owned())];
        aliases.extend(survey.found.iter().map(|found| (found.object.uid.to_string(), "<uid>".to_owned())));
        let general = |text: &str| aliases.iter().fold(text.to_owned(), |text, (this, any)| text.replace(this, any));

        let mut outcome = Self::default();
        for found in survey.found.iter().filter(|found| !is_made_by_kubernetes(found)) {
            let mut leaves = Vec::new();
            flatten(&found.json, String::new(), &mut leaves);
            let keeps_status = found.is_primary || !found.kind.is_built_in();
            leaves.retain(|(path, _)| {
                !INCIDENTAL.iter().any(|end| path.ends_with(end)) && (keeps_status || !path.starts_with(".status"))
            });
            let values = leaves.into_iter().map(|(path, value)| {
                let text = match value {
                    _ if path.ends_with(".observedGeneration") => {
                        if value.as_i64() == found.object.generation { "<current>" } else { "<earlier>" }.into()
                    }
                    Value::String(text) if text.parse::<Timestamp>().is_ok() => "<time>".into(),
                    _ if found.kind.is_secret() && path.starts_with(".data") => {
                        format!("<secret {}>", &format::digest(value.to_string().as_bytes())[..8])
                    }
                    _ => general(&value.to_string()),
                };
                (general(&path), Some(text))
            });
            let elsewhere = found.object.key.namespace().filter(|theirs| *theirs != namespace);
            let name = general(if elsewhere.is_some() { found.object.key.as_str() } else { found.object.key.name() });
            if outcome.objects.insert((found.kind.to_string(), name), values.collect()).is_some() {
                *outcome.nameless.entry(found.kind.to_string()).or_default() += 1;
            }
        }
        outcome
    }

    /// What two faultless runs have in common. The rest is random, such as a password or a generated name.
    pub(super) fn agreed_with(mut self, other: &Self) -> Self {
        self.objects.retain(|id, values| {
            let Some(others) = other.objects.get(id) else {
                *self.nameless.entry(id.0.clone()).or_default() += 1;
                return false;
            };
            for path in values.keys().chain(others.keys()).cloned().collect::<BTreeSet<_>>() {
                if values.get(&path) != others.get(&path) {
                    values.insert(path, None);
                }
            }
            true
        });
        self
    }

    /// How `actual` departs from this, a line for each way.
    pub(super) fn differences(&self, actual: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        for (id @ (kind, name), expected) in &self.objects {
            let Some(values) = actual.objects.get(id) else {
                lines.push(format!("{kind} {name} is missing"));
                continue;
            };
            for path in expected.keys().chain(values.keys()).collect::<BTreeSet<_>>() {
                let [wanted, found] =
                    [expected, values].map(|it| it.get(path).map_or(Some("absent"), Option::as_deref));
                if let Some((wanted, found)) = wanted.zip(found).filter(|(wanted, found)| wanted != found) {
                    lines.push(format!("{kind} {name}: {path} is {found}, and not {wanted}"));
                }
            }
        }
        let others: Vec<_> = actual.objects.keys().filter(|id| !self.objects.contains_key(id)).collect();
        let kinds = others.iter().map(|(kind, _)| kind).chain(self.nameless.keys()).chain(actual.nameless.keys());
        for kind in kinds.collect::<BTreeSet<_>>() {
            let names: Vec<_> = others.iter().filter(|id| id.0 == *kind).map(|id| id.1.as_str()).collect();
            let count = |outcome: &Self| outcome.nameless.get(kind).copied().unwrap_or(0);
            let (found, wanted) = (names.len() + count(actual), count(self));
            if found != wanted {
                lines.push(format!("{found} more of the kind {kind}, and not {wanted}: {}", names.join(", ")));
            }
        }
        lines
    }
}

/// How many of these there are depends on timing.
fn is_made_by_kubernetes(found: &Found) -> bool {
    let is_workload = |owner: &Value| owner["apiVersion"] == "apps/v1" || owner["apiVersion"] == "batch/v1";
    found.object.claim.is_none()
        && (found.owners().iter().any(is_workload)
            || found.kind.name().1 == "Event"
            || (found.kind.name() == ("", "ServiceAccount") && found.object.key.name() == "default"))
}

fn flatten<'a>(value: &'a Value, path: String, leaves: &mut Vec<(String, &'a Value)>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, field)| flatten(field, format!("{path}.{key}"), leaves)),
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                // Conditions are in the order in which they first came.
                let key = item["type"].as_str().filter(|_| path.ends_with(".conditions"));
                flatten(item, format!("{path}[{}]", key.map_or(at.to_string(), str::to_owned)), leaves);
            }
        }
        leaf => leaves.push((path, leaf)),
    }
}
