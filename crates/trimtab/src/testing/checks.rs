//! The checks of a trial that has settled.

use std::collections::BTreeSet;

use http::Method;
use serde_json::{Value, json};
use trimtab_cluster::Verb;

use super::{
    OrFail, Trial, report,
    sandbox::writes,
    survey::{Found, admin},
};
use crate::{api::Request, json::items};

impl Trial {
    /// Runs one more pass for every primary, and fails if that writes anything but Events.
    ///
    /// It catches a time, a counter or a random value in what is applied, and lists in no fixed order.
    pub async fn assert_second_pass_writes_nothing(&self) {
        self.assert_silent("a second pass", || {
            self.note("every primary runs again");
            self.monitor().run_again(|_| true);
        })
        .await;
    }

    /// Restarts the operator, and fails if it writes anything but Events.
    ///
    /// It catches state that is kept only in memory.
    pub async fn assert_restart_writes_nothing(&self) {
        self.assert_silent("a restart", || self.restart()).await;
    }

    async fn assert_silent(&self, what: &str, provoke: impl FnOnce()) {
        self.settle_on_primaries().await;
        let before = self.history(&writes()).len();
        provoke();
        self.settle().await;
        let wrote: Vec<_> = self.history(&writes()).iter().skip(before).map(report::name_of).collect();
        assert!(wrote.is_empty(), "{what} should write nothing, but wrote: {}", wrote.join(", "));
    }

    /// Deletes every primary, and fails if one stays, or anything that the operator has created.
    ///
    /// It catches a cleanup that never ends, and objects that belong to nobody. A cleanup that waits for a time is
    /// given none: it is run again at once, three times.
    pub async fn assert_deletion_leaves_nothing(&self) {
        self.settle_on_primaries().await;
        let before = self.survey().await.found;
        self.delete_primaries().await;
        let after = self.survey().await.found;

        let remains = |found: &&Found| found.is_primary || found.object.claim.is_some();
        let finalizers = |found: &Found| found.object.metadata().finalizers;
        let mut left: Vec<_> = after.iter().filter(remains).map(|it| leftover(it, &finalizers(it))).collect();

        let uids = |all: &[Found]| all.iter().map(|found| found.object.uid.to_string()).collect::<BTreeSet<_>>();
        let (gone, named) = (&uids(&before) - &uids(&after), after.iter().filter(remains).map(|it| &it.object.uid));
        let named: BTreeSet<_> = named.map(|uid| &**uid).collect();
        for object in self.still_there().await {
            // Settling has not waited for the garbage collector where the kind is not a declared one.
            let (metadata, text) = (&object["metadata"], |value: &Value| value.as_str().unwrap_or("").to_owned());
            let owners = items(&metadata["ownerReferences"]);
            let is_garbage = !owners.is_empty() && owners.iter().all(|owner| gone.contains(&text(&owner["uid"])));
            if !is_garbage && !named.contains(&*text(&metadata["uid"])) {
                left.push(format!("{} {}", text(&object["kind"]), text(&metadata["name"])));
            }
        }
        assert!(left.is_empty(), "deletion should leave nothing, but left: {}", left.join(", "));
    }

    /// Without a primary, every check would pass.
    async fn settle_on_primaries(&self) {
        self.settle().await;
        assert!(self.survey().await.found.iter().any(|found| found.is_primary), "there is no primary to check");
        assert!(self.monitor().serves_any(), "the operator serves no primary: do its selectors leave them all out?");
    }

    pub(super) async fn delete_primaries(&self) {
        self.note("every primary is deleted");
        for found in self.survey().await.found.iter().filter(|found| found.is_primary) {
            let options = json!({"propagationPolicy": "Background"}).to_string();
            let request = Request::get(&found.kind, &found.object.key);
            match admin(self).fetch(request.sending(Method::DELETE, "application/json", options)).await {
                Err(error) if error.is_absence_of(&found.object.key) => {}
                answer => _ = answer.or_fail(format_args!("cannot delete {found}")),
            }
        }
        self.settle().await;
        for _ in 0..super::trial::RETRIES {
            if self.monitor().run_again(|why| why.is_some()) > 0 {
                self.settle().await;
            }
        }
    }

    /// What the operator has created, of whatever kind and by whatever client, that exists now.
    async fn still_there(&self) -> Vec<Value> {
        let created = self.history(&writes().no_subresource().status(201)).into_iter();
        let paths = created.filter_map(|made| match made.verb {
            Verb::Create => Some(format!("{}/{}", made.path, made.name?)),
            _ => Some(made.path),
        });
        let mut objects = Vec::new();
        for path in paths.collect::<BTreeSet<_>>() {
            match admin(self).fetch(Request::at(path.clone())).await {
                Err(error) if error.code() == Some(404) => {}
                answer => {
                    let body = answer.or_fail(format_args!("cannot get {path}"));
                    objects.push(serde_json::from_slice(&body).or_fail(format_args!("cannot get {path}")));
                }
            }
        }
        objects
    }
}

fn leftover(found: &Found, finalizers: &[String]) -> String {
    if finalizers.is_empty() { found.to_string() } else { format!("{found} (held by {})", finalizers.join(" and ")) }
}
