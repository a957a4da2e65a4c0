//! Whose an object is, and the marks that say so.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    format,
    json::{Editable, items},
    kind::Kind,
    object::{Claim, Key, Object, Origin},
};

/// The primary that a child is made for.
pub(crate) struct Owner<'a> {
    pub(crate) controller: &'a str,
    pub(crate) kind: &'a Kind,
    pub(crate) object: &'a Object,
    /// Whether the child is in the primary's cluster.
    pub(crate) same_cluster: bool,
}

const REFERENCES: &str = "ownerReferences";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference<'a> {
    api_version: &'a str,
    kind: &'a str,
    name: &'a str,
    uid: &'a str,
    controller: bool,
    block_owner_deletion: bool,
}

impl Owner<'_> {
    /// Whether an owner reference works from `child`. It cannot leave a namespace or a cluster.
    pub(crate) fn reaches(&self, child: &Key) -> bool {
        self.same_cluster && self.object.key.namespace().is_none_or(|namespace| child.namespace() == Some(namespace))
    }

    /// Marks `body` as this primary's child.
    pub(crate) fn claim(&self, body: &mut Editable, child: &Key, origin: Origin) {
        let annotations = body.map_at(&["metadata", "annotations"]);
        // A body built from a copy of some child must not carry that child's marks.
        for mark in [format::ORIGIN, format::PRIMARY, format::REWRITES, format::TOOK_OVER] {
            annotations.remove(mark);
        }
        crate::workflow::mark_child(annotations);
        annotations.set(format::CLAIM, &Claim::annotation(self.controller, &self.object.uid, child));
        origin.annotation().inspect(|origin| annotations.set(format::ORIGIN, origin));
        if !self.reaches(child) {
            return annotations.set(format::PRIMARY, self.object.key.as_str());
        }

        let ours = Reference {
            api_version: &self.kind.resource.api_version,
            kind: &self.kind.resource.kind,
            name: self.object.key.name(),
            uid: &self.object.uid,
            controller: true,
            block_owner_deletion: true,
        };
        let metadata = body.map_at(&["metadata"]);
        let Some(listed) = metadata.remove(REFERENCES) else { return metadata.set(REFERENCES, &[ours]) };
        let mut references: Vec<Value> = items(&listed.to_value()).into();
        match references.iter_mut().find(|reference| reference["uid"] == ours.uid) {
            Some(reference) => *reference = json!(ours),
            None => references.push(json!(ours)),
        }
        metadata.set(REFERENCES, &references);
    }

    /// What `object` is to this primary. Being ours takes both the primary's UID and the controller's name, but each
    /// is on the object twice, so that no single edit can disown it.
    pub(crate) fn standing(&self, object: &Object) -> Standing {
        let uid = &*self.object.uid;
        let applied = || object.is_applied_by(&format::child_manager(self.controller));
        match (object.controlled_by.as_deref(), object.claim.as_deref()) {
            (Some(owner), _) if owner != uid => Standing::Taken,
            (Some(_), Some(claim)) if *claim.controller == *self.controller => Standing::Ours,
            (Some(_), Some(_)) => Standing::Taken,
            (Some(_), None) if applied() => Standing::Ours,
            (None, Some(claim)) if *claim.controller == *self.controller && *claim.owner == *uid => {
                if claim.tethered && !self.reaches(&object.key) { Standing::Ours } else { Standing::Stripped }
            }
            (None, Some(claim)) if claim.tethered => Standing::Taken,
            (None, None) if applied() && self.could_have_made(object) => Standing::Stripped,
            _ => Standing::Stranger,
        }
    }

    /// For an object whose marks a replace may have wiped. One that is older than the primary was made for an earlier
    /// one, and one with the claim of another object is a copy.
    fn could_have_made(&self, object: &Object) -> bool {
        let metadata = object.metadata();
        metadata.created >= self.object.metadata().created && !metadata.annotations.contains_key(format::CLAIM)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Ours,
    /// Ours, but without its owner reference or the annotation that stands in for one. That is drift, unless the
    /// primary is being deleted and has orphaned it.
    Stripped,
    /// Nobody's, and so open to adoption.
    Stranger,
    /// Another owner's, or another controller's.
    Taken,
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::{Standing::*, *};

    /// The standing of `namespace/child` with the primary `home/primary`, whose UID is `me` and controller `pages`.
    fn standing(namespace: &str, reference: Option<&str>, claim: Option<&str>, applied_in: Option<u32>) -> Standing {
        let created = |year: u32| format!("{year}-01-01T00:00:00Z");
        let primary = json!({"name": "primary", "namespace": "home", "uid": "me", "creationTimestamp": created(2020)});
        let entry = json!({"manager": "trimtab/pages", "operation": "Apply", "fieldsV1": {}});
        let mut child = json!({
            "name": "child",
            "namespace": namespace,
            "creationTimestamp": applied_in.map(created),
            "ownerReferences": reference.map(|uid| json!([{"uid": uid, "controller": true}])),
            "annotations": claim.map_or(json!({}), |claim| json!({format::CLAIM: format!("{claim}:{namespace}/child")})),
            "managedFields": applied_in.map(|_| [entry]),
        });
        if namespace == "away" {
            child["annotations"][format::PRIMARY] = "home/primary".into();
        }
        let [primary, child] = [primary, child].map(|metadata| Object::from_value(&json!({ "metadata": metadata })));
        Owner { controller: "pages", kind: &Kind::of::<ConfigMap>(), object: &primary, same_cluster: true }
            .standing(&child)
    }

    #[test]
    fn a_child_survives_the_loss_of_its_marks() {
        assert_eq!(standing("home", Some("me"), Some("pages:me"), None), Ours);
        assert_eq!(standing("home", Some("me"), None, Some(2020)), Ours);
        assert_eq!(standing("home", Some("me"), Some("pages:before-a-restore"), None), Ours);
        assert_eq!(standing("away", None, Some("pages:me"), None), Ours);
        assert_eq!(standing("home", None, Some("pages:me"), None), Stripped);
        assert_eq!(standing("home", None, None, Some(2020)), Stripped);
    }

    #[test]
    fn neither_the_owner_nor_the_controller_alone_makes_a_child() {
        assert_eq!(standing("home", Some("me"), None, None), Stranger);
        assert_eq!(standing("home", None, Some("pages:earlier"), Some(2020)), Stranger);
        assert_eq!(standing("home", None, None, Some(2019)), Stranger);
        assert_eq!(standing("home", Some("me"), Some("other:me"), None), Taken);
        assert_eq!(standing("home", Some("other"), Some("pages:me"), Some(2020)), Taken);
        assert_eq!(standing("away", None, Some("pages:other"), Some(2020)), Taken);
    }
}
