//! Making a child what a pass asks for, with no request if it already is.

mod desired;
pub(crate) mod fields;
mod fight;
pub(crate) mod health;
mod list;
mod managers;
mod ownership;
mod prune;
mod rewrites;

use std::{hash::BuildHasher, sync::Arc, time::Instant};

use serde_json::{Value, json};

pub use self::desired::Desired;
pub(crate) use self::{
    desired::{Options, drop_unset, normalize},
    ownership::{Owner, Standing},
};
use self::{fields::Difference, fight::Fight, health::Health};
use crate::{
    Error, Event, Result, format,
    interest::Lens,
    json::{self, Editable, Raw, map_at},
    kind::{Address, Kind},
    object::{Object, Origin, View},
    pass::{Pass, Verb, Write},
};

/// A child as it is sent.
pub(crate) struct Child<'a> {
    pub(crate) address: Address,
    pub(crate) kind: &'a Kind,
    pub(crate) body: Editable,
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
    /// The digest of the server's rewrites, where it could not be stored.
    rewrites: Option<String>,
    fight: Option<Fight>,
    /// Whether the running pass has generated this name.
    pub(crate) generated: bool,
}

impl Memo {
    /// Returns whether anything is left for the next pass.
    pub(crate) fn end_pass(&mut self, now: Instant) -> bool {
        self.generated = false;
        self.fight.take_if(|fight| fight.is_over(now));
        self.rewrites.is_some() || self.fight.is_some()
    }
}

impl Pass {
    pub(crate) async fn apply(&self, mut child: Child<'_>) -> Result<Arc<Object>> {
        normalize(&mut child.body, child.kind, false);
        self.with_owner(&child.address, |owner| owner.claim(&mut child.body, &child.address.key, child.origin));
        child.body.map_at(&["metadata"]).set(format::ANCHOR, "");
        if !child.options.take_over.is_empty() {
            child.body.map_at(&["metadata", "annotations"]).set(format::TOOK_OVER, &child.options.take_over.join(","));
        }

        // Such a child would never be pruned. Fields can be judged only once the server has filled them in.
        if !child.kind.coverage.selection.allows_labels_of(&child.body) {
            return Err(child.outside_selector());
        }
        child.body = Editable::Text(child.body.text());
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
        let mut annotated = false;
        for _ in self.attempts() {
            let stored = match self.shared.stored(address).await? {
                None => self.make(child).await?,
                Some(live) => match self.repair(child, &live).await? {
                    Some(stored) if Arc::ptr_eq(&stored, &live) => {
                        if !annotated {
                            self.skip(address);
                        }
                        return Ok(live);
                    }
                    stored => stored,
                },
            };
            let Some(stored) = stored else { continue };
            if child.origin == Origin::Once || self.record_rewrites(child, &stored, !annotated).await? {
                return Ok(stored);
            }
            annotated = true;
        }
        Err(self.contended(address))
    }

    /// Like each step below, this returns `None` if the object has moved on and must be looked at again.
    async fn make(&self, child: &Child<'_>) -> Result<Option<Arc<Object>>> {
        // The events of a child can arrive before the deletion mark of its primary. So before undoing what could be
        // the garbage collector's work, ask the server.
        let of_a_child = |lens: &Lens| matches!(lens, Lens::Fields(_) | Lens::Ownership);
        let vanished = self.shared.engine().earlier_lenses(self.id, &child.address).iter().any(of_a_child);
        if vanished {
            self.confirm_primary().await?;
        }
        self.hold_primary_for(&child.address).await?;
        self.send_apply(child, None).await
    }

