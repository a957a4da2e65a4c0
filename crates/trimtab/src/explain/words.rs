//! The engine's terms in a reader's.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Deed, Outcome, Subject,
    document::{Cell, Span, Tone, plain},
};
use crate::{
    apply::health::{self, Health},
    cache::{Cache, Query, Term},
    engine::{Glimpse, Position},
    interest::{Depth, Lens, SetLens},
    kind::{Address, Kind},
    object::{Object, View},
    pass::Memory,
    queue::Cause,
};

pub(super) fn span_of_time(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

impl Outcome {
    pub(super) fn words(self) -> (Tone, &'static str) {
        match self {
            Self::Ready => (Tone::Good, "ready"),
            Self::Unready => (Tone::Pending, "not ready"),
            Self::Again => (Tone::Pending, "going on"),
            Self::Waiting => (Tone::Pending, "waiting"),
            Self::Retrying => (Tone::Bad, "failing"),
            Self::Failed => (Tone::Bad, "failed"),
            Self::Finalized => (Tone::Good, "cleaned up"),
            Self::Skipped => (Tone::Faint, "left alone"),
            Self::Paused => (Tone::Pending, "paused"),
        }
    }
}

pub(super) fn state(primary: &Glimpse<'_, Memory>) -> (Tone, &'static str) {
    match (&primary.position, &primary.memory.last) {
        (Position::Running, _) => (Tone::Pending, "running"),
        (_, Some(last)) => last.outcome.words(),
        (_, None) => (Tone::Pending, "no pass yet"),
    }
}

fn lens(lens: &Lens) -> &'static str {
    match lens {
        Lens::Whole => "anything",
        Lens::Generation => "its generation",
        Lens::Existence => "its existence",
        Lens::Ownership => "its owner",
        Lens::Health => "its health",
        Lens::Rollout => "its rollout",
        Lens::Fields(_) => "the applied fields",
        Lens::Projection(_) => "a selected value",
        Lens::Filtered(_) => "what its filter lets through",
    }
}

pub(super) fn lenses(lenses: &[Lens]) -> String {
    let mut words: Vec<_> = lenses.iter().map(lens).collect();
    words.sort_unstable();
    words.dedup();
    words.join(", ")
}

/// The values that a set was looked up by are left out, since they may have come from a Secret.
pub(super) fn set(cache: &Cache, SetLens { query, depth }: &SetLens) -> [String; 2] {
    let kind = cache.kind(query.kind);
    let place = query.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
    match depth {
        Depth::Membership => ["its children".into(), "which there are".into()],
        Depth::Members => [format!("a list of {kind}{place}"), "anything".into()],
        Depth::Mapped => [format!("each {kind} that maps to it"), "anything".into()],
    }
}

/// A child. Its health takes decoding, which can wait until the engine has been let go.
pub(super) struct Child(pub(super) Arc<Kind>, pub(super) Arc<Object>);

impl Child {
    pub(super) fn health(&self) -> Span {
        match health::of(&View::new(&self.0, &self.1)) {
            _ if self.1.is_deleting() => Tone::Pending.span("being deleted"),
            _ if self.1.is_head() => Tone::Faint.span("not cached"),
            Health::Ready => Tone::Good.span("ready"),
            Health::Progressing => Tone::Pending.span("progressing"),
            Health::Failed => Tone::Bad.span("failed"),
        }
    }
}

/// The children with their health, those in trouble first.
pub(super) fn by_health(children: Vec<Child>) -> Vec<(Span, Child)> {
    let mut judged: Vec<_> = children.into_iter().map(|child| (child.health(), child)).collect();
    judged.sort_by_key(|(health, _)| health.tone);
    judged
}

impl Subject<'_> {
    pub(super) fn children(&self, cache: &Cache, primary: &Glimpse<'_, Memory>) -> Vec<Child> {
        let mut children = Vec::new();
        for declared in self.plans[primary.controller].all_kinds() {
            let Some(index) = declared.children else { continue };
            let query = Query::by_term(declared.id, Term { index, value: Some(primary.uid.into()) });
            children.extend(cache.members(&query).into_values().map(|child| Child(declared.kind.clone(), child)));
        }
        children
    }

    pub(super) fn object(&self, cache: &Cache, Address { kind, key }: &Address) -> String {
        if *kind == self.shared.signals.kind {
            return match key.namespace().unwrap_or_default().split_once(':') {
                Some((what, name)) => format!("the {what} {name}"),
                None => format!("what is {}", key.namespace().unwrap_or_default()),
            };
        }
        let kind = cache.kind(*kind);
        let cluster = kind.coverage.cluster.as_ref().map(|name| format!(" in the cluster {name}"));
        format!("{kind} {key}{}", cluster.unwrap_or_default())
    }

    pub(super) fn cause(&self, cache: &Cache, cause: &Cause) -> String {
        match cause {
            Cause::Start => "start-up".into(),
            Cause::Change(address) => format!("a change to {}", self.object(cache, address)),
            Cause::Retry => "a retry".into(),
            Cause::Schedule => "its schedule".into(),
        }
    }

    pub(super) fn next_pass(&self, cache: &Cache, position: &Position) -> String {
        match position {
            _ if !self.may_write => "none here: this replica stands by, so ask the one that leads".into(),
            Position::Running => "one is running".into(),
            Position::InLine(cause) => format!("in line, for {}", self.cause(cache, cause)),
            Position::Timed(cause, due) => {
                let left = span_of_time(due.saturating_duration_since(Instant::now()));
                format!("in {left} for {}, or sooner on a change", self.cause(cache, cause))
            }
            Position::Parked => "once every kind can be seen in its namespace".into(),
            Position::AtRest => "when something that it depends on changes".into(),
        }
    }

    pub(super) fn deed(&self, cache: &Cache, deed: &Deed) -> Vec<Cell> {
        let (what, object, how) = match deed {
            Deed::Read { address, found: true } => ("read", self.object(cache, address), String::new()),
            Deed::Read { address, .. } => ("read", self.object(cache, address), "not found".into()),
            Deed::Listed { kind, found } => ("listed", cache.kind(*kind).to_string(), format!("{found} found")),
            Deed::Wrote { address, verb } => {
                ("wrote", self.object(cache, address), verb.trim_end_matches(" of").into())
            }
            Deed::Skipped(address) => ("skipped", self.object(cache, address), "already as asked".into()),
            Deed::ObservedOutside(label) => ("read", label.to_string(), "outside the cluster".into()),
            Deed::WroteOutside { label, verb } => ("wrote", label.to_string(), format!("{verb}, outside the cluster")),
        };
        vec![plain(what), plain(object), Tone::Faint.cell(how)]
    }
}
