//! Making a child what a pass asks for, with no request if it already is.
//!
//! Where the server stores our fields as sent, comparing them is exact. Where it rewrites them (a quantity, a default,
//! a webhook), the differences that remain right after an apply are the server's doing. Their digest goes on the
//! object, and the same differences are from then on no reason to write, after a restart too.

mod desired;
pub(crate) mod fields;
mod fight;
pub(crate) mod health;
mod managers;
mod prune;

use std::{
    hash::BuildHasher,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

pub use self::desired::Desired;
pub(crate) use self::desired::{Options, Owner, Standing, normalize};
use self::{fields::Difference, fight::Fight, health::Health};
use crate::{
    Error, Result, format,
    interest::Lens,
    json::map_at,
    kind::{Address, Kind},
    object::{Object, Origin, View},
    pass::{Pass, Verb, Write},
};

/// A child as it is sent.
pub(crate) struct Child<'a> {
    pub(crate) address: Address,
    pub(crate) kind: &'a Kind,
    pub(crate) body: Value,
    pub(crate) origin: Origin,
    pub(crate) options: Options,
}

impl Child<'_> {
    fn outside_selector(&self) -> Error {
        let (kind, key, selection) = (self.kind, &self.address.key, &self.kind.coverage.selection);
        Error::terminal(format_args!("{kind} {key} cannot be followed: it does not match {selection}"))
            .reason("OutsideSelector")
    }
}

/// What the passes of one primary remember about a child. Most children need nothing.
#[derive(Default)]
pub(crate) struct Memo {
    /// The digest of the server's rewrites, where it cannot go on the object.
    rewrites: Option<String>,
    fight: Option<Fight>,
}

impl Memo {
    pub(crate) fn is_needed(&self, now: Instant) -> bool {
        self.rewrites.is_some() || self.fight.as_ref().is_some_and(|fight| !fight.is_over(now))
    }
}

impl Pass {
    pub(crate) async fn apply(&self, mut child: Child<'_>) -> Result<Arc<Object>> {
        normalize(&mut child.body, child.kind, false);
        self.with_owner(&child.address, |owner| owner.claim(&mut child.body, &child.address.key, child.origin));
        if !child.options.take_over.is_empty() {
            let managers = child.options.take_over.join(",");
            map_at(&mut child.body, &["metadata", "annotations"]).insert(format::TOOK_OVER.into(), managers.into());
        }

        // Such a child would never be pruned. Fields can be judged only once the server has filled them in.
        if !child.kind.coverage.selection.allows_labels_of(&child.body) {
            return Err(child.outside_selector());
        }
        let live = self.converge(&child).await?;
        if live.is_outside() {
            return Err(child.outside_selector());
        }
        let lens = if child.origin == Origin::Once { Lens::Ownership } else { self.fields_lens() };
        self.look(&child.address, lens, Some(&live));
        if self.plan.status.keeps_ready()
            && let Err(unready) = self.look_at_health(&child.address, child.kind, &live)
        {
            self.note_unready(unready);
        }
        Ok(live)
    }

    async fn converge(&self, child: &Child<'_>) -> Result<Arc<Object>> {
        let address = &child.address;
        let mut may_record = true;
        for _ in self.attempts() {
            let current = self.shared.stored(address).await?;
            if let Some(live) = &current {
                let standing = self.check_standing(child, live)?;
                let differences = self.differences(child, live);
                let exists_once = child.origin == Origin::Once && standing == Standing::Ours;
                if exists_once || self.accounts_for(address, live, &differences) {
                    self.plan.metrics.writes_skipped.inc();
                    return Ok(live.clone());
                }
                if !self.prepare_update(child, live, standing).await? {
                    continue;
                }
                if self.yields_in_fight(child, &differences).await {
                    return Ok(live.clone());
                }
            } else {
                self.prepare_creation(address).await?;
            }

            let Some(stored) = self.send_apply(child, current.as_ref()).await? else { continue };
            let rewrites = self.differences(child, &stored);
            if child.origin == Origin::Once || self.accounts_for(address, &stored, &rewrites) {
                return Ok(stored);
            }
            // A digest of a Secret's data would let anyone who sees its metadata test guesses.
            let secret = child.kind.is_secret() && rewrites.iter().any(|rewrite| rewrite.path.starts_with(".data"));
            if secret || !std::mem::take(&mut may_record) {
                self.with_memo(address, |memo| memo.rewrites = Some(fields::digest(&rewrites)));
                return Ok(stored);
            }
            let record = json!({"metadata": {"annotations": {format::REWRITES: fields::digest(&rewrites)}}});
            self.send(address, Some(&stored), Write::new(Verb::Annotate, record)).await?;
        }
        Err(self.contended(address))
    }

    /// Ends the pass as waiting if `live` is not for us to write.
    fn check_standing(&self, child: &Child<'_>, live: &Arc<Object>) -> Result<Standing> {
        let standing = self.standing(&child.address, live);
        let (reason, problem) = match standing {
            _ if live.is_deleting() => ("ChildDeleting", "is being deleted, and will be made again once it has gone"),
            Standing::Taken => ("NotOwned", "belongs to another owner"),
            Standing::Stranger if !child.options.adopt => {
                ("NotOwned", "already exists and was not made for this object")
            }
            _ => return Ok(standing),
        };
        self.look(&child.address, Lens::Ownership, Some(live));
        Err(Error::wait(format_args!("{} {} {problem}", child.kind, live.key)).reason(reason))
    }

