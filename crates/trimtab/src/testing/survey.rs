//! A trial's objects as the server has them, whatever the operator sees of them.

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures::future::join_all;
use serde::Deserialize;
use serde_json::Value;
use trimtab_cluster::Match;

use super::{OrFail, Sandbox};
use crate::{
    Operator,
    api::{Api, Request},
    apply::health::{self, Health},
    json::items,
    kind::Kind,
    metrics::RequestMetrics,
    object::{Object, View},
    permission::Place,
};

/// Knows where to look: at each declared kind, wherever it is watched.
pub(super) struct Surveyor {
    lists: Vec<List>,
    /// The UIDs that were there before the trial, in places that it shares with others.
    earlier: BTreeSet<Arc<str>>,
}

#[derive(Clone)]
struct List {
    kind: Kind,
    namespace: Option<String>,
    is_primary: bool,
}

pub(super) struct Survey {
    pub(super) found: Vec<Found>,
    /// The first whose owners have all gone.
    garbage: Option<String>,
}

pub(super) struct Found {
    pub(super) kind: Kind,
    pub(super) object: Arc<Object>,
    pub(super) json: Value,
    pub(super) is_primary: bool,
}

impl Surveyor {
    pub(super) async fn new(operator: &Operator, sandbox: &Sandbox) -> Self {
        let primaries = operator.controllers.iter().map(|controller| (&controller.primary.kind, true));
        let others = operator.controllers.iter().flat_map(|it| &it.others).map(|other| (&other.kind, false));
        let mut lists = Vec::<List>::new();
        for (kind, is_primary) in primaries.chain(others).filter(|(kind, _)| kind.coverage.cluster.is_none()) {
            for place in Place::all_of(kind, &operator.settings.extent.borrow()) {
                let namespace = place.namespace(&sandbox.namespace).map(str::to_owned);
                if !lists.iter().any(|list| list.kind.shares_storage_with(kind) && list.covers(namespace.as_deref())) {
                    lists.push(List { kind: kind.clone(), namespace, is_primary });
                }
            }
        }
        let shared = lists.iter().filter(|list| list.namespace.as_ref() != Some(&sandbox.namespace));
        let earlier = join_all(shared.map(|list| list.fetch(sandbox))).await.into_iter().flatten();
        Self { earlier: earlier.map(|found| found.object.uid.clone()).collect(), lists }
    }

    /// What is in the trial's namespace, and elsewhere its primaries and what its operator has made.
    pub(super) async fn survey(&self, sandbox: &Sandbox) -> Survey {
        let all = join_all(self.lists.iter().map(|list| list.fetch(sandbox))).await;
        let (mut found, mut alive) = (all.into_iter().flatten().collect::<Vec<_>>(), BTreeSet::new());
        found.retain(|found| alive.insert(found.object.uid.clone()));

        let created = sandbox.history(&Match::writes().status(201));
        found.retain(|Found { kind, object, is_primary, .. }| {
            let is_made = created.iter().any(|made| {
                (&made.resource, made.namespace.as_deref(), made.name.as_deref())
                    == (&kind.resource.plural, object.key.namespace(), Some(object.key.name()))
            });
            let is_here = object.key.namespace() == Some(&sandbox.namespace);
            (is_here || *is_primary || is_made) && !self.earlier.contains(&object.uid)
        });

        let is_garbage = |found: &&Found| {
            let has_gone = |owner: &Value| {
                let would_list =
                    |list: &List| owner["kind"] == list.kind.resource.kind && list.covers(found.object.key.namespace());
                self.lists.iter().any(would_list) && !alive.contains(owner["uid"].as_str().unwrap_or_default())
            };
            !found.object.is_deleting() && !found.owners().is_empty() && found.owners().iter().all(has_gone)
        };
        Survey { garbage: found.iter().find(is_garbage).map(Found::to_string), found }
    }
}

impl List {
    fn covers(&self, namespace: Option<&str>) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == namespace
    }

    async fn fetch(&self, sandbox: &Sandbox) -> Vec<Found> {
        #[derive(Deserialize)]
        struct Page {
            items: Option<Vec<Arc<Object>>>,
        }
        let kind = &self.kind;
        let body = match admin(sandbox).fetch(Request::list(kind, self.namespace.as_deref())).await {
            Err(error) if error.code() == Some(404) && kind.coverage.optional => return Vec::new(),
            Err(error) if error.code() == Some(404) => panic!("the cluster has no {kind}: add it with `Harness::crd`"),
            answer => answer.or_fail(format_args!("cannot list {kind}")),
        };
        let page: Page = serde_json::from_slice(&body).or_fail(format_args!("cannot list {kind}"));
        let found = |object: Arc<Object>| {
            let json = View::new(kind, &object).json().clone();
            Found { kind: kind.clone(), object, json, is_primary: self.is_primary }
        };
        page.items.unwrap_or_default().into_iter().map(found).collect()
    }
}

pub(super) fn admin(sandbox: &Sandbox) -> Api {
    Api::new(sandbox.client.clone(), 1, RequestMetrics::default())
}

impl Survey {
    /// What Kubernetes' own controllers have yet to do, if anything.
    pub(super) fn in_motion(&self, pods_start: bool) -> Option<String> {
        let garbage = self.garbage.as_ref().map(|garbage| format!("{garbage} has not been collected"));
        garbage.or_else(|| self.found.iter().find_map(|found| found.in_motion(pods_start)))
    }

    pub(super) fn changed_since(&self, earlier: &Self) -> Option<String> {
        let missing_from = |one: &Self, other: &Self| {
            let versions: BTreeSet<_> = other.found.iter().map(Found::version).collect();
            one.found.iter().find(|found| !versions.contains(&found.version())).map(|it| format!("{it} keeps changing"))
        };
        missing_from(self, earlier).or_else(|| missing_from(earlier, self))
    }
}

impl Found {
    pub(super) fn owners(&self) -> &[Value] {
        items(&self.json["metadata"]["ownerReferences"])
    }

    fn version(&self) -> (&str, &str) {
        (&self.object.uid, self.object.version.as_str())
    }

    fn in_motion(&self, pods_start: bool) -> Option<String> {
        if self.object.is_deleting() {
            let finalizers = items(&self.json["metadata"]["finalizers"]);
            let collecting = finalizers.iter().any(|name| name == "foregroundDeletion" || name == "orphan");
            return collecting.then(|| format!("{self} waits for the garbage collector"));
        }
        let runs_pods = matches!(self.kind.name(), ("apps", _) | ("", "Pod")) && self.json["spec"]["paused"] != true;
        let progressing = || health::of(&View::new(&self.kind, &self.object)) == Health::Progressing;
        (pods_start && runs_pods && progressing())
            .then(|| format!("{self} has not rolled out: {}", self.json["status"]))
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.object.key.name())
    }
}
