//! The record, in an annotation on the primary, of the external resources that may exist.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde_json::json;

use super::Identity;
use crate::{
    Error, Result, format,
    object::Object,
    pass::{Pass, Verb, Write},
};

/// By kind and name, the latest time at which a create began: in milliseconds since 1970, or 0 if that does not matter.
type Entries = BTreeMap<String, BTreeMap<String, u64>>;

/// One pass's copy of the record.
#[derive(Default)]
pub(crate) struct Ledger {
    /// Read on first use.
    book: Mutex<Option<Book>>,
    /// How many edits have been stored. Whoever holds the lock stores the edits of all who wait for it.
    stored: tokio::sync::Mutex<u64>,
    /// By token.
    turns: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Ledger {
    /// Waits until no other call of this pass is dealing with the resource. Two could each find none, and make one.
    pub(super) async fn turn_at(&self, identity: &Identity) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = self.turns.lock().entry(identity.token().into()).or_default().clone();
        turn.lock_owned().await
    }
}

#[derive(Default)]
pub(super) struct Book {
    entries: Entries,
    edits: u64,
    /// What this pass has asked for.
    applied: BTreeSet<(String, String)>,
}

impl Book {
    fn parse(text: &str) -> serde_json::Result<Self> {
        Ok(Self { entries: serde_json::from_str(text)?, ..Self::default() })
    }

    fn text(&self) -> Option<String> {
        (!self.entries.is_empty()).then(|| json!(self.entries).to_string())
    }

    fn began(&self, kind: &str, name: &str) -> Option<u64> {
        self.entries.get(kind)?.get(name).copied()
    }

    fn set(&mut self, kind: &str, name: &str, began: u64) {
        let earlier = self.entries.entry(kind.into()).or_default().insert(name.into(), began);
        self.edits += u64::from(earlier != Some(began));
    }

    pub(super) fn keep(&mut self, kind: &str, name: &str) {
        self.applied.insert((kind.into(), name.into()));
    }

    /// Notes a resource that exists.
    pub(super) fn found(&mut self, kind: &str, name: &str) {
        self.set(kind, name, self.began(kind, name).unwrap_or(0));
    }

    /// How much longer an earlier create could still show.
    pub(super) fn unsettled(&self, kind: &str, name: &str, settle: Duration, now: SystemTime) -> Option<Duration> {
        let began = self.began(kind, name).filter(|began| *began != 0)?;
        let left = settle.saturating_sub(Duration::from_millis(millis(now).saturating_sub(began)));
        (!left.is_zero()).then_some(left)
    }

    /// Notes a resource that may come to exist, and by when a create of it will have begun.
    pub(super) fn intend(&mut self, kind: &str, name: &str, by: Option<SystemTime>) {
        self.set(kind, name, by.map_or(0, millis));
    }

    pub(super) fn forget(&mut self, kind: &str, name: &str) {
        let Some(names) = self.entries.get_mut(kind) else { return };
        self.edits += u64::from(names.remove(name).is_some());
        if names.is_empty() {
            self.entries.remove(kind);
        }
    }

    /// The recorded names that this pass has not applied.
    pub(super) fn surplus(&self, kind: &str) -> Vec<String> {
        let names = self.entries.get(kind).into_iter().flat_map(BTreeMap::keys);
        names.filter(|name| !self.applied.contains(&(kind.into(), name.to_string()))).cloned().collect()
    }
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}

impl Pass {
    pub(super) fn with_book<T>(&self, edit: impl FnOnce(&mut Book) -> T) -> Result<T> {
        let mut book = self.ledger.book.lock();
        Ok(edit(match &mut *book {
            Some(book) => book,
            unread => unread.insert(self.read_book()?),
        }))
    }

    fn read_book(&self) -> Result<Book> {
        let key = format::external_record(&self.plan.name);
        let stored = self.primary().annotation(&key);
        // `kubectl replace` drops the annotation, perhaps along with the only mention of a resource in the spec.
        let lost = stored.is_none();
        let Some(text) = stored.or_else(|| self.with_memory(|memory| memory.external.as_deref().map(String::from)))
        else {
            return Ok(Book::default());
        };
        let book = Book::parse(&text).map_err(|error| {
            Error::terminal(format_args!("the annotation {key} cannot be decoded: {error}")).reason("Undecodable")
        })?;
        self.with_memory(|memory| memory.external = Some(text.into()));
        Ok(Book { edits: lost.into(), ..book })
    }

    /// Stores the edits so far, if there are any. Fails if the primary has gone or has just been marked for deletion.
    pub(super) async fn store_book(&self) -> Result<()> {
        let needed = self.with_book(|book| book.edits)?;
        let mut stored = self.ledger.stored.lock().await;
        if *stored < needed {
            let (edits, text) = self.with_book(|book| (book.edits, book.text()))?;
            let key = format::external_record(&self.plan.name);
            let plan = |primary: &Object| {
                let patch = || Write::new(Verb::Merge, json!({"metadata": {"annotations": {&key: text}}}));
                Ok((primary.annotation(&key) != text).then(patch))
            };
            self.update(&self.address, &self.primary().uid, plan).await?;
            self.with_memory(|memory| memory.external = text.map(Into::into));
            *stored = edits;
        }
        self.check_primary()
    }

    /// Keeps the finalizer on a primary whose cleanup has overlooked something.
    pub(crate) fn check_nothing_external_is_left(&self) -> Result<()> {
        let first = |book: &mut Book| {
            book.entries.iter().find_map(|(kind, names)| Some(format!("{kind} {}", names.keys().next()?)))
        };
        let Some(left) = self.with_book(first)? else { return Ok(()) };
        let message = format!("the cleanup answered that it is done, but has not removed {left}");
        Err(Error::retry(message).reason("ExternalLeft"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTLE: Duration = Duration::from_secs(60);

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn the_stored_form_never_changes() {
        let mut book = Book::default();
        book.intend("bucket", "logs", Some(at(1_000)));
        book.found("role", "a \"b\"");
        let text = r#"{"bucket":{"logs":1000000},"role":{"a \"b\"":0}}"#;
        assert_eq!(book.text().unwrap(), text);
        assert_eq!(Book::parse(text).unwrap().entries, book.entries);
    }

    #[test]
    fn a_create_is_unsettled_for_the_settle_time_even_if_it_has_been_seen() {
        let mut book = Book::default();
        book.intend("k", "a", Some(at(1_000)));
        book.found("k", "a");
        assert_eq!(book.edits, 1);
        let left = |now| book.unsettled("k", "a", SETTLE, at(now));
        assert_eq!([left(5), left(1_045), left(1_060)], [Some(SETTLE), Some(Duration::from_secs(15)), None]);
    }
}