    fn differences(&self, child: &Child<'_>, live: &Object) -> Vec<Difference> {
        fields::differences(&child.body, &self.plan.child_manager, false, &View::new(child.kind, live))
    }

    /// Whether `differences` are just what the server is known to make of this desired object.
    fn accounts_for(&self, address: &Address, live: &Object, differences: &[Difference]) -> bool {
        differences.is_empty() || {
            let digest = Some(fields::digest(differences));
            live.metadata().annotations.remove(format::REWRITES) == digest
                || self.with_memo(address, |memo| memo.rewrites == digest)
        }
    }

    /// The events of a child can arrive before the deletion mark of its primary. So before undoing what looks like
    /// drift but could be the garbage collector's work, ask the server.
    pub(crate) async fn prepare_creation(&self, address: &Address) -> Result<()> {
        let lens = self.fields_lens();
        let vanished = self.shared.engine().earlier_lenses(self.id, address).iter().any(|earlier| earlier.is(&lens));
        if vanished {
            self.confirm_primary().await?;
        }
        self.hold_primary_for(address).await
    }

    /// Returns `false` if `live` has moved on and must be looked at again.
    async fn prepare_update(&self, child: &Child<'_>, live: &Arc<Object>, standing: Standing) -> Result<bool> {
        if standing != Standing::Ours {
            self.confirm_primary().await?;
        }
        self.hold_primary_for(&child.address).await?;
        let earlier = &child.options.take_over;
        if earlier.is_empty() || live.metadata().annotations.get(format::TOOK_OVER) == Some(&earlier.join(",")) {
            return Ok(true);
        }
        self.take_over(&child.address, live, earlier).await
    }

    /// Puts off the repair of a field that another writer keeps changing back.
    async fn yields_in_fight(&self, child: &Child<'_>, differences: &[Difference]) -> bool {
        let Some(field) = differences.iter().max_by_key(|difference| difference.is_drift()) else { return false };
        let asked = foldhash::quality::FixedState::default().hash_one(&child.body);
        let pause = |memo: &mut Memo| Fight::pause(&mut memo.fight, asked, &field.path, Instant::now());
        let Some(pause): Option<Duration> = self.with_memo(&child.address, pause) else { return false };

        let rival = self.rival(&child.address, &field.path).await.unwrap_or_else(|| "another writer".into());
        let message = format!("{rival} keeps changing {} of {} {}", field.path, child.kind, child.address.key);
        tracing::warn!("{message}; repairing it in {pause:.0?}");
        self.plan.metrics.fights.inc();
        self.note_unready(Error::wait(message).reason("FieldConflict").after(pause));
        true
    }

    /// Returns `None` if the object must be looked at again.
    async fn send_apply(&self, child: &Child<'_>, live: Option<&Arc<Object>>) -> Result<Option<Arc<Object>>> {
        let address = &child.address;
        let write = match (child.origin, live) {
            // What was generated stays. Only the marks of ownership are put back.
            (Origin::Once, Some(live)) => {
                let references = View::new(child.kind, live).json()["metadata"]["ownerReferences"].clone();
                let mut marks = json!({"metadata": {"ownerReferences": references}});
                self.with_owner(address, |owner| owner.claim(&mut marks, &address.key, Origin::Once));
                Write::new(Verb::Merge, marks)
            }
            _ => Write::new(Verb::Apply(self.plan.child_manager.clone()), child.body.clone()),
        };
        match self.send(address, live, write).await {
            Ok(Some(written)) => {
                if live.is_some() {
                    self.with_memo(address, |memo| memo.fight.as_mut().map(|fight| fight.repaired(Instant::now())));
                }
                Ok(Some(written.object))
            }
            Ok(None) => Ok(None),
            Err(error) if child.options.replace && error.reason == "ImmutableField" => {
                self.send(address, live, Write::delete()).await.map(|_| None)
            }
            Err(error) => {
                self.look(address, Lens::Ownership, live);
                Err(error)
            }
        }
    }

    /// The [`readiness`] of an object, on which the primary depends from now on.
    pub(crate) fn look_at_health(&self, address: &Address, kind: &Kind, object: &Arc<Object>) -> Result<()> {
        let verdict = readiness(kind, object);
        self.look(address, Lens::health(kind, verdict.is_ok()), Some(object));
        verdict
    }

    fn fields_lens(&self) -> Lens {
        Lens::Fields(self.plan.child_manager.clone())
    }

    fn standing(&self, address: &Address, object: &Object) -> Standing {
        self.with_owner(address, |owner| owner.standing(object))
    }
}

/// A wait that names the object, unless it is healthy.
pub(crate) fn readiness(kind: &Kind, object: &Object) -> Result<()> {
    let (reason, state) = match health::of(&View::new(kind, object)) {
        Health::Ready => return Ok(()),
        Health::Progressing => ("Progressing", "is not ready yet"),
        Health::Failed => ("ChildFailed", "has failed"),
    };
    Err(Error::wait(format_args!("{kind} {} {state}", object.key)).reason(reason))
}
