//! Follows the primaries as the subject reports on them.

use anyhow::{Result, bail};
use futures::{StreamExt, stream::LocalBoxStream};
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use shared::{Census, Site};

use crate::testbed::{Kind, Testbed};

pub(crate) trait Primary: Kind {
    fn observed_generation(&self) -> Option<i64>;

    fn is_current(&self) -> bool {
        self.observed_generation() == self.meta().generation
    }
}

impl Primary for Site {
    fn observed_generation(&self) -> Option<i64> {
        self.status.as_ref()?.observed_generation
    }
}

impl Primary for Census {
    fn observed_generation(&self) -> Option<i64> {
        self.status.as_ref()?.observed_generation
    }
}

pub(crate) struct Statuses<K> {
    api: Api<K>,
    version: String,
    events: LocalBoxStream<'static, kube::Result<WatchEvent<K>>>,
}

impl<K: Primary> Statuses<K> {
    pub(crate) async fn from_now(bed: &Testbed) -> Result<Self> {
        let api = bed.all::<K>();
        let version = api.list(&ListParams::default().limit(1)).await?.metadata.resource_version.unwrap_or_default();
        let events = api.watch(&WatchParams::default(), &version).await?.boxed_local();
        Ok(Self { api, version, events })
    }

    /// The next primary to change whose status describes its present spec.
    pub(crate) async fn next(&mut self) -> Result<K> {
        loop {
            match self.events.next().await.transpose()? {
                Some(WatchEvent::Modified(primary)) => {
                    self.version = primary.resource_version().unwrap_or_default();
                    if primary.is_current() {
                        return Ok(primary);
                    }
                }
                Some(WatchEvent::Bookmark(bookmark)) => self.version = bookmark.metadata.resource_version,
                Some(WatchEvent::Error(error)) => bail!("the driver's watch failed: {error}"),
                Some(_) => {}
                None => self.events = self.api.watch(&WatchParams::default(), &self.version).await?.boxed_local(),
            }
        }
    }
}
