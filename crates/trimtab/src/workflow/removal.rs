//! Taking steps down, leaves first.

use std::mem;

use foldhash::{HashMap, HashSet};
use futures::future::join_all;

use super::{Outcome, Workflow, attempt, mark, nothing};
use crate::{Cleanup, Error, Result, format, kind::Address, pass::Pass};

#[derive(Clone, Copy)]
pub(super) enum Removal {
    /// The primary stays. `all_ran` says whether every wanted step has had its say on what should exist.
    Unwanted { all_ran: bool },
    /// The primary is going.
    Everything,
}

struct Child {
    address: Address,
    can_hold_data: bool,
}

impl Workflow<'_> {
    /// `doomed` must hold all that follow its members.
    pub(super) async fn remove(&mut self, doomed: &[bool], removal: Removal, outcomes: &mut [Outcome]) {
        if !doomed.contains(&true) {
            return;
        }
        let pass = self.pass;
        let mut children = children_by_step(pass).await;
        let marks = self.nodes.iter().zip(doomed).filter(|(_, doomed)| **doomed).map(|(node, _)| mark::of(&node.name));
        let going: HashSet<_> = marks.collect();
        let remove = |index: usize| {
            let node = &mut self.nodes[index];
            let undo = mem::replace(&mut node.undo, nothing(Cleanup::Done));
            let undo = attempt(pass, &node.name, if node.active { undo } else { nothing(Cleanup::Done) });
            let own = children.as_mut().map(|all| all.remove(&mark::of(&node.name))).map_err(|error| error.clone());
            remove_step(pass, undo, own.map(Option::unwrap_or_default), removal, &going)
        };
        let results = self.graph.backwards(doomed).walk(remove, |result| matches!(result, Ok(None))).await;
        for (index, result) in results {
            outcomes[index] = match result {
                Ok(None) if self.nodes[index].active => Outcome::Removed,
                Ok(None) => Outcome::Inactive,
                Ok(Some(why)) => Outcome::Removing(why),
                Err(error) => Outcome::stopped_by(error),
            };
        }
    }
}

/// Returns why the step has not gone yet, if it has not.
async fn remove_step(
    pass: &Pass,
    undo: impl Future<Output = Result<Cleanup>>,
    children: Result<Vec<Child>>,
    removal: Removal,
    going: &HashSet<String>,
) -> Result<Option<Error>> {
    let children = children?;
    let pending = Error::wait("is still being undone").reason("Removing");
    match undo.await? {
        Cleanup::Done => {}
        Cleanup::Pending => return Ok(Some(pending)),
        Cleanup::PendingFor(delay) => return Ok(Some(pending.after(delay))),
    }
    let left = join_all(children.iter().map(|child| remove_child(pass, child, removal, going))).await;
    Ok(left.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().next())
}

/// `going` holds the marks of the steps that are being removed.
async fn remove_child(pass: &Pass, child: &Child, removal: Removal, going: &HashSet<String>) -> Result<Option<Error>> {
    let Child { address: child, can_hold_data } = child;
    let stays = |reader: &str| mark::owner(reader).is_none_or(|step| !going.contains(step));
    let kind = pass.shared.kind(child.kind);
    let pending = |why| Some(Error::wait(format_args!("{kind} {} {why}", child.key)).reason("Removing"));
    Ok(match removal {
        Removal::Unwanted { .. } if pass.is_kept(child, stays) => None,
        // The child may have moved to a step that has not got as far as applying it.
        Removal::Unwanted { all_ran: false } if *can_hold_data => {
            pending("can hold data, and stays until every wanted step is done")
        }
        _ if pass.remove(child).await? == Cleanup::Done => None,
        _ => pending("has not gone yet"),
    })
}

async fn children_by_step(pass: &Pass) -> Result<HashMap<String, Vec<Child>>> {
    let mut by_step = HashMap::<_, Vec<_>>::default();
    for declared in pass.kinds().into_iter().filter(|declared| declared.children.is_some()) {
        pass.trust_children(declared).await?;
        for (key, child) in pass.children(declared) {
            if let Some(step) = child.annotation(format::STEP).as_deref().and_then(mark::owner) {
                let (address, can_hold_data) =
                    (Address { kind: declared.id, key }, child.can_hold_data(&declared.kind));
                by_step.entry(step.to_owned()).or_default().push(Child { address, can_hold_data });
            }
        }
    }
    Ok(by_step)
}
