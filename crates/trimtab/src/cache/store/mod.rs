//! One watch's objects, merged with the responses to our own requests.
//!
//! Events and responses race, and either can be late. The store's view of a key only ever moves forwards, and is never
//! older than a response that it has been given. Where it cannot be sure of that, it says that the key is in doubt.

mod entries;
mod notes;
mod stubs;
#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    collections::{BTreeMap, VecDeque},
    iter::once_with,
    sync::Arc,
};

use foldhash::HashMap;

use self::{
    entries::{Entries, Entry},
    notes::{Doubt, Flights, Lead},
    stubs::Stubs,
};
use crate::object::{Key, Object, Version};

/// How far to look on either side for an object that is packed. The latest responses are not yet.
const NEIGHBOURS: usize = 64;

/// A point in the store's own history, for telling what happened before what.
type Moment = u64;

/// A move of the view at one key.
pub(crate) struct Change {
    pub(crate) key: Key,
    pub(crate) old: Option<Arc<Object>>,
    pub(crate) new: Option<Arc<Object>>,
}

/// What the store knew when a request about one object was sent. Hand it back with the [`Reply`].
#[must_use]
pub(crate) struct Ticket {
    key: Key,
    seen: Option<Arc<Object>>,
    lead: Option<Version>,
    mark: Option<Version>,
    sent: Moment,
}

/// What the store knew when the server was asked for its present version.
#[must_use]
pub(crate) struct Check {
    newest: Option<Version>,
    sent: Moment,
}

/// What a request found out about its object.
#[derive(Clone, Debug)]
pub(crate) enum Reply {
    /// The object as the server stored it.
    Object(Arc<Object>),
    /// At this version the object is outside the watch's selector.
    Outside(Version),
    /// The object with this UID no longer exists.
    Gone(Arc<str>),
    /// There is no object of that name.
    Absent,
    /// The server refused, for a reason that says nothing about the object.
    Refused,
    /// The view may be behind: the request met a conflict, or may or may not have been carried out.
    Unknown,
}

/// Whether a store can be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sight {
    /// It cannot until a list has ended.
    #[default]
    Awaited,
    /// The same, but for this reason nobody should wait for that.
    Refused(Arc<str>),
    /// The kind is optional and the server lacks it, so there are no objects.
    Unserved,
    Listed,
}

impl Sight {
    pub(crate) fn is_readable(&self) -> bool {
        matches!(self, Self::Listed | Self::Unserved)
    }
}

#[derive(Default)]
pub(crate) struct Store {
    entries: Entries,
    stubs: Stubs,
    leads: HashMap<Key, Lead>,
    flights: HashMap<Key, Flights>,
    doubts: BTreeMap<Key, Doubt>,
    changes: VecDeque<Change>,
    /// How far the watch has come. `None` until a list has ended, and again once versions have gone backwards.
    mark: Option<Version>,
    /// The mark as of the last list or event. Unlike a bookmark's, another replica's watch comes by it too.
    last_change: Option<Version>,
    sight: Sight,
    /// When the server was last asked for its version, and its answer.
    last_check: Option<(Moment, Version)>,
    clock: Moment,
    listing: bool,
    list_required: Moment,
    list_began: Moment,
    list_ended: Moment,
    rewound: Moment,
}

