//! What a pass does with a source.

use std::{sync::Arc, time::Instant};

use super::{
    Core, Source, SourceKey, SourceValue,
    state::{Answer, Mode, SlotId},
};
use crate::{Context, Error, Event, Result, pass::Pass};

impl<P> Context<P> {
    /// The value that `source` has for `key`, if it has one. The primary runs again when that changes.
    ///
    /// This waits for a first answer that is on its way. If the source cannot say, the pass ends as waiting even if the
    /// reconciler swallows the error, and runs again when it can.
    pub async fn read<K: SourceKey, V: SourceValue>(
        &self,
        source: &Source<K, V>,
        key: impl Into<K>,
    ) -> Result<Option<V>> {
        let value = self.pass.needed(source.0.read(&self.pass, key.into()).await)?;
        Ok(value.map(Arc::unwrap_or_clone))
    }

    /// Tells `source` what this pass's own write has left at `key`, where `None` is a deletion. No poll that began
    /// earlier overwrites it.
    ///
    /// It wakes the key's other readers if it is a change. This primary runs again when the value is something else.
    pub fn record<K: SourceKey, V: SourceValue>(&self, source: &Source<K, V>, key: impl Into<K>, value: Option<V>) {
        _ = self.pass.needed(source.0.record(&self.pass, key.into(), value));
    }
}

impl<K: SourceKey, V: SourceValue> Core<K, V> {
    async fn read(&self, pass: &Pass, key: K) -> Answer<V> {
        let mut wait = Wait { source: self, pass, id: self.open(pass, &key)?, answered: false };
        loop {
            let news = self.answers.notified();
            if let Some(answer) = wait.answer() {
                return answer.map_err(|error| self.report(pass, &error));
            }
            self.plans.notify_one();
            match self.end_of_patience() {
                Some(end) => tokio::time::timeout_at(end.into(), news).await.map_err(|_| self.silence())?,
                None => news.await,
            }
        }
    }

    fn record(&self, pass: &Pass, key: K, value: Option<V>) -> Result<()> {
        let id = self.open(pass, &key)?;
        let mut hub = self.hub.lock();
        hub.edit(|state| state.write(key, value, Instant::now()));
        hub.claim(pass, id);
        hub.heed(pass, id);
        self.announce();
        Ok(())
    }

    fn open(&self, pass: &Pass, key: &K) -> Result<SlotId> {
        if !pass.plan.outside.declares(self) {
            let message = format!("the controller {} needs `.source(…)` to use {}", pass.plan.name, self.name);
            return Err(Error::terminal(message).reason("Undeclared"));
        }
        self.hub.lock().open(pass, key).ok_or_else(|| Error::retry("the operator has stopped"))
    }

    /// A poll ends within its timeout, but nothing says that a push will come. So passes wait for one only early in a
    /// term, which spares them a status write after each restart.
    fn end_of_patience(&self) -> Option<Instant> {
        let hub = self.hub.lock();
        hub.state.term_began().filter(|_| hub.state.mode == Mode::Pushed)?.checked_add(hub.timeout)
    }

    fn silence(&self) -> Error {
        Error::wait(format_args!("the source {} has not answered yet", self.name)).reason("SourceSilent")
    }

    /// A wait, because it is the poll that is retried and not the pass. A wait alone would say nothing aloud.
    fn report(&self, pass: &Pass, error: &Error) -> Error {
        let mut failure = Error::wait(format_args!("the source {} is failing: {error}", self.name));
        pass.redact(&mut failure.message);
        tracing::warn!("{failure}");
        pass.record(Event::warning("SourceFailing", &failure));
        failure.reason("SourceFailing")
    }
}

/// A read in progress. If it is given up or dropped, the answer wakes the primary.
struct Wait<'a, K: SourceKey, V: SourceValue> {
    source: &'a Core<K, V>,
    pass: &'a Pass,
    id: SlotId,
    answered: bool,
}

impl<K: SourceKey, V: SourceValue> Wait<'_, K, V> {
    fn answer(&mut self) -> Option<Answer<V>> {
        let mut hub = self.source.hub.lock();
        let answer = hub.state.read(self.id, Instant::now())?;
        hub.heed(self.pass, self.id);
        self.answered = true;
        Some(answer)
    }
}

impl<K: SourceKey, V: SourceValue> Drop for Wait<'_, K, V> {
    fn drop(&mut self) {
        if !self.answered {
            let mut hub = self.source.hub.lock();
            hub.heed(self.pass, self.id);
            hub.edit(|state| state.missed(self.id));
        }
    }
}