    /// Returns `live` itself if it needs no write, or none yet.
    async fn repair(&self, child: &Child<'_>, live: &Arc<Object>) -> Result<Option<Arc<Object>>> {
        match self.check_standing(child, live)? {
            Standing::Ours => {}
            // It has been orphaned. With its reference back, it would go with the primary.
            Standing::Stripped if self.primary().is_deleting() => return Ok(Some(live.clone())),
            _ => self.confirm_primary().await?,
        }
        self.hold_primary_for(&child.address).await?;
        if child.origin == Origin::Once {
            return self.restore_marks(child, live).await;
        }

        let differences = self.unexplained_differences(child, live).await?;
        if differences.is_empty() || self.yields_in_fight(child, &differences).await {
            return Ok(Some(live.clone()));
        }
        let Some(live) = self.prepare_managers(child, live).await? else { return Ok(None) };
        let stored = self.send_apply(child, Some(&live)).await?;
        if stored.is_some() {
            self.memo_of(&child.address, |memo| memo.fight.as_mut().map(|fight| fight.repaired(Instant::now())));
        }
        Ok(stored)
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
        let (asked, view) = (child.body.text(), View::new(child.kind, live));
        let compare = || fields::differences(Raw(&asked), &self.plan.child_manager, false, &view);
        self.unless_agreed((&child.address, &asked, live.stamp()), compare)
    }

    /// What `create_once` generated stays. Only the marks by which it is found are put back.
    async fn restore_marks(&self, child: &Child<'_>, live: &Arc<Object>) -> Result<Option<Arc<Object>>> {
        let stored = View::new(child.kind, live).json()["metadata"].clone();
        let mut marks = json!({"metadata": {"ownerReferences": stored["ownerReferences"]}}).into();
        self.with_owner(&child.address, |owner| owner.claim(&mut marks, &child.address.key, Origin::Once));
        let mut marks = marks.to_value();
        map_at(&mut marks, &["metadata", "annotations"]).entry(format::STEP).or_insert(Value::Null);
        if live.is_outside()
            && let Some(labels) = child.body.to_value()["metadata"].get("labels")
        {
            map_at(&mut marks, &["metadata"]).insert("labels".into(), labels.clone());
        }
        let mut marked = stored.clone();
        json_patch::merge(&mut marked, &marks["metadata"]);
        if json::same(&marked, &stored) {
            return Ok(Some(live.clone()));
        }
        Ok(self.send(&child.address, Some(live), Write::new(Verb::Merge, marks)).await?.map(|written| written.object))
    }

    /// Puts off the repair of a field that another writer keeps changing back.
    async fn yields_in_fight(&self, child: &Child<'_>, differences: &[Difference]) -> bool {
        // The server's own rewrites are among the differences, and are to blame only if nothing else is.
        let drifted = differences.iter().any(Difference::is_drift);
        let fields = differences.iter().filter(|it| it.is_drift() == drifted).map(|it| it.path.clone()).collect();
        let asked = foldhash::quality::FixedState::default().hash_one(child.body.to_value());
        let pause = |memo: &mut Memo| Fight::pause(&mut memo.fight, asked, fields, Instant::now());
        let Some((pause, contested)) = self.with_memo(&child.address, pause) else { return false };

        let (rival, field) = self.rival(&child.address, &contested).await;
        let message = format!("{rival} keeps changing {field} of {} {}", child.kind, child.address.key);
        tracing::warn!("{message}; repairing it in {pause:.0?}");
        self.plan.metrics.fights.inc();
        // A pass that ends early has a reason of its own for `Ready`, and some primaries have no such condition.
        self.record(Event::warning("FieldConflict", &message));
        self.note_unready(Error::wait(message).reason("FieldConflict").after(pause));
        true
    }

    async fn send_apply(&self, child: &Child<'_>, live: Option<&Arc<Object>>) -> Result<Option<Arc<Object>>> {
        let address = &child.address;
        let write = Write::new(Verb::Apply(self.plan.child_manager.clone()), child.body.clone());
        match self.send(address, live, write).await {
            Ok(written) => Ok(written.map(|written| written.object)),
            Err(error) if child.options.replace && live.is_some() && error.reason == "ImmutableField" => {
                self.send(address, live, Write::delete()).await.map(|_| None)
            }
            Err(error) => {
                // Whoever undoes the drift that cannot be repaired, or deletes the child, ends the failure.
                self.look(address, self.fields_lens(), live);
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
