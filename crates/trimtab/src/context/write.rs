//! Single writes, for what is not a declared child: the primary, other people's objects, things made once per event.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use super::{Context, Given, Live};
use crate::{
    Error, KubeObject, Result,
    apply::{fields, normalize},
    controller::Access,
    interest::Lens,
    json::{self, Editable, Raw, map_at},
    kind::{Address, Kind},
    object::{Object, Origin, Version, View},
    pass::{Pass, Verb, Write},
};

/// A change to an existing object, for [`Context::patch`].
///
/// ```
/// # use serde_json::json;
/// let approved = trimtab::Patch::merge(json!({"status": {"phase": "Approved"}})).status();
/// ```
#[derive(Clone, Debug)]
pub struct Patch {
    form: Form,
    body: Value,
    status: bool,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Merge,
    Json,
    Apply,
}

impl Patch {
    /// A JSON merge patch: maps are merged, lists are replaced, and a null removes.
    pub fn merge(patch: Value) -> Self {
        Self { form: Form::Merge, body: patch, status: false }
    }

    /// A JSON patch: a list of operations.
    pub fn json(operations: Value) -> Self {
        Self { form: Form::Json, body: operations, status: false }
    }

    /// A server-side apply of some fields. Those that this controller applied earlier and now leaves out are removed.
    pub fn apply(fields: Value) -> Self {
        Self { form: Form::Apply, body: fields, status: false }
    }

    /// Sends the patch to the status subresource. Its paths still start at the object's root.
    #[must_use]
    pub fn status(self) -> Self {
        Self { status: true, ..self }
    }

    /// The write for `object`, unless it would change nothing.
    fn plan(&self, object: &View<'_>, manager: &Arc<str>) -> Result<Option<Write>> {
        let invalid = |why: &dyn std::fmt::Display| {
            Error::terminal(format_args!("invalid patch of {} {}: {why}", object.kind, object.key))
        };
        let mut body = Editable::new(&self.body)?;
        let unchanged = |edit: &dyn Fn(&mut Value) -> bool| {
            let mut result = object.json().clone();
            edit(&mut result) && json::same(&as_stored(result, object, self.status), object.json())
        };
        let (verb, needless) = match self.form {
            Form::Merge | Form::Apply if !self.body.is_object() => return Err(invalid(&"it must be a JSON object")),
            Form::Merge => {
                let merge = |result: &mut Value| {
                    json_patch::merge(result, &self.body);
                    true
                };
                (Verb::Merge, unchanged(&merge))
            }
            Form::Json => {
                let operations: json_patch::Patch =
                    serde_json::from_value(self.body.clone()).map_err(|e| invalid(&e))?;
                (Verb::Json, unchanged(&|result| json_patch::patch(result, &operations).is_ok()))
            }
            Form::Apply => {
                normalize(&mut body, object.kind, self.status);
                let differences = fields::differences(Raw(&body.text()), manager, self.status, object);
                (Verb::Apply(manager.clone()), differences.is_empty())
            }
        };
        Ok((!needless).then_some(Write { verb, status: self.status, body }))
    }
}

/// What the server makes of `sent` when it is written over `current`, or over its status.
fn as_stored(mut sent: Value, current: &View<'_>, status: bool) -> Value {
    map_at(&mut sent, &["metadata"]).retain(|field, value| {
        // Managed fields are not cached, so an empty list of them may well be a change.
        field == "managedFields" || !json::is_empty(value)
    });
    if !status {
        return sent;
    }
    // Built-in kinds take metadata through their status too.
    let mut stored = current.json().clone();
    for part in ["metadata", "status"] {
        match map_at(&mut sent, &[]).remove(part) {
            Some(value) => map_at(&mut stored, &[]).insert(part.into(), value),
            None => map_at(&mut stored, &[]).remove(part),
        };
    }
    stored
}

type Stored<'a> = (&'a Kind, Address, Arc<Object>);

