//! The ways to look at an object, each said twice: as the engine's lens, and as what the oracles take it to show.

use std::sync::Arc;

use kube::core::{Expression, Selector};

use super::state::{HOME, MANAGER, Name, PAGES, State, THINGS};
use crate::{
    cache::{IndexId, Indexer, Query, Term},
    engine::Engine,
    interest::{Depth, Lens},
    kind::KindId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gaze {
    Whole,
    Generation,
    Existence,
    Phase,
    Applied,
    /// The oracles take a look at a set for a look at each name that could belong to it.
    Member(Set, Depth),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Set {
    Pages,
    ThingsAtHome,
    Labelled,
    Targeting(Name),
}

impl Gaze {
    /// `state` with all that this gaze does not see left blank.
    pub(super) fn shows(self, name: Name, state: Option<State>) -> Option<State> {
        let state = state?;
        let identity = State { uid: state.uid, deleting: state.deleting, ..State::default() };
        let whole = State { version: 0, applied: false, ..state };
        Some(match self {
            Self::Member(set, _) if !set.holds(name, state) => return None,
            Self::Member(_, Depth::Membership) => State { deleting: false, ..identity },
            Self::Whole | Self::Member(..) => whole,
            Self::Generation => State { generation: state.generation, ..identity },
            Self::Existence => identity,
            Self::Phase => State { phase: state.phase, ..identity },
            Self::Applied if state.applied => State { spec: state.spec, applied: true, ..identity },
            // With no record of which fields are ours, any outside the status could be.
            Self::Applied => State { target: None, phase: 0, ..whole },
        })
    }

    pub(super) fn is_at_set(self) -> bool {
        matches!(self, Self::Member(..))
    }

    pub(super) fn lens(self) -> Lens {
        match self {
            Self::Whole => Lens::Whole,
            Self::Generation => Lens::Generation,
            Self::Existence => Lens::Existence,
            Self::Phase => Lens::Projection(Arc::new(|old, new| old.status()[1] != new.status()[1])),
            Self::Applied => Lens::Fields(MANAGER.into()),
            Self::Member(..) => unreachable!("a set is looked at through a query"),
        }
    }
}

impl Set {
    pub(super) fn kind(self) -> KindId {
        if self == Self::Pages { PAGES } else { THINGS }
    }

    fn holds(self, name: Name, state: State) -> bool {
        match self {
            Self::Pages => true,
            Self::ThingsAtHome => name.namespace() == HOME,
            Self::Labelled => state.labelled,
            Self::Targeting(page) => state.target == Some(page),
        }
    }

    pub(super) fn query<M: Default>(self, engine: &mut Engine<M>, by_target: IndexId) -> Query {
        let all = Query::all(self.kind());
        match self {
            Self::Pages => all,
            Self::ThingsAtHome => Query { namespace: Some(HOME.into()), ..all },
            Self::Labelled => Query {
                term: engine.cache_mut().narrowest_label(THINGS, [("tier".into(), "web".into())].into_iter()),
                labels: Selector::from(Expression::Equal("tier".into(), "web".into())),
                ..all
            },
            Self::Targeting(page) => Query::by_term(THINGS, Term { index: by_target, value: Some(key_of(page)) }),
        }
    }
}

/// Files a thing under the page that it targets. It serves as a mapper and as an index.
pub(super) fn by_target() -> Indexer {
    Indexer::Custom(Arc::new(|thing| {
        Some(thing.status()[0].as_u64().map(|page| key_of(Name::ALL[page as usize])).into_iter().collect())
    }))
}

fn key_of(page: Name) -> Arc<str> {
    page.address().key.as_str().into()
}
