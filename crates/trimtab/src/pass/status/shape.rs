//! Which of the conventional status fields a kind has.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Map, Value, json};

use crate::json::items;

/// What the framework may put in a primary's status. The default is nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct StatusShape {
    pub(super) observed_generation: bool,
    pub(super) ready: bool,
    /// The fields of a condition that the schema lacks, which the server would drop on every write.
    pub(super) not_in_conditions: Vec<&'static str>,
    /// Zero values for the fields without which the server accepts no status at all.
    pub(super) required: Map<String, Value>,
}

impl StatusShape {
    pub(crate) fn of(crd: &CustomResourceDefinition, version: &str) -> Self {
        let version = crd.spec.versions.iter().find(|served| served.name == version);
        let version = serde_json::to_value(version).unwrap_or_default();
        if version["subresources"]["status"].is_null() {
            return Self::default();
        }
        let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"];
        let condition = &status["properties"]["conditions"]["items"];
        let in_condition = |field| has(status, "conditions") && (condition.is_null() || has(condition, field));
        let optional = ["reason", "message", "lastTransitionTime", "observedGeneration"];
        Self {
            observed_generation: has(status, "observedGeneration"),
            ready: in_condition("type") && in_condition("status"),
            not_in_conditions: optional.into_iter().filter(|field| !in_condition(field)).collect(),
            required: required(status),
        }
    }

    /// For a kind whose schema is unknown, on the user's word.
    pub(crate) fn conventional() -> Self {
        Self { observed_generation: true, ready: true, ..Self::default() }
    }

    /// For a controller that leaves `Ready` and `observedGeneration` to another.
    pub(crate) fn left_to_another(self) -> Self {
        Self { observed_generation: false, ready: false, ..self }
    }

    pub(crate) fn keeps_ready(&self) -> bool {
        self.ready
    }

    pub(super) fn keeps_anything(&self) -> bool {
        self.ready || self.observed_generation
    }
}

fn has(schema: &Value, field: &str) -> bool {
    !schema["properties"][field].is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true
}

fn required(schema: &Value) -> Map<String, Value> {
    let names = items(&schema["required"]).iter().filter_map(Value::as_str);
    names.map(|name| (name.to_owned(), zero(&schema["properties"][name]))).collect()
}

fn zero(schema: &Value) -> Value {
    let given = [&schema["default"], &schema["enum"][0]].into_iter().find(|value| !value.is_null());
    given.cloned().unwrap_or_else(|| match schema["type"].as_str() {
        Some("string") => json!(""),
        Some("boolean") => json!(false),
        Some("array") => json!([]),
        Some("object") => required(schema).into(),
        _ => json!(0),
    })
}
