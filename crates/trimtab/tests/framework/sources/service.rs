//! Two stand-ins for a service: one that answers at once, and one whose every answer the test gives.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::{mpsc, oneshot};
use trimtab::{Result, Source};

use super::{Numbers, QUICKLY};
use crate::support::in_time;

#[derive(Clone, Default)]
pub(super) struct Service {
    values: Arc<Mutex<BTreeMap<String, u32>>>,
    /// By key, where the empty one stands for all.
    polls: Arc<Mutex<BTreeMap<String, usize>>>,
}

impl Service {
    pub(super) fn with(values: &[(&str, u32)]) -> Self {
        let service = Self::default();
        values.iter().for_each(|(key, value)| service.set(key, Some(*value)));
        service
    }

    pub(super) fn set(&self, key: &str, value: Option<u32>) {
        let mut values = self.values.lock().unwrap();
        match value {
            Some(value) => values.insert(key.into(), value),
            None => values.remove(key),
        };
    }

    pub(super) fn get(&self, key: &str) -> Option<u32> {
        *self.polls.lock().unwrap().entry(key.into()).or_default() += 1;
        self.values.lock().unwrap().get(key).copied()
    }

    pub(super) fn all(&self) -> Numbers {
        let service = self.clone();
        Source::poll_all("numbers", QUICKLY, async move || {
            service.get("");
            Ok(service.values.lock().unwrap().clone())
        })
    }

    pub(super) fn each(&self) -> Numbers {
        let service = self.clone();
        Source::poll_each("numbers", QUICKLY, async move |key: String| Ok(service.get(&key)))
    }

    pub(super) fn polls(&self, key: &str) -> usize {
        self.polls.lock().unwrap().get(key).copied().unwrap_or_default()
    }

    /// Waits until several polls have begun and ended.
    pub(super) async fn polled(&self, key: &str) {
        let enough = self.polls(key) + 4;
        in_time(async {
            while self.polls(key) < enough {
                tokio::time::sleep(QUICKLY).await;
            }
        })
        .await;
    }
}

/// A poll that waits for its answer. Dropping it makes the poll panic.
pub(super) struct Call {
    reply: oneshot::Sender<Result<u32>>,
}

impl Call {
    pub(super) fn answer(self, result: Result<u32>) {
        self.reply.send(result).unwrap();
    }

    pub(super) async fn cancelled(mut self) {
        in_time(self.reply.closed()).await;
    }
}

pub(super) struct Calls(mpsc::UnboundedReceiver<Call>);

impl Calls {
    /// A source polled by key or, with the one key `k`, as a whole.
    pub(super) fn source(by_key: bool) -> (Numbers, Self) {
        let (sender, calls) = mpsc::unbounded_channel();
        let ask = async move |_key: String| {
            let (reply, answer) = oneshot::channel();
            _ = sender.send(Call { reply });
            answer.await.expect("the service has a bug")
        };
        let source = if by_key {
            Source::poll_each("numbers", QUICKLY, async move |key| ask(key).await.map(Some))
        } else {
            Source::poll_all("numbers", QUICKLY, async move || Ok([("k".to_owned(), ask("k".into()).await?)]))
        };
        (source.backoff(QUICKLY, QUICKLY).timeout(super::NEVER), Self(calls))
    }

    /// The next poll to begin. That it has begun shows that the last one for its key has been taken in.
    pub(super) async fn next(&mut self) -> Call {
        in_time(self.0.recv()).await.unwrap()
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.0.is_empty()
    }
}