impl Store {
    pub(crate) fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.entries.get(key).map(|entry| &entry.object).or_else(|| self.stubs.get(key))
    }

    pub(crate) fn objects<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Arc<Object>> {
        let from = self.entries.range(Key::first_in(namespace)..).map(|entry| &entry.object);
        from.take_while(move |object| namespace.is_none() || object.key.namespace() == namespace)
    }

    /// The version to watch from, or `None` if the store must be listed before it can be read.
    pub(crate) fn mark(&self) -> Option<&Version> {
        self.mark.as_ref()
    }

    /// A version at which any watch of the same objects shows all that this view does, if there is certain to be one.
    pub(crate) fn reach(&self) -> Option<&Version> {
        let is_certain = self.sight == Sight::Listed
            && self.doubts().next().is_none()
            && self.leads.values().all(|lead| lead.gone.is_none());
        let last = self.last_change.as_ref().filter(|last| is_certain && last.is_ordered())?;
        Some(self.leads.values().fold(last, |newest, lead| if lead.version > *newest { &lead.version } else { newest }))
    }

    pub(crate) fn sight(&self) -> &Sight {
        &self.sight
    }

    /// The keys that must be fetched from the server before they are read.
    pub(crate) fn doubts(&self) -> impl Iterator<Item = &Key> {
        self.doubts.keys().filter(|key| self.is_in_doubt(key))
    }

    /// Nothing of a kind that is not served is in doubt, since no get could settle it.
    pub(crate) fn is_in_doubt(&self, key: &Key) -> bool {
        self.sight != Sight::Unserved
            && self.doubts.get(key).is_some_and(|doubt| !doubt.found_absent || self.entries.contains_key(key))
    }

    /// Whether the watch has delivered everything that our own requests did.
    pub(crate) fn is_level(&self) -> bool {
        self.leads.iter().all(|(key, lead)| self.hides_an_outsider(key, lead))
            && self.flights.is_empty()
            && self.doubts().next().is_none()
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.is_level() && self.objects(None).next().is_none() && self.doubts.is_empty()
    }

    pub(crate) fn poll_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// Holds all reads until the end of a list that begins after this.
    pub(crate) fn require_list(&mut self) {
        (self.sight, self.list_required) = (Sight::Awaited, self.tick());
    }

    /// Fails the reads that wait for a list.
    pub(crate) fn refuse(&mut self, cause: &str) {
        if self.sight != Sight::Listed {
            self.sight = Sight::Refused(cause.into());
        }
    }

    pub(crate) fn become_unserved(&mut self) {
        self.rewind();
        self.doubts.clear();
        self.unfile_older_than(Moment::MAX);
        self.entries.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.remove(key));
        self.sight = Sight::Unserved;
    }

    /// Takes over an object from a store that has closed. It was in the view already, so this is no change.
    pub(super) fn inherit(&mut self, object: Arc<Object>) {
        self.entries.insert(object.key.clone(), Entry { object, listed: 0 });
    }

    /// Lets go of all but the head of `whole`, if that is still in the view.
    pub(super) fn keep_head_of(&mut self, whole: &Arc<Object>) {
        if let Some(entry) = self.entries.get_mut(&whole.key).filter(|entry| Arc::ptr_eq(&entry.object, whole)) {
            entry.object = whole.head();
        }
    }

    /// Call before sending a consistent list request. No events may follow until a list has ended.
    pub(crate) fn begin_list(&mut self) {
        self.list_began = self.tick();
        self.listing = true;
        self.leads.values_mut().for_each(|lead| lead.listed = false);
        self.flights.values_mut().for_each(|flights| flights.watched.clear());
    }

    pub(crate) fn listed(&mut self, object: Arc<Object>) {
        if self.sight == Sight::Unserved {
            self.sight = Sight::Awaited;
        }
        // A consistent list outranks every response from before it began, whatever the versions say.
        if let Some(lead) = self.leads.get_mut(&object.key).filter(|lead| lead.since > self.list_began) {
            lead.listed = lead.gone.as_ref() == Some(&object.uid);
            if lead.listed || lead.outranks(&object.version, self.list_began) {
                return;
            }
        }
        self.leads.remove(&object.key);
        self.put(object);
    }

    /// Ends the list at `version`. If the store has no [`mark`](Self::mark) afterwards, it needs another.
    pub(crate) fn end_list(&mut self, version: Version) {
        if self.mark.as_ref().is_some_and(|mark| version < *mark) {
            self.rewind();
        }
        if !std::mem::take(&mut self.listing) {
            return;
        }
        let began = self.list_began;
        self.leads.retain(|_, lead| lead.since > began && (lead.listed || lead.outranks(&version, began)));
        self.doubts.retain(|_, doubt| doubt.since > began);
        self.unfile_older_than(began);
        self.stubs.compact();
        let unlisted =
            self.entries.range(..).filter(|it| it.listed < began && !self.leads.contains_key(&it.object.key));
        for key in unlisted.map(|entry| entry.object.key.clone()).collect::<Vec<_>>() {
            self.remove(&key);
        }
        if began > self.list_required {
            self.sight = Sight::Listed;
        }
        (self.mark, self.last_change) = (Some(version.clone()), Some(version));
        self.list_ended = self.tick();
    }

    /// Call before asking the server for its present version.
    pub(crate) fn begin_check(&mut self) -> Check {
        let versions = self.mark.iter().chain(self.leads.values().map(|lead| &lead.version));
        let newest = versions.reduce(|newest, version| if version > newest { version } else { newest }).cloned();
        Check { newest, sent: self.tick() }
    }

    /// Notices versions that have gone backwards, and drops the doubts that the watch has since answered.
    pub(crate) fn end_check(&mut self, check: Check, present: Version) {
        if check.newest.is_some_and(|newest| present < newest) {
            return self.rewind();
        }
        // On a busy server the watch is never quite level, but it has passed the check before.
        let earlier = self.last_check.replace((check.sent, present));
        let passed = |(_, version): &&(Moment, Version)| self.mark.as_ref().is_some_and(|mark| mark >= version);
        if let Some(&(sent, _)) = self.last_check.iter().chain(&earlier).find(passed) {
            self.doubts.retain(|_, doubt| doubt.since > sent);
        }
    }

    /// Takes an ADDED, MODIFIED or DELETED event.
    pub(crate) fn watched(&mut self, object: Arc<Object>, deleted: bool) {
        if self.mark.is_none() {
            return;
        }
        self.mark = Some(object.version.clone());
        self.last_change.clone_from(&self.mark);
        if let Some(flights) = self.flights.get_mut(&object.key) {
            flights.watched.push(object.version.clone());
        }
        if let Some(lead) = self.leads.get(&object.key) {
            let caught_up = match &lead.gone {
                Some(uid) => deleted && *uid == object.uid,
                None => object.version >= lead.version,
            };
            if !caught_up {
                return;
            }
            self.leads.remove(&object.key);
        }
        if deleted { self.remove(&object.key) } else { self.put(object) }
    }

    pub(crate) fn bookmark(&mut self, version: Version) {
        if self.mark.is_some() {
            // No event need ever come for an object outside the selector.
            self.leads.retain(|_, lead| {
                lead.gone.is_some() || lead.version.partial_cmp(&version).is_none_or(Ordering::is_gt)
            });
            self.mark = Some(version);
        }
    }

    /// Call before sending a write or a get.
    pub(crate) fn begin_request(&mut self, key: &Key) -> Ticket {
        self.unfile(key);
        if self.mark.as_ref().is_some_and(|mark| !mark.is_ordered()) {
            self.flights.entry(key.clone()).or_default().count += 1;
        }
        let (seen, lead) = (self.get(key).cloned(), self.leads.get(key).map(|lead| lead.version.clone()));
        Ticket { key: key.clone(), seen, lead, mark: self.mark.clone(), sent: self.tick() }
    }

    pub(crate) fn end_request(&mut self, ticket: Ticket, reply: Reply) {
        let found_absent = matches!(reply, Reply::Absent);
        let placed = match reply {
            Reply::Refused => None,
            Reply::Unknown => Some(false),
            _ if self.mark.is_none() || ticket.mark.is_none() || ticket.sent < self.rewound => Some(false),
            Reply::Gone(uid) => Some(self.bury(&ticket.key, &uid)),
            Reply::Outside(version) if version.is_ordered() => Some(self.place_outside(&ticket, version)),
            Reply::Absent | Reply::Outside(_) => {
                Some(ticket.seen.as_ref().is_none_or(|seen| self.bury(&ticket.key, &seen.uid)))
            }
            Reply::Object(object) if self.fill(&object) => Some(true),
            Reply::Object(object) if object.version.is_ordered() => Some(self.place_ordered(&ticket, object)),
            Reply::Object(object) => Some(self.place_unordered(&ticket, object)),
        };
        match (placed, self.doubts.get_mut(&ticket.key).filter(|doubt| doubt.since < ticket.sent)) {
            (Some(true), Some(doubt)) if found_absent => doubt.found_absent = true,
            (Some(true), Some(_)) => _ = self.doubts.remove(&ticket.key),
            (Some(false), _) => self.doubt(&ticket.key),
            _ => {}
        }
        if ticket.mark.is_some_and(|mark| !mark.is_ordered())
            && let Some(flights) = self.flights.get_mut(&ticket.key)
        {
            flights.count -= 1;
            if flights.count == 0 {
                self.flights.remove(&ticket.key);
            }
        }
    }

    /// Says that the server may hold something newer at `key`.
    pub(crate) fn doubt(&mut self, key: &Key) {
        let doubt = Doubt { since: self.tick(), found_absent: false };
        self.doubts.insert(key.clone(), doubt);
    }

    /// Returns whether the view is now known to be at least as new as `object`.
    fn place_ordered(&mut self, ticket: &Ticket, object: Arc<Object>) -> bool {
        let version = &object.version;
        let seen = ticket.seen.as_ref().map(|seen| &seen.version);
        let before = [seen, ticket.lead.as_ref(), ticket.mark.as_ref()];
        // The server answered with a past that we have not seen, so its history is no longer the one we followed.
        if seen != Some(version) && before.into_iter().flatten().any(|known| version <= known) {
            self.rewind();
            return false;
        }
        let lead = self.leads.get(&ticket.key);
        let held = [self.get(&ticket.key).map(|o| &o.version), lead.map(|lead| &lead.version)];
        let buried = lead.is_some_and(|lead| lead.gone.as_ref() == Some(&object.uid));
        let unwatched = self.mark.as_ref().is_some_and(|mark| version > mark);
        // An equal version renews the lead, so that a list in progress cannot undo it.
        if !buried && unwatched && held.into_iter().flatten().all(|held| version >= held) {
            self.lead_with(object);
        }
        true
    }

    /// Like [`place_ordered`](Self::place_ordered), but by what the watch has shown since the request was sent.
    fn place_unordered(&mut self, ticket: &Ticket, object: Arc<Object>) -> bool {
        // A list may have stepped over this version or stopped short of it, so only the very same one will do.
        if self.listing || self.list_ended > ticket.sent {
            let listed = self.entries.get(&ticket.key).filter(|entry| entry.listed >= self.list_began);
            return listed.is_some_and(|entry| entry.object.version == object.version);
        }
        let in_view = [ticket.seen.as_ref(), self.get(&ticket.key)].into_iter().flatten().map(|seen| &seen.version);
        let watched = self.flights.get(&ticket.key).into_iter().flat_map(|flights| &flights.watched);
        if in_view.chain(watched).any(|version| *version == object.version) {
            return true;
        }
        // Another response may be the later one.
        if self.leads.get(&ticket.key).is_some_and(|lead| lead.since > ticket.sent) {
            return false;
        }
        self.lead_with(object);
        true
    }

    /// Like [`place_ordered`](Self::place_ordered). An old version is no sign of a restore, as the watch never showed it.
    fn place_outside(&mut self, ticket: &Ticket, version: Version) -> bool {
        let key = &ticket.key;
        if ticket.seen.as_ref().is_some_and(|seen| version < seen.version) {
            self.rewind();
            return false;
        }
        let lead = self.leads.get(key).map(|lead| &lead.version);
        let known = [self.mark.as_ref(), self.get(key).map(|object| &object.version), lead];
        if known.into_iter().flatten().all(|known| version > *known) {
            let now = self.tick();
            self.leads.insert(key.clone(), Lead { version, gone: None, listed: false, since: now, learnt: now });
            self.remove(key);
        }
        true
    }

    fn hides_an_outsider(&self, key: &Key, lead: &Lead) -> bool {
        lead.gone.is_none() && !self.entries.contains_key(key)
    }

    fn lead_with(&mut self, object: Arc<Object>) {
        let now = self.tick();
        let lead = Lead { version: object.version.clone(), gone: None, listed: false, since: now, learnt: now };
        self.leads.insert(object.key.clone(), lead);
        let listed = self.entries.get(&object.key).filter(|e| e.object.uid == object.uid).map_or(0, |e| e.listed);
        self.set(Entry { object, listed });
    }

    /// Hides the object with `uid` until the watch reports its deletion.
    fn bury(&mut self, key: &Key, uid: &Arc<str>) -> bool {
        let Some(entry) = self.entries.get(key).filter(|entry| entry.object.uid == *uid) else { return true };
        let (version, listed) = (entry.object.version.clone(), entry.listed >= self.list_began);
        let learnt = self.leads.get(key).map_or(0, |lead| lead.learnt);
        let lead = Lead { version, gone: Some(uid.clone()), listed, since: self.tick(), learnt };
        self.leads.insert(key.clone(), lead);
        self.remove(key);
        true
    }

    /// Versions went backwards, as after a restore of etcd. Only a list begun from now on can be trusted.
    fn rewind(&mut self) {
        self.mark = None;
        self.listing = false;
        self.require_list();
        self.leads.clear();
        self.rewound = self.tick();
    }

    fn put(&mut self, object: Arc<Object>) {
        self.set(Entry { object, listed: self.list_began });
    }

    fn set(&mut self, Entry { mut object, listed }: Entry) {
        self.unfile(&object.key);
        // Whoever else holds the object is about to read it. Its echo from the watch will come with no such company.
        let packs = object.is_packable() && Arc::get_mut(&mut object).is_some();
        let same = self.entries.get_mut(&object.key).filter(|held| held.object.is(&object));
        let is_change = same.is_none();
        let repacks = |held: &Object| packs && held.is_packable() && held.is_head() == object.is_head();
        // Keeping the old allocation is what lets a relist run without a second copy of the store.
        if let Some(held) = same.filter(|held| !repacks(&held.object)) {
            return held.listed = listed;
        }
        if let Some(object) = Arc::get_mut(&mut object).filter(|_| packs) {
            self.pack(object);
        }
        let key = object.key.clone();
        let old = self.entries.insert(key.clone(), Entry { object: object.clone(), listed }).map(|old| old.object);
        if is_change {
            self.changes.push_back(Change { key, old, new: Some(object) });
        }
    }

    /// Nothing is more like an object than its last version, and after that its neighbours by name.
    fn pack(&self, object: &mut Object) {
        let last = self.get(&object.key);
        // The tables hold on to the key that they first met, so another copy would be waste.
        let key = last.map_or(&object.key, |last| &last.key).clone();
        object.key = key.clone();
        let before = once_with(|| self.entries.range(..&key).rev().take(NEIGHBOURS)).flatten();
        let after = once_with(|| self.entries.range(&key..).take(NEIGHBOURS)).flatten();
        object.pack(last.into_iter().chain(before.chain(after).map(|entry| &entry.object)).map(Arc::as_ref));
    }

    fn remove(&mut self, key: &Key) {
        self.unfile(key);
        if let Some(entry) = self.entries.remove(key) {
            self.changes.push_back(Change { key: key.clone(), old: Some(entry.object), new: None });
        }
    }

    fn tick(&mut self) -> Moment {
        self.clock += 1;
        self.clock
    }
}
