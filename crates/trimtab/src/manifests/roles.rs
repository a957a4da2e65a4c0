//! A ServiceAccount, and the roles that give it permissions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::metadata;
use crate::permission::{Permissions, Place, Target, Verbs};

const GROUP: &str = "rbac.authorization.k8s.io";
const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

/// The ServiceAccount of an operator, which bears its name.
pub(crate) struct Account<'a> {
    pub(crate) name: &'a str,
    pub(crate) namespace: &'a str,
}

impl Account<'_> {
    pub(super) fn object(&self) -> Value {
        let metadata = metadata(self.name, self.name, Some(self.namespace));
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    }

    /// A role called `name` for each place, and its binding.
    pub(crate) fn roles(&self, name: &str, permissions: &Permissions) -> Vec<Value> {
        let mut objects = Vec::new();
        for (place, targets) in &permissions.0 {
            // The operator's own namespace may be a watched one too, and a chart cannot know.
            let name = if *place == Place::Home { format!("{name}-internal") } else { name.to_owned() };
            let kind = if *place == Place::Cluster { "ClusterRole" } else { "Role" };
            let metadata = metadata(self.name, &name, place.namespace(self.namespace));
            objects
                .push(json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "rules": rules(targets)}));
            objects.push(json!({
                "apiVersion": API_VERSION,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}],
            }));
        }
        objects
    }
}

/// Resources that differ in nothing else share a rule.
fn rules(targets: &BTreeMap<Target, Verbs>) -> Vec<Value> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (Target { group, resource, name }, verbs) in targets {
        alike.entry((group, name, verbs)).or_default().push(resource);
    }
    let rule = |((group, name, verbs), resources): ((_, &Option<_>, _), _)| {
        let mut rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        if let Some(name) = name {
            rule["resourceNames"] = json!([name]);
        }
        rule
    };
    alike.into_iter().map(rule).collect()
}
