//! An object that a pass holds without having read it.

use std::{fmt, marker::PhantomData, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    KubeObject, Result,
    error::contain,
    format,
    interest::Lens,
    json::map_at,
    kind::{Address, Kind},
    object::{Object, Stamp, View},
    pass::Pass,
};

/// An object as the server has it. The primary depends only on as much of it as is read through these methods.
pub struct Live<'cx, T> {
    pass: &'cx Pass,
    kind: &'cx Kind,
    address: Address,
    object: Arc<Object>,
    marker: PhantomData<fn() -> T>,
}

impl<'cx, T: KubeObject> Live<'cx, T> {
    pub(super) fn new(pass: &'cx Pass, kind: &'cx Kind, address: Address, object: Arc<Object>) -> Self {
        Self { pass, kind, address, object, marker: PhantomData }
    }

    /// The object's name, which may have been generated.
    pub fn name(&self) -> &str {
        self.address.key.name()
    }

    /// A value computed from the object. The primary runs again when that value changes.
    ///
    /// `projection` may be called twice now, and again on each change to the object, so it must be quick and depend on
    /// nothing else. If the object cannot be decoded this gives `None`, and the pass fails with the reason.
    pub fn select<V: PartialEq + Send + 'static>(
        &self,
        projection: impl Fn(&T) -> Option<V> + Send + Sync + 'static,
    ) -> Option<V> {
        let Ok(object) = self.decode() else {
            self.look(Lens::Whole);
            return None;
        };
        let (value, last) = (projection(&object), LastValue(Mutex::new(None)));
        last.keep(&self.object, || projection(&object));
        self.look(Lens::Projection(Arc::new(move |old, new| {
            let project = |object: &View<'_>| Some(projection(&*object.typed()?));
            contain(|| last.differs(old, new, project)).flatten().unwrap_or(true)
        })));
        value
    }

    /// The whole object. The primary runs again on any change to it.
    pub fn read(&self) -> Result<T> {
        self.look(Lens::Whole);
        self.decode()
    }

    /// Ends the pass as waiting unless the object [is ready](Self::is_ready). Nothing fails, and nothing is pruned.
    pub fn ready(&self) -> Result<()> {
        self.pass.needed(self.pass.look_at_health(&self.address, self.kind, &self.object))
    }

    /// Whether the object has become what its present spec asks for: a workload rolled out, a Job complete, a claim
    /// bound, anything else with `Ready` true. The primary runs again when the answer changes.
    pub fn is_ready(&self) -> bool {
        self.pass.look_at_health(&self.address, self.kind, &self.object).is_ok()
    }

    /// A digest of everything but metadata and status. As an annotation on a Pod template, it rolls the Pods when
    /// this object changes.
    ///
    /// A Secret's digest is keyed with its UID, so that those who can read only the Pods cannot test guesses.
    pub fn digest(&self) -> String {
        self.look(Lens::Projection(Arc::new(|old, new| content(old) != content(new))));
        let key = if self.kind.is_secret() { &*self.object.uid } else { "" };
        format::digest(format!("{key}{}", content(&View::new(self.kind, &self.object))).as_bytes())
    }

    fn decode(&self) -> Result<T> {
        self.pass.needed(View::new(self.kind, &self.object).decode())
    }

    fn look(&self, lens: Lens) {
        self.pass.look(&self.address, lens, Some(&self.object));
    }
}

/// What a projection gave for the version that it saw last, so that the next change need not decode that again.
struct LastValue<V>(Mutex<Option<(Stamp, Option<V>)>>);

impl<V: PartialEq> LastValue<V> {
    /// `project` gives `None` for an object that cannot be decoded, and then so does this.
    fn differs(
        &self,
        old: &View<'_>,
        new: &View<'_>,
        project: impl Fn(&View<'_>) -> Option<Option<V>>,
    ) -> Option<bool> {
        let (before, after) = (self.take_for(old).or_else(|| project(old))?, project(new)?);
        let differs = before != after;
        self.keep(new, || after);
        Some(differs)
    }

    /// A value that owns memory is not kept: it could be large, and every reader of the object would have a copy.
    fn keep(&self, object: &Object, value: impl FnOnce() -> Option<V>) {
        if !std::mem::needs_drop::<V>() {
            *self.0.lock() = Some((object.stamp(), value()));
        }
    }

    fn take_for(&self, object: &Object) -> Option<Option<V>> {
        self.0.lock().take_if(|(stamp, _)| *stamp == object.stamp()).map(|(_, value)| value)
    }
}

fn content(object: &View<'_>) -> Value {
    let mut content = object.json().clone();
    map_at(&mut content, &[]).retain(|key, _| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status"));
    content.sort_all_objects();
    content
}

impl<T> Clone for Live<'_, T> {
    fn clone(&self) -> Self {
        Self { address: self.address.clone(), object: self.object.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Live<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.object)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    /// For each change of version and number: whether the number differs, and how many objects were projected.
    fn follow<V: PartialEq>(changes: &[[(&str, u64); 2]], value: impl Fn(u64) -> V) -> Vec<(bool, usize)> {
        let (kind, last) = (Kind::of::<ConfigMap>(), LastValue(Mutex::new(None)));
        let object = |(version, n)| Object::from_value(&json!({"metadata": {"resourceVersion": version}, "n": n}));
        let compare = |change: &[_; 2]| {
            let ([old, new], calls) = (change.map(object), Cell::new(0));
            let project = |object: &View<'_>| {
                calls.update(|calls| calls + 1);
                Some(object.json()["n"].as_u64().map(&value))
            };
            (last.differs(&View::new(&kind, &old), &View::new(&kind, &new), project).unwrap(), calls.get())
        };
        changes.iter().map(compare).collect()
    }

    #[test]
    fn a_run_of_changes_projects_each_version_once_unless_the_value_owns_memory() {
        let changes = [[("1", 5), ("2", 5)], [("2", 5), ("3", 6)], [("3", 6), ("4", 6)], [("4", 6), ("5", 5)]];
        assert_eq!(follow(&changes, |n| n), [(false, 2), (true, 1), (false, 1), (true, 1)]);
        assert_eq!(follow(&changes, |n| n.to_string()), [(false, 2), (true, 2), (false, 2), (true, 2)]);
    }

    #[test]
    fn a_kept_value_stands_for_no_other_version_nor_for_one_that_a_restore_has_used_again() {
        let changes = [[("1", 5), ("2", 6)], [("1", 5), ("3", 6)], [("3", 7), ("4", 6)]];
        assert_eq!(follow(&changes, |n| n), [(true, 2); 3]);
    }
}