impl<K> Context<K> {
    /// Creates an object, and fails if its name is taken. Name and namespace default to the primary's.
    ///
    /// An object of an [owned](crate::Controller::owns) kind becomes a child that goes with the primary but is never
    /// pruned. Prefer [`apply`](Self::apply) for anything that should simply exist.
    pub async fn create<T: KubeObject>(&self, object: T) -> Result<Live<'_, T>> {
        Ok(self.live(self.pass.create(self.given(&object)?).await?))
    }

    /// Patches `object`, and sends no request if that would change nothing.
    ///
    /// If the object has changed since it was read, the patch lands on the newer version, unless it names a
    /// `resourceVersion`. It never lands on a successor of the same name.
    pub async fn patch<T: KubeObject>(&self, object: &T, patch: Patch) -> Result<Live<'_, T>> {
        let version = patch.body["metadata"]["resourceVersion"].as_str();
        let plan = |current: &View<'_>| patch.plan(current, &self.pass.plan.patch_manager);
        Ok(self.live(self.pass.change(&self.given(object)?, version, plan).await?))
    }

    /// Replaces the stored object with `object`, and fails if it has changed since it was read.
    pub async fn replace<T: KubeObject>(&self, object: &T) -> Result<Live<'_, T>> {
        Ok(self.live(self.pass.replace(&self.given(object)?, false).await?))
    }

    /// [`replace`](Self::replace) for the status subresource.
    pub async fn replace_status<T: KubeObject>(&self, object: &T) -> Result<Live<'_, T>> {
        Ok(self.live(self.pass.replace(&self.given(object)?, true).await?))
    }

    /// Deletes `object`, whoever made it. It is no error if it has already gone, and a successor is left alone.
    pub async fn delete<T: KubeObject>(&self, object: &T) -> Result<()> {
        let given = self.given(object)?;
        let (_, address, uid) = self.pass.identify(&given).await?;
        self.pass.update(&address, &uid, |current| Ok((!current.is_deleting()).then(Write::delete))).await.map(drop)
    }

    fn live<'cx, T: KubeObject>(&'cx self, (kind, address, object): Stored<'cx>) -> Live<'cx, T> {
        Live::new(&self.pass, kind, address, object)
    }
}

impl Pass {
    async fn create(&self, mut given: Given) -> Result<Stored<'_>> {
        let declared = self.declaration_of(&given, Access::Write)?;
        let name = self.name_for(&given, |_| fastrand::u128(..).to_string());
        let address = self.address_of(declared, given.metadata("namespace").as_deref(), &name)?;
        given.body.map_at(&["metadata"]).retain(|field, _| field != b"resourceVersion" && field != b"uid");

        for _ in self.attempts() {
            if let Some(existing) = self.shared.stored(&address).await? {
                self.look(&address, Lens::Existence, Some(&existing));
                let message = format!("cannot create {} {}: it already exists", declared.kind, address.key);
                return Err(Error::retry(message).reason("AlreadyExists"));
            }
            if declared.children.is_some() {
                self.with_owner(&address, |owner| owner.claim(&mut given.body, &address.key, Origin::Create));
                self.hold_primary_for(&address).await?;
            }
            if let Some(written) = self.send(&address, None, Write::new(Verb::Create, given.body.clone())).await? {
                return Ok((&declared.kind, address, written.object));
            }
        }
        Err(self.contended(&address))
    }

    async fn replace(&self, given: &Given, status: bool) -> Result<Stored<'_>> {
        let plan = |current: &View<'_>| {
            let changes = json::merge_patch(current.json(), &as_stored(given.body.to_value(), current, status));
            Ok(changes.map(|_| Write { verb: Verb::Replace, status, body: given.body.clone() }))
        };
        self.change(given, given.metadata("resourceVersion").as_deref(), plan).await
    }

    /// Writes to the very object that `given` was read from and, with a `version`, to no other version of it.
    async fn change(
        &self,
        given: &Given,
        version: Option<&str>,
        plan: impl Fn(&View<'_>) -> Result<Option<Write>>,
    ) -> Result<Stored<'_>> {
        let (kind, address, uid) = self.identify(given).await?;
        let conflict = |what| Error::retry(format_args!("{kind} {} {what}", address.key)).reason("Conflict");
        let plan = |current: &Object| match version {
            Some(version) if version != current.version.as_str() => Err(conflict("has changed since it was read")),
            _ => plan(&View::new(kind, current)),
        };
        let written = self.update(&address, &uid, plan).await?.ok_or_else(|| conflict("no longer exists"))?;
        Ok((kind, address, written.object))
    }

    /// Finds the object that `given` was read from, and makes sure that the view is not behind that reading.
    async fn identify<'a>(&self, given: &'a Given) -> Result<(&Kind, Address, Cow<'a, str>)> {
        let declared = self.declaration_of(given, Access::Write)?;
        let Some((name, uid)) = given.metadata("name").zip(given.metadata("uid")) else {
            return Err(Error::terminal(format_args!(
                "this {} has no UID: read it before writing to it",
                declared.kind
            )));
        };
        let address = self.address_of(declared, given.metadata("namespace").as_deref(), &name)?;
        let read = given.metadata("resourceVersion").as_deref().map(Version::from);
        let current = self.shared.current(&address).await?;
        if !current.is_some_and(|current| read.map_or(*current.uid == *uid, |read| current.version >= read)) {
            self.shared.refresh(&address).await?;
        }
        Ok((&declared.kind, address, uid))
    }
}
