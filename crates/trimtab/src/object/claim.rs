//! The mark by which a controller knows its children.

use std::sync::Arc;

use ecow::EcoString;
use serde::Deserialize;

use super::{Key, Object};
use crate::kind::Kind;

/// Which controller made an object, and for which primary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) controller: EcoString,
    pub(crate) owner: Arc<str>,
    pub(crate) origin: Origin,
    /// Whether the child has the annotation that stands in for an owner reference.
    pub(crate) tethered: bool,
}

/// The call that made a child, which decides whether it may be pruned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Apply,
    Create,
    Once,
}

impl Claim {
    /// The value of the claim annotation. It names the child too, so that a copy of the child is nobody's.
    pub(crate) fn annotation(controller: &str, owner: &str, child: &Key) -> String {
        [controller, owner, child.as_str()].join(":")
    }

    pub(super) fn parse(claim: &str, origin: Option<&str>, tethered: bool, child: &Key) -> Option<Self> {
        let (controller, rest) = claim.split_once(':')?;
        let (owner, named) = rest.split_once(':')?;
        let origin = match origin {
            None => Origin::Apply,
            Some("once") => Origin::Once,
            // An origin from a later release gets the safest reading.
            Some(_) => Origin::Create,
        };
        (named == child.as_str()).then(|| Self { controller: controller.into(), owner: owner.into(), origin, tethered })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Owners {
    owner_references: Vec<OwnerReference>,
}

#[derive(Deserialize)]
struct OwnerReference {
    name: String,
    uid: String,
}

impl Object {
    pub(crate) fn origin(&self) -> Option<Origin> {
        self.claim.as_ref().map(|claim| claim.origin)
    }

    /// Whether deleting this child could destroy something that asking for it again would not bring back.
    pub(crate) fn can_hold_data(&self, kind: &Kind) -> bool {
        kind.can_hold_data() || self.origin() == Some(Origin::Once)
    }

    /// The name of the primary in its claim, if an owner reference gives it.
    pub(crate) fn claimant_name(&self) -> Option<String> {
        let uid = &*self.claim.as_ref()?.owner;
        let owners = self.body().metadata::<Owners>().owner_references;
        owners.into_iter().find(|owner| owner.uid == uid).map(|owner| owner.name)
    }
}

impl Origin {
    pub(crate) fn annotation(self) -> Option<&'static str> {
        match self {
            Self::Apply => None,
            Self::Create => Some("create"),
            Self::Once => Some("once"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_holds_only_on_the_object_it_names() {
        let child = Key::new(Some("shop"), "system:web");
        let text = Claim::annotation("pages", "1234", &child);
        assert_eq!(text, "pages:1234:shop/system:web");
        let claim = Claim { controller: "pages".into(), owner: "1234".into(), origin: Origin::Once, tethered: false };
        assert_eq!(Claim::parse(&text, Origin::Once.annotation(), false, &child), Some(claim));
        assert_eq!(Claim::parse(&text, None, false, &Key::new(Some("copy"), "system:web")), None);
    }
}
