//! One run of a reconciler for one primary, with its types erased.

mod deadline;
mod farewell;
mod finalizer;
mod kept;
mod kinds;
mod lifecycle;
mod outcome;
mod pause;
mod redact;
mod retry;
mod share;
mod status;
mod write;

use std::{
    hash::{BuildHasher, Hash},
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) use self::{
    deadline::Deadline,
    outcome::Verdict,
    redact::spellings_of,
    status::StatusShape,
    write::{Verb, Write},
};
use self::{deadline::Waiting, kept::Kept, kinds::Held, status::Draft};
pub use self::{
    outcome::{Cleanup, Done},
    retry::Retry,
};
use crate::{
    Error, Result,
    apply::{Memo, Owner},
    controller::Plan,
    elector::Fence,
    engine::{ControllerId, Ending, Next, Start},
    explain::{Deed, Journal, Summary},
    external::Ledger,
    interest::{Lens, PrimaryId},
    kind::Address,
    object::Object,
    queue::Cause,
    shared::Shared,
    source::Hold,
};

/// How often one call looks again and writes again after finding that its object had moved on.
const MAX_ATTEMPTS: u32 = 12;

/// How often a primary looks again at an object that no watch shows.
const OUTSIDE_RECHECK: Duration = Duration::from_secs(15);

/// What a primary's passes hand on to one another.
#[derive(Default)]
pub(crate) struct Memory {
    children: HashMap<Address, Memo>,
    /// The sorted hashes of the comparisons in which the last pass found a child as asked.
    agreed: Box<[u64]>,
    /// The record of external resources as it was last stored.
    pub(crate) external: Option<Box<str>>,
    kinds: Vec<Held>,
    waiting: Option<Box<Waiting>>,
    /// Whether the operator's selectors took the primary in.
    served: bool,
    pub(crate) last: Option<Summary>,
    /// Why the last pass did not end ready.
    pub(crate) unready: Option<Box<Error>>,
}

pub(crate) struct Pass {
    pub(crate) shared: Arc<Shared>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) id: PrimaryId,
    pub(crate) address: Address,
    pub(crate) attempt: u32,
    /// The right under which this pass writes.
    pub(crate) fence: Fence,
    /// On the keys of sources that it has used.
    pub(crate) holds: Mutex<Vec<Hold>>,
    controller: ControllerId,
    cause: Cause,
    /// Whether the primary had left the view before this pass began.
    farewell: bool,
    state: Mutex<State>,
    pub(crate) ledger: Ledger,
    pub(crate) journal: Mutex<Journal>,
}

struct State {
    /// The primary as the reconciler is given it.
    primary: Arc<Object>,
    memory: Memory,
    status: Draft,
    kept: Kept,
    /// Takes the place of that in `memory`.
    agreed: Vec<u64>,
    /// When to look again at what cannot be watched.
    due: Option<Duration>,
    /// The gravest error that the reconciler was handed and that makes a pass incomplete, whatever it did with it.
    hindrance: Option<Error>,
    /// Applies that began and never ended, because the reconciler dropped them.
    open_applies: usize,
    /// Why the primary is not ready even if the pass completes.
    unready: Option<Error>,
    /// Whether the primary turned out to be gone or going, so that this pass has nothing more to say.
    superseded: bool,
    /// Whether it depends on an object that its kind's selector hides, of which no event will tell.
    looked_outside: bool,
    /// What the error hook answered.
    retry: Option<Retry>,
    ending: Ending,
}

impl Pass {
    pub(crate) fn new(shared: Arc<Shared>, plan: Arc<Plan>, start: Start<Memory>, fence: Fence) -> Self {
        let Start { id, object, cause, attempt, memory, farewell, controller } = start;
        let address = Address { kind: plan.primary.id, key: object.key.clone() };
        let state = State {
            status: Draft::new(object.clone()),
            primary: object,
            memory,
            kept: Kept::default(),
            agreed: Vec::new(),
            due: None,
            hindrance: None,
            open_applies: 0,
            unready: None,
            superseded: false,
            looked_outside: false,
            retry: None,
            // What holds if the pass is cancelled before it can say.
            ending: Ending { complete: false, next: Next::Retry { at_least: Duration::ZERO } },
        };
        Self {
            shared,
            plan,
            id,
            address,
            attempt,
            fence,
            holds: Mutex::default(),
            cause,
            farewell,
            controller,
            state: Mutex::new(state),
            ledger: Ledger::default(),
            journal: Mutex::new(Journal::new(controller)),
        }
    }

    pub(crate) fn primary(&self) -> Arc<Object> {
        self.state.lock().primary.clone()
    }

