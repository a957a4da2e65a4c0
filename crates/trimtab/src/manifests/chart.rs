//! The manifests as a Helm chart.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Install, to_yaml};
use crate::{Operator, Result, json::map_at};

const POD: &str = "/spec/template/spec";
const CONTAINER: &str = "/spec/template/spec/containers/0";

/// Each value of the chart: its name, the parent and the field in the Deployment that it sets, and what it is where the
/// Deployment has no such field.
const VALUES: &[(&str, &str, &str, &str)] = &[
    ("image", CONTAINER, "image", "null"),
    ("imagePullSecrets", POD, "imagePullSecrets", "[]"),
    ("replicas", "/spec", "replicas", "null"),
    ("resources", CONTAINER, "resources", "{}"),
    ("env", CONTAINER, "env", "[]"),
    ("volumes", POD, "volumes", "[]"),
    ("volumeMounts", CONTAINER, "volumeMounts", "[]"),
    ("podAnnotations", "/spec/template/metadata", "annotations", "{}"),
    ("podSecurityContext", POD, "securityContext", "{}"),
    ("nodeSelector", POD, "nodeSelector", "{}"),
    ("tolerations", POD, "tolerations", "[]"),
    ("affinity", POD, "affinity", "{}"),
];

/// The text of each file, by its path in the chart's folder.
pub(crate) struct Chart(pub(crate) BTreeMap<&'static str, String>);

impl Chart {
    pub(crate) fn of(operator: &Operator, install: Install) -> Result<Self> {
        // Random, so that no text of the user's can pass for a placeholder.
        let mark = format!("x{:016x}", fastrand::u64(..));
        let namespace = format!("{mark}-namespace");
        let objects = operator.manifests(&Install { namespace: namespace.clone(), ..install })?;
        let (mut crds, mut objects): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| object["kind"] == "CustomResourceDefinition");

        // They are templates, since Helm never upgrades those in `crds/`. Deleting one would delete all its objects.
        for crd in &mut crds {
            map_at(crd, &["metadata", "annotations"]).insert("helm.sh/resource-policy".into(), "keep".into());
        }
        let mut values = Map::new();
        for deployment in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
            for (name, parent, field, empty) in VALUES {
                let Some(Value::Object(parent)) = deployment.pointer_mut(parent) else { continue };
                let present = parent.insert((*field).into(), format!("{mark}-{name}-value").into());
                values.insert((*name).into(), present.map_or_else(|| serde_json::from_str(empty), Ok)?);
            }
        }

        let template = |objects: &[Value]| -> Result<String> {
            let text = to_yaml(objects)?.replace("{{", r#"{{ "{{" }}"#);
            // Unquoted, a namespace such as `123` would be a number.
            let text = text.replace(&format!(" {namespace}\n"), " {{ .Release.Namespace | quote }}\n");
            Ok(values.keys().fold(text.replace(&namespace, "{{ .Release.Namespace }}"), |text, name| {
                text.replace(&format!("{mark}-{name}-value"), &format!("{{{{ .Values.{name} | toJson }}}}"))
            }))
        };
        let description = format!("The {} operator", operator.name);
        let about = json!({"apiVersion": "v2", "name": operator.name, "version": "0.1.0", "description": description});
        Ok(Self(BTreeMap::from([
            ("Chart.yaml", serde_saphyr::to_string(&about)?),
            ("values.yaml", serde_saphyr::to_string(&values)?),
            ("templates/crds.yaml", template(&crds)?),
            ("templates/operator.yaml", template(&objects)?),
        ])))
    }
}

#[cfg(all(test, feature = "webhooks"))]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;
    use crate::webhook::Webhook;

    #[test]
    fn the_namespace_is_quoted_in_a_list_too() {
        let operator = Operator::new("a").webhook(Webhook::validating(async |_: Pod, _| Ok(())));
        let (namespace, image, args) = Default::default();
        let install = Install { namespace, image, args, replicas: 1, probe_port: None, metrics_port: None };
        let text = &Chart::of(&operator, install).unwrap().0["templates/operator.yaml"];
        assert!(text.contains("- {{ .Release.Namespace | quote }}\n"), "{text}");
    }
}
