//! The ways in which a pass can look at one object.

use std::sync::Arc;

use crate::{
    apply::{fields, health},
    kind::Kind,
    object::{Object, View},
};

/// Whether a user's projection gives different values for two versions of an object.
pub(crate) type Differs = Arc<dyn Fn(&View<'_>, &View<'_>) -> bool + Send + Sync>;

/// A part of an object. Every lens also sees whether it exists, its UID, and whether it is being deleted.
#[derive(Clone)]
pub(crate) enum Lens {
    /// Everything that a reader can see.
    Whole,
    /// The generation, or everything for a kind that has none.
    Generation,
    /// Nothing more.
    Existence,
    /// Whose it is.
    Ownership,
    /// Its health verdict.
    Health,
    /// The same for a Deployment that was seen ready, and stays so through an annotation that raises its generation.
    Rollout,
    /// Whose it is, and the fields that this manager applied, with their values.
    Fields(Arc<str>),
    /// A value computed by the user.
    Projection(Differs),
    /// What another lens sees, of the changes that a user's filter lets through.
    Filtered(Arc<(Self, Differs)>),
}

impl Lens {
    pub(crate) fn filtered(self, counts: Differs) -> Self {
        Self::Filtered(Arc::new((self, counts)))
    }

    /// For a pass that has asked whether an object is ready, and was given this answer.
    pub(crate) fn health(kind: &Kind, is_ready: bool) -> Self {
        if is_ready && kind.name() == ("apps", "Deployment") { Self::Rollout } else { Self::Health }
    }

    pub(crate) fn differs(&self, old: Option<&View<'_>>, new: Option<&View<'_>>) -> bool {
        let (Some(old), Some(new)) = (old, new) else { return old.is_some() != new.is_some() };
        if old.is_stub() || new.is_stub() || old.uid != new.uid || old.is_deleting() != new.is_deleting() {
            return true;
        }
        match self {
            Self::Generation if old.generation.is_some() => old.generation != new.generation,
            Self::Whole | Self::Generation => !old.reads_as(new),
            Self::Existence => false,
            Self::Ownership => old.controlled_by != new.controlled_by || old.claim != new.claim,
            _ if old.is_head() || new.is_head() => !old.reads_as(new),
            Self::Health => !old.reads_as(new) && health::of(old) != health::of(new),
            Self::Rollout => !old.reads_as(new) && health::rollout_differs(old, new),
            Self::Fields(manager) => Self::Ownership.differs(Some(old), Some(new)) || fields::differ(manager, old, new),
            Self::Projection(differs) => !old.reads_as(new) && differs(old, new),
            Self::Filtered(filtered) => {
                let ((lens, counts), sees) = (&**filtered, |lens: &Self| lens.differs(Some(old), Some(new)));
                sees(lens) && (sees(&Self::Ownership) || counts(old, new))
            }
        }
    }

    /// [`differs`](Self::differs) for a single comparison, where no decoding is shared.
    pub(crate) fn tells_apart(&self, kind: &Kind, old: Option<&Arc<Object>>, new: Option<&Arc<Object>>) -> bool {
        let [old_view, new_view] = [old, new].map(|object| object.map(|object| View::new(kind, object)));
        // The echo of a write takes the place of its response.
        let is_echo = old.zip(new).is_some_and(|(old, new)| !new.is_stub() && old.is(new));
        old.map(Arc::as_ptr) != new.map(Arc::as_ptr) && !is_echo && self.differs(old_view.as_ref(), new_view.as_ref())
    }

    /// Whether both are known to see the same. A filter is looked through, since a kind has the same in every pass.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fields(a), Self::Fields(b)) => a == b,
            (Self::Projection(a), Self::Projection(b)) => Arc::ptr_eq(a, b),
            (Self::Filtered(filtered), other) | (other, Self::Filtered(filtered)) => filtered.0.is(other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// A set of objects, and how closely a pass looked at them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SetLens {
    pub(crate) query: crate::cache::Query,
    pub(crate) depth: Depth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Which objects belong.
    Membership,
    /// Which objects belong, and all of each.
    Members,
    /// The same, for a user's mapper: an existing object that comes to belong is news even if the pass made it so.
    Mapped,
}

impl SetLens {
    /// Compares one key's member on either side of a change, where `None` is no member.
    pub(crate) fn differs(&self, old: Option<&Arc<Object>>, new: Option<&Arc<Object>>) -> bool {
        match (old, new) {
            (Some(old), Some(new)) if self.depth == Depth::Membership => old.uid != new.uid,
            (Some(old), Some(new)) => !Arc::ptr_eq(old, new) && !old.is(new) && !old.reads_as(new),
            _ => old.is_some() != new.is_some(),
        }
    }
}
