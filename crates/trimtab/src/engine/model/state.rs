//! The few objects that the model has, as plain values that the oracles can compare.

use std::{
    fmt::{self, Write},
    sync::Arc,
};

use crate::{
    kind::{Address, KindId},
    object::{Key, Object},
};

/// The primaries of both controllers.
pub(super) const PAGES: KindId = KindId(0);
/// What the primaries share.
pub(super) const THINGS: KindId = KindId(1);

pub(super) const HOME: &str = "home";
pub(super) const MANAGER: &str = "trimtab/model";

/// `P` and `Q` are pages, and the others things.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Name {
    P,
    Q,
    A,
    B,
    C,
}

impl Name {
    pub(super) const ALL: [Self; 5] = [Self::P, Self::Q, Self::A, Self::B, Self::C];

    pub(super) fn all_of(kind: KindId) -> &'static [Self] {
        if kind == PAGES { &[Self::P, Self::Q] } else { &[Self::A, Self::B, Self::C] }
    }

    pub(super) fn of(key: &Key) -> Self {
        Self::ALL.into_iter().find(|name| key.as_str().ends_with(name.as_str())).unwrap()
    }

    pub(super) fn kind(self) -> KindId {
        if matches!(self, Self::P | Self::Q) { PAGES } else { THINGS }
    }

    pub(super) fn namespace(self) -> &'static str {
        if self == Self::C { "other" } else { HOME }
    }

    pub(super) fn address(self) -> Address {
        Address { kind: self.kind(), key: Key::new(Some(self.namespace()), self.as_str()) }
    }

    fn as_str(self) -> &'static str {
        ["P", "Q", "A", "B", "C"][self as usize]
    }
}

/// One version of one object.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct State {
    pub(super) uid: u32,
    pub(super) version: u32,
    pub(super) generation: u32,
    /// The field that an apply sets, and that a page's generation counts.
    pub(super) spec: u8,
    /// Whether our manager owns `spec`.
    pub(super) applied: bool,
    /// What selectors look at.
    pub(super) labelled: bool,
    /// The page that the mapper and the index give.
    pub(super) target: Option<Name>,
    /// What projections look at.
    pub(super) phase: u8,
    /// What only a whole read sees.
    pub(super) note: u8,
    pub(super) finalizer: bool,
    pub(super) deleting: bool,
}

impl State {
    /// The object as the real parser reads it. The status is `[target, phase]`.
    pub(super) fn object(&self, name: Name, version: &str) -> Arc<Object> {
        let Self { uid, generation, spec, phase, note, .. } = self;
        let (namespace, target) = (name.namespace(), self.target.map_or(-1, |page| page as i8));
        let mut json = String::with_capacity(400);
        _ = write!(json, r#"{{"metadata":{{"name":"{name:?}","namespace":"{namespace}","uid":"{uid}""#);
        _ = write!(json, r#","resourceVersion":"{version}","generation":{generation}"#);
        if self.applied {
            _ = write!(json, r#","managedFields":[{{"manager":"{MANAGER}","operation":"Apply","#);
            json.push_str(r#""fieldsV1":{"f:spec":{}}}]"#);
        }
        let optional = [
            (self.labelled, r#","labels":{"tier":"web"}"#),
            (self.finalizer, r#","finalizers":["a/b"]"#),
            (self.deleting, r#","deletionTimestamp":"now","deletionGracePeriodSeconds":0"#),
        ];
        json.extend(optional.into_iter().filter_map(|(present, member)| present.then_some(member)));
        _ = write!(json, r#"}},"spec":{spec},"note":{note},"status":[{target},{phase}]}}"#);
        Arc::new(serde_json::from_str(&json).unwrap())
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { uid, version, generation, spec, phase, note, .. } = self;
        write!(f, "uid {uid} at {version}: generation={generation} spec={spec} phase={phase} note={note}")?;
        self.target.iter().try_for_each(|page| write!(f, " target={page:?}"))?;
        let flags = [self.applied, self.labelled, self.finalizer, self.deleting];
        let mut flags = flags.into_iter().zip([" applied", " labelled", " finalizer", " deleting"]);
        flags.try_for_each(|(set, flag)| if set { f.write_str(flag) } else { Ok(()) })
    }
}

/// What a write asks for. Values are few, so that writes often change nothing, or change something back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    Create(State),
    Delete,
    Apply(u8),
    Spec(u8),
    Label(bool),
    Target(Option<Name>),
    Phase(u8),
    Note(u8),
    Finalizer(bool),
}

impl Edit {
    pub(super) fn any_creation(rng: &mut fastrand::Rng) -> Self {
        let (labelled, target, finalizer) = (rng.bool(), any_target(rng), rng.u8(..3) == 0);
        Self::Create(State { labelled, target, finalizer, ..State::default() })
    }

    pub(super) fn any_change(rng: &mut fastrand::Rng, deleting: bool) -> Self {
        match rng.u8(..10) {
            0..5 if deleting => Self::Finalizer(false),
            0..3 => Self::Delete,
            3 => Self::Finalizer(rng.bool()),
            4 => Self::Spec(rng.u8(..2)),
            5 => Self::Label(rng.bool()),
            6 | 7 => Self::Target(any_target(rng)),
            8 => Self::Phase(rng.u8(..2)),
            _ => Self::Note(rng.u8(..2)),
        }
    }

    pub(super) fn applied_to(self, mut state: State) -> State {
        match self {
            Self::Create(new) => state = new,
            Self::Delete => state.deleting = true,
            Self::Apply(spec) => (state.spec, state.applied) = (spec, true),
            Self::Spec(spec) => state.spec = spec,
            Self::Label(labelled) => state.labelled = labelled,
            Self::Target(target) => state.target = target,
            Self::Phase(phase) => state.phase = phase,
            Self::Note(note) => state.note = note,
            Self::Finalizer(held) => state.finalizer = held,
        }
        state
    }
}

fn any_target(rng: &mut fastrand::Rng) -> Option<Name> {
    [None, Some(Name::P), Some(Name::Q)][rng.usize(..3)]
}
