//! Saying which children should exist.

use std::{pin::pin, sync::Arc};

use super::{Context, Given, Live, Name};
use crate::{
    Cleanup, Desired, Error, KubeObject, Result,
    apply::{Child, Options, drop_unset},
    controller::Access,
    format,
    json::Editable,
    kind::{Address, Kind},
    object::{Object, Origin},
    pass::Pass,
};

/// What is left for the prefix of a generated name, which like the server's must fit in a label value.
const MAX_PREFIX: usize = 55;
const SUFFIX: usize = 8;

impl<K> Context<K> {
    /// Makes `desired` exist as a child of the primary, and sends no request if it already does.
    ///
    /// Name and namespace default to the primary's. With `generateName`, the name is that prefix and a suffix that
    /// is the same on every pass, so each child needs a prefix of its own. Drift in the fields given here is repaired,
    /// other managers' fields are left alone, and a field that is left out goes. A child that a later complete pass
    /// does not apply is pruned.
    pub async fn apply<T: KubeObject>(&self, desired: impl Into<Desired<T>>) -> Result<Live<'_, T>> {
        self.declare(desired.into(), Origin::Apply).await
    }

    /// Like [`apply`](Self::apply), but a child that exists is never changed. For generated values such as passwords.
    pub async fn create_once<T: KubeObject>(&self, desired: impl Into<Desired<T>>) -> Result<Live<'_, T>> {
        self.declare(desired.into(), Origin::Once).await
    }

    /// Spares a child from pruning without applying or reading it.
    pub fn keep<T: KubeObject>(&self, name: impl Into<Name>) -> Result<()> {
        let (_, address) = self.pass.needed(self.pass.locate(&self.kind_of::<T>(), &name.into(), Access::Own))?;
        self.pass.keep(&address);
        Ok(())
    }

    /// Deletes the child of this name, even one that can hold data, and says whether it has gone. If it has not, the
    /// primary runs again when it does. An object that is not this primary's child is left alone.
    pub async fn remove<T: KubeObject>(&self, name: impl Into<Name>) -> Result<Cleanup> {
        let (_, address) = self.pass.needed(self.pass.locate(&self.kind_of::<T>(), &name.into(), Access::Own))?;
        self.pass.needed_to_end(self.pass.remove(&address)).await
    }

    async fn declare<T: KubeObject>(&self, desired: Desired<T>, origin: Origin) -> Result<Live<'_, T>> {
        let round_trip = |bare| serde_json::to_value(T::deserialize(bare).ok()?).ok();
        let body = Editable::new(&desired.object).map(|body| drop_unset(body, round_trip));
        let given = body.map(|body| Given::new(self.kind_of::<T>(), body)).map_err(Error::from);
        let (kind, address, object) = self.pass.declare(given, origin, desired.options).await?;
        Ok(Live::new(&self.pass, kind, address, object))
    }
}

impl Pass {
    async fn declare(
        &self,
        given: Result<Given>,
        origin: Origin,
        options: Options,
    ) -> Result<(&Kind, Address, Arc<Object>)> {
        self.needed_to_end(pin!(async {
            let given = given?;
            let declared = self.declaration_of(&given, Access::Own)?;
            if declared.retired {
                let message = format!("{} is declared as retired, so it cannot be applied", declared.kind);
                return Err(Error::terminal(message).reason("Undeclared"));
            }
            let name = self.name_for(&given, |prefix| stable_seed(&self.plan.name, &self.primary().uid, prefix));
            let address = self.address_of(declared, given.metadata("namespace").as_deref(), &name)?;
            if let (None, Some(prefix)) = (given.metadata("name"), given.metadata("generateName"))
                && self.with_memo(&address, |memo| std::mem::replace(&mut memo.generated, true))
            {
                let message = format!("each {} needs a generateName of its own, not {prefix:?} again", declared.kind);
                return Err(Error::terminal(message));
            }
            self.keep(&address);
            let child = Child { address: address.clone(), kind: &declared.kind, body: given.body, origin, options };
            Ok((&*declared.kind, address, self.apply(child).await?))
        }))
        .await
    }

    /// Names are generated here and not by the server, so that a create whose answer is lost can be looked for.
    pub(super) fn name_for(&self, given: &Given, seed: impl FnOnce(&str) -> String) -> String {
        match (given.metadata("name"), given.metadata("generateName")) {
            (Some(name), _) => name.into(),
            (None, Some(prefix)) => generated_name(&prefix, &seed(&prefix)),
            (None, None) => self.address.key.name().to_owned(),
        }
    }
}

fn stable_seed(controller: &str, primary: &str, prefix: &str) -> String {
    format!("{controller}/{primary}/{prefix}")
}

fn generated_name(prefix: &str, seed: &str) -> String {
    [&prefix[..prefix.floor_char_boundary(MAX_PREFIX)], &format::digest(seed.as_bytes())[..SUFFIX]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_never_change_and_fit_in_a_label() {
        assert_eq!(stable_seed("pages", "1234", "job-"), "pages/1234/job-");
        assert_eq!(generated_name("job-", "abc"), "job-ba7816bf");
        assert_eq!(generated_name(&"x".repeat(100), "abc").len(), 63);
    }
}