    /// The primary as the owner of `child`.
    pub(crate) fn with_owner<T>(&self, child: &Address, ask: impl FnOnce(&Owner<'_>) -> T) -> T {
        let same_cluster = self.shared.kind(child.kind).coverage.cluster.is_none();
        ask(&Owner {
            controller: &self.plan.name,
            kind: &self.plan.primary.kind,
            object: &self.primary(),
            same_cluster,
        })
    }

    pub(crate) fn reaches(&self, child: &Address) -> bool {
        self.with_owner(child, |owner| owner.reaches(&child.key))
    }

    pub(crate) fn look(&self, address: &Address, lens: Lens, seen: Option<&Arc<Object>>) {
        if seen.is_some_and(|seen| seen.is_outside()) {
            self.state.lock().looked_outside = true;
        }
        self.shared.engine().look(self.id, address, lens, seen);
    }

    /// Reads one object by name, which also spares it from pruning.
    pub(crate) async fn read(&self, address: &Address, lens: Lens) -> Result<Option<Arc<Object>>> {
        self.keep_as_read(address);
        let object = self.shared.current(address).await?;
        self.look(address, lens, object.as_ref());
        self.note(Deed::Read { address: address.clone(), found: object.is_some() });
        Ok(object)
    }

    /// Passes `result` on, and makes the pass incomplete if it is an error.
    pub(crate) fn needed<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            let known = &mut self.state.lock().hindrance;
            if known.as_ref().is_none_or(|known| error.meaning > known.meaning) {
                *known = Some(error.clone());
            }
        })
    }

    /// Like [`needed`](Self::needed), and the pass is also incomplete if `apply` is dropped before its end.
    pub(crate) async fn needed_to_end<T>(&self, apply: impl Future<Output = Result<T>>) -> Result<T> {
        self.state.lock().open_applies += 1;
        let result = apply.await;
        self.state.lock().open_applies -= 1;
        self.needed(result)
    }

    /// Keeps the primary from being ready. The first reason counts, unless a later one has an earlier time to look again.
    pub(crate) fn note_unready(&self, why: Error) {
        let known = &mut self.state.lock().unready;
        let due = |why: &Error| why.delay.unwrap_or(Duration::MAX);
        if known.as_ref().is_none_or(|known| due(&why) < due(known)) {
            *known = Some(why);
        }
    }

    /// Asks for another pass after `delay` at the latest, unless this one fails and is retried anyway.
    pub(crate) fn run_again_within(&self, delay: Duration) {
        let due = &mut self.state.lock().due;
        *due = Some(due.map_or(delay, |due| due.min(delay)));
    }

    pub(crate) fn with_memory<T>(&self, edit: impl FnOnce(&mut Memory) -> T) -> T {
        edit(&mut self.state.lock().memory)
    }

    pub(crate) fn with_memo<T>(&self, child: &Address, edit: impl FnOnce(&mut Memo) -> T) -> T {
        edit(self.state.lock().memory.children.entry(child.clone()).or_default())
    }

    /// [`with_memo`](Self::with_memo), if the child has one.
    pub(crate) fn memo_of<T>(&self, child: &Address, edit: impl FnOnce(&mut Memo) -> Option<T>) -> Option<T> {
        edit(self.state.lock().memory.children.get_mut(child)?)
    }

    /// What `compare` finds, which is not called if the last pass found nothing in the same `inputs`.
    pub(crate) fn unless_agreed<T>(&self, inputs: impl Hash, compare: impl FnOnce() -> Vec<T>) -> Vec<T> {
        let hash = self.shared.hasher.hash_one(inputs);
        let is_known = self.state.lock().memory.agreed.binary_search(&hash).is_ok();
        let found = if is_known { Vec::new() } else { compare() };
        self.state.lock().agreed.extend(found.is_empty().then_some(hash));
        found
    }

    /// Ends the pass unless the server says that the primary is still there and not being deleted.
    pub(crate) async fn confirm_primary(&self) -> Result<()> {
        self.shared.refresh(&self.address).await?;
        self.check_primary()
    }

    /// The same by the cache alone. A cleanup goes on for as long as its primary exists.
    pub(crate) fn check_primary(&self) -> Result<()> {
        let deleting = self.shared.engine().present(self.id).map(|present| present.is_deleting());
        if deleting == Some(self.primary().is_deleting()) { Ok(()) } else { Err(self.supersede()) }
    }

    pub(crate) fn withhold_status(&self) {
        self.state.lock().superseded = true;
    }

    fn supersede(&self) -> Error {
        self.withhold_status();
        let message = format!("{} {} has been deleted", self.plan.primary.kind, self.address.key);
        // In a farewell there is nothing to wait for.
        if self.farewell { Error::terminal(message) } else { Error::wait(message) }.reason("Deleted")
    }

    pub(crate) fn attempts(&self) -> Range<u32> {
        0..MAX_ATTEMPTS
    }

    pub(crate) fn contended(&self, address: &Address) -> Error {
        let kind = self.shared.kind(address.kind);
        Error::retry(format_args!("{kind} {} changes faster than it can be written", address.key)).reason("Conflict")
    }
}

// Here, so that no exit can leave a primary marked as running: not a panic, a timeout or a cancelled task.
impl Drop for Pass {
    fn drop(&mut self) {
        let (State { memory, ending, kept, agreed, looked_outside, .. }, now) = (self.state.get_mut(), Instant::now());
        memory
            .children
            .retain(|child, memo| memo.end_pass(now) && (!ending.complete || kept.contains(child, |_| true)));
        memory.children.shrink_to_fit();
        agreed.sort_unstable();
        memory.agreed = agreed[..].into();
        memory.kinds.retain_mut(|held| std::mem::take(&mut held.declared) || !ending.complete);
        if *looked_outside {
            ending.next = ending.next.no_later_than(OUTSIDE_RECHECK);
        }
        self.shared.engine().finish(self.id, *ending, std::mem::take(memory), now);
        self.shared.work.notify_one();
        self.shared.announce_progress();
    }
}
