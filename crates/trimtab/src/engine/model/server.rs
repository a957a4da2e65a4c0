//! The API server, as far as the engine can tell, and the history by which the oracles judge.

use std::sync::Arc;

use super::state::{Edit, Name, PAGES, State};
use crate::{
    kind::KindId,
    object::{Object, Version},
};

/// Counts the passes of one schedule.
pub(super) type PassId = usize;

/// What one name held for a while.
#[derive(Clone, Default)]
pub(super) struct Revision {
    pub(super) state: Option<State>,
    pub(super) object: Option<Arc<Object>>,
    pub(super) author: Option<PassId>,
}

#[derive(Clone)]
pub(super) struct Event {
    pub(super) name: Name,
    pub(super) version: u32,
    /// For a deletion, the last state at the version of the deletion.
    pub(super) object: Arc<Object>,
    pub(super) deleted: bool,
    /// The place of the result in the name's history.
    at: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Write {
    pub(super) name: Name,
    /// Its UID and version are the precondition.
    pub(super) before: Option<State>,
    pub(super) edit: Edit,
    pub(super) author: Option<PassId>,
}

#[derive(Debug)]
pub(super) enum Answer {
    Object(Arc<Object>),
    /// The `Status` that ends a delete, which has no version.
    Deleted,
    NotFound,
    Conflict,
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) ordered: bool,
    /// The number of restores so far. No connection outlives one.
    pub(super) era: u32,
    /// The event at each version from 1 on. A restore cuts it short.
    log: Vec<Event>,
    /// All that each name has ever held. A restore adds to it.
    histories: [Vec<Revision>; Name::ALL.len()],
    uids: u32,
}

impl Server {
    pub(super) fn new(ordered: bool) -> Self {
        Self { ordered, histories: Name::ALL.map(|_| vec![Revision::default()]), ..Self::default() }
    }

    pub(super) fn history(&self, name: Name) -> &[Revision] {
        &self.histories[name as usize]
    }

    /// The place of the present in the name's history.
    pub(super) fn latest(&self, name: Name) -> usize {
        self.history(name).len() - 1
    }

    pub(super) fn present(&self, name: Name) -> &Revision {
        &self.history(name)[self.latest(name)]
    }

    /// What an object that this server handed out stands for.
    pub(super) fn state_of(&self, name: Name, object: Option<&Arc<Object>>) -> Option<State> {
        let object = object?;
        let is_it = |revision: &&Revision| revision.object.as_ref().is_some_and(|held| Arc::ptr_eq(held, object));
        self.history(name).iter().rfind(is_it).unwrap_or_else(|| panic!("phantom: {object:?} was never stored")).state
    }

    pub(super) fn version(&self) -> u32 {
        self.log.len() as u32
    }

    /// Versions start at 8, so that they gain a digit in most schedules.
    pub(super) fn spell(&self, version: u32) -> Version {
        format!("{}{}", if self.ordered { "" } else { "v" }, version + 8).as_str().into()
    }

    pub(super) fn read(version: &Version) -> u32 {
        version.as_str().trim_start_matches('v').parse::<u32>().unwrap() - 8
    }

    pub(super) fn event_after(&self, version: u32, kind: KindId) -> Option<&Event> {
        self.log.iter().skip(version as usize).find(|event| event.name.kind() == kind)
    }

    pub(super) fn list(&self, kind: KindId) -> Vec<Arc<Object>> {
        Name::all_of(kind).iter().filter_map(|name| self.present(*name).object.clone()).collect()
    }

    pub(super) fn get(&self, name: Name) -> Answer {
        self.present(name).object.clone().map_or(Answer::NotFound, Answer::Object)
    }

    pub(super) fn write(&mut self, write: Write) -> Answer {
        let Write { name, before, edit, .. } = write;
        let present = self.present(name).state;
        let identity = |state: State| (state.uid, state.version);
        if present.map(identity) != before.map(identity) {
            return if present.is_some() { Answer::Conflict } else { Answer::NotFound };
        }
        let mut next = edit.applied_to(present.unwrap_or_default());
        let Some(old) = present else {
            self.uids += 1;
            return Answer::Object(self.commit(write, State { uid: self.uids, ..next }, false));
        };
        if next == old {
            return self.get(name);
        }
        if next.deleting && !next.finalizer {
            self.commit(write, old, true);
            // Removing the last finalizer answers with the old version, as if nothing had been stored.
            let released = || Answer::Object(next.object(name, self.spell(old.version).as_str()));
            return if edit == Edit::Delete { Answer::Deleted } else { released() };
        }
        next.generation += u32::from(name.kind() == PAGES && next.spec != old.spec);
        Answer::Object(self.commit(write, next, false))
    }

    fn commit(&mut self, Write { name, author, .. }: Write, mut state: State, deleted: bool) -> Arc<Object> {
        state.version = self.version() + 1;
        let object = state.object(name, self.spell(state.version).as_str());
        let (stored, kept) = (!deleted).then(|| (state, object.clone())).unzip();
        self.histories[name as usize].push(Revision { state: stored, object: kept, author });
        self.log.push(Event { name, version: state.version, object: object.clone(), deleted, at: self.latest(name) });
        object
    }

    /// Goes back to `version`, and will use the later ones again.
    pub(super) fn restore(&mut self, version: u32) {
        self.era += 1;
        self.log.truncate(version as usize);
        for name in Name::ALL {
            let at = self.log.iter().rfind(|event| event.name == name).map_or(0, |event| event.at);
            let restored = Revision { author: None, ..self.history(name)[at].clone() };
            self.histories[name as usize].push(restored);
        }
    }

    /// Whether the name's present version once stood for something else.
    pub(super) fn reuses_version(&self, name: Name) -> bool {
        let mut states = self.history(name).iter().filter_map(|revision| revision.state);
        self.present(name).state.is_some_and(|now| states.any(|old| old.version == now.version && old != now))
    }
}
