//! The pass for a primary that has left the view.

use std::sync::Arc;

use super::{Cleanup, Pass, Verdict, pause::is_paused};
use crate::{
    Error, Result,
    api::{ApiError, Request},
    object::Object,
};

impl Pass {
    pub(super) async fn bid_farewell(self: &Arc<Self>) -> Result<Verdict> {
        // There is no status left to write.
        self.state.lock().superseded = true;
        let Some(cleanup) = &self.plan.controls.on_deleted else { return Ok(Verdict::Skipped) };
        // A plan watches nothing, so what has left its view is still in the cluster.
        if self.shared.rehearsal.get().is_some() {
            return Ok(Verdict::Skipped);
        }
        // Pausing and then deleting is how a primary is moved elsewhere with all that it has made.
        let last = self.primary();
        if is_paused(&last) || !self.served(&last).await? || !self.is_deleted().await? {
            return Ok(Verdict::Skipped);
        }
        let pending = Error::wait("it has been deleted, and is still being cleaned up").reason("Terminating");
        match self.call(cleanup).await? {
            Cleanup::Done => Ok(Verdict::Finalized),
            Cleanup::Pending => Err(pending),
            Cleanup::PendingFor(delay) => Err(pending.after(delay)),
        }
    }

    /// A primary also leaves the view with a selector or a namespace, so only the server can say.
    async fn is_deleted(&self) -> Result<bool> {
        let (kind, key) = (&self.plan.primary.kind, &self.address.key);
        let answer = self.shared.api.fetch(Request::get(kind, key).metadata_only()).await;
        let watched = self.shared.engine().cache().watch_of(self.address.kind, key.namespace()).is_some();
        match answer.and_then(|body| serde_json::from_slice::<Arc<Object>>(&body).map_err(ApiError::broken)) {
            Ok(stored) => Ok(stored.uid != self.primary().uid),
            Err(error) if error.is_absence_of(key) => Ok(true),
            // The watch saw it go, and its definition has gone after it. But the objects of an optional kind also leave
            // the view when their version is no longer served.
            Err(error) if error.code() == Some(404) => Ok(watched && !kind.coverage.optional),
            // The namespace was taken away along with the right to ask.
            Err(error) if error.code() == Some(403) && !watched => Ok(false),
            Err(error) => Err(error.about("get", kind, key)),
        }
    }
}
