//! `plan`: what a build would do to a cluster.
//!
//! The operator runs as it always does, on a client that stores nothing and remembers what it pretended.

mod diff;
mod mask;
mod rehearsal;
mod target;
mod write;

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

use self::rehearsal::Pretence;
pub(crate) use self::rehearsal::Rehearsal;
use crate::{
    format,
    json::{self, items, map_at},
    object::Key,
    text::{counted, printable},
};

/// What an operator would create, change and prune, from [`Operator::plan`](crate::Operator::plan). It is displayed as
/// a diff, without the values of Secrets.
#[derive(Debug)]
pub struct Preview {
    changes: Vec<Change>,
    stops: Vec<Stop>,
    primaries: usize,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    /// The primary that it is for, or else the object itself.
    group: Key,
    action: Action,
    title: String,
    lines: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    Delete,
    Create,
    Change,
    Prune,
}

/// A primary whose last pass is not the whole story.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stop {
    pub(crate) primary: String,
    pub(crate) failed: bool,
    pub(crate) why: String,
}

impl Preview {
    pub(crate) async fn new(rehearsal: &Rehearsal, mut stops: Vec<Stop>, primaries: usize) -> Self {
        let pretences = rehearsal.take_pretences().await;
        let mut mask = std::mem::take(&mut *rehearsal.mask.lock());
        mask.learn_from(&pretences);
        let masker = mask.finish();
        let mut changes: Vec<_> = pretences.into_iter().flat_map(|it| Change::all_of(it, &masker)).collect();
        changes.extend(rehearsal.take_others().into_iter().map(|(group, action, title)| Change {
            title: masker.text(&title),
            group,
            action,
            lines: Vec::new(),
        }));
        changes.sort();
        stops.iter_mut().for_each(|stop| stop.why = masker.text(&stop.why));
        stops.sort();
        Self { changes, stops, primaries }
    }

    /// Whether nothing would change.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Whether a pass failed, as when the server refuses one of its writes. One that only waits does not count.
    pub fn has_failures(&self) -> bool {
        self.stops.iter().any(|stop| stop.failed)
    }
}

impl Change {
    /// Two, if the object would be deleted and made again.
    fn all_of(Pretence { cluster, real, now, unchecked, .. }: Pretence, masker: &mask::Masker) -> Vec<Self> {
        let change = |action, object: &Value, old: Option<Value>, new: Option<Value>| {
            let key = key_of(object);
            let owner = items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
            let group = owner.map_or(key.clone(), |owner| Key::new(key.namespace(), text(&owner["name"])));
            let mut title = format!("{} {key}", text(&object["kind"]));
            title.extend(cluster.as_ref().map(|cluster| format!(" in the cluster {cluster}")));
            title.extend(owner.map(|owner| format!(", for {} {}", text(&owner["kind"]), group.name())));
            title.extend((unchecked && action == Action::Create).then_some(" (not checked by the server)"));
            let [old, new] = masker.objects([old, new]).map(|side| side.map(|it| essence(it, action)));
            Self { group, action, title, lines: diff::between(old.as_ref(), new.as_ref()) }
        };
        match (real.map(|real| real.unpack()), now.map(|now| now.unpack())) {
            (_, Some(now)) if is_bookkeeping(&now) => Vec::new(),
            (Some(real), Some(now))
                if real["metadata"]["uid"] == now["metadata"]["uid"] && is_marked(&real) == is_marked(&now) =>
            {
                let change = change(Action::Change, &now.clone(), Some(real), Some(now));
                Some(change).filter(|change| !change.lines.is_empty()).into_iter().collect()
            }
            (real, now) => {
                let now = now.filter(|now| !is_marked(now));
                let is_child = |object: &Value| object["metadata"]["annotations"][format::CLAIM].is_string();
                let removal = |real| if is_child(real) && now.is_none() { Action::Prune } else { Action::Delete };
                let removed = real.as_ref().map(|real| change(removal(real), real, None, None));
                let created = now.as_ref().map(|now| change(Action::Create, now, None, Some(now.clone())));
                removed.into_iter().chain(created).collect()
            }
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_marked(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn key_of(object: &Value) -> Key {
    Key::new(object["metadata"]["namespace"].as_str(), text(&object["metadata"]["name"]))
}

/// The record of a Secret's rewrites, which is left out as the annotation on any other kind is.
fn is_bookkeeping(object: &Value) -> bool {
    let owner = &object["metadata"]["ownerReferences"][0];
    owner["kind"] == "Secret" && object["metadata"]["name"] == format::rewrites_secret(text(&owner["uid"]))
}

/// Without what the title says, and what changes with every write.
fn essence(mut object: Value, action: Action) -> Value {
    const IDENTITY: [&str; 7] =
        ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];
    let is_new = action == Action::Create;
    map_at(&mut object, &["metadata", "annotations"])
        .retain(|key, _| key != format::REWRITES && !(is_new && (key == format::CLAIM || key == format::PRIMARY)));
    if is_new && items(&object["metadata"]["ownerReferences"]).iter().all(|owner| owner["controller"] == true) {
        map_at(&mut object, &["metadata"]).remove("ownerReferences");
    }
    map_at(&mut object, &["metadata"])
        .retain(|field, value| !IDENTITY.contains(&&**field) && !json::is_empty(value) && value != "");
    map_at(&mut object, &[]).retain(|field, value| match &**field {
        "apiVersion" | "kind" => false,
        "status" => !is_new,
        "metadata" => !json::is_empty(value),
        _ => true,
    });
    object.sort_all_objects();
    object
}

impl Action {
    fn words(self) -> (char, &'static str) {
        match self {
            Self::Create => ('+', "create"),
            Self::Change => ('~', "change"),
            Self::Prune => ('-', "prune"),
            Self::Delete => ('-', "delete"),
        }
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Change { action, title, lines, .. } in &self.changes {
            let (sign, verb) = action.words();
            writeln!(f, "{sign} {verb} {}", printable(title))?;
            lines.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
            writeln!(f)?;
        }
        for Stop { primary, why, .. } in &self.stops {
            writeln!(f, "! {} {}", printable(primary), printable(why))?;
        }
        if !self.stops.is_empty() {
            let stopped = self.stops.iter().map(|stop| &stop.primary).collect::<BTreeSet<_>>().len();
            writeln!(f, "What would follow for {} is not shown.\n", if stopped == 1 { "it" } else { "these" })?;
        }
        let count = |action: Action| {
            let count = self.changes.iter().filter(|change| change.action == action).count();
            (count > 0).then(|| format!("{count} to {}", action.words().1))
        };
        let counts = [Action::Create, Action::Change, Action::Prune, Action::Delete].into_iter().filter_map(count);
        let counts = if self.is_empty() { "no changes".into() } else { counts.collect::<Vec<_>>().join(", ") };
        writeln!(f, "{}: {counts}. Nothing was stored.", counted(self.primaries, "primary", "primaries"))
    }
}
