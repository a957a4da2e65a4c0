//! A ServiceAccount, and the roles that give it permissions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::metadata;
use crate::{
    format,
    permission::{Permissions, Place, Target, Verbs},
    scope::Extent,
};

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

    /// A role for each place, and its binding. It is called `name` where `extent` is watched.
    pub(crate) fn roles(&self, name: &str, extent: &Extent, permissions: &Permissions) -> Vec<Value> {
        let mut objects = Vec::new();
        for (place, targets) in &permissions.0 {
            let name = match place {
                // The operator's own namespace may be a watched one too, and a chart cannot know.
                Place::Home => format!("{name}-internal"),
                Place::Namespace(this) if extent.watches().flatten().any(|watched| watched == this) => name.to_owned(),
                _ => format::installation(name, extent),
            };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installations_that_watch_different_namespaces_share_no_role() {
        let names = |extent: Extent| {
            let (mut permissions, watched) = (Permissions::default(), extent.watches().flatten().chain(["vault"]));
            let places: Vec<_> = watched.map(|name| Place::Namespace(name.into())).chain([Place::Cluster]).collect();
            permissions.grant(&places, &Target { group: "".into(), resource: "pods".into(), name: None }, &["get"]);
            let roles = Account { name: "op", namespace: "home" }.roles("op", &extent, &permissions);
            roles.iter().step_by(2).map(|role| role["metadata"]["name"].clone()).collect::<Vec<_>>()
        };
        assert_eq!(names(Extent::Named(["a".into(), "b".into()].into())), ["op.a", "op", "op", "op.a"]);
        assert_eq!(names(Extent::All), ["op", "op"]);
    }
}
