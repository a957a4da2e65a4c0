//! The oracle for the wake rule: every pass has a reason, and once all is quiet no primary has a reason for another.

use super::{
    cases::{Case, Tally},
    freshness::Freshness,
    gaze::Gaze,
    server::{PassId, Server, Write},
    state::{Name, State},
};
use crate::{interest::Depth, queue::Cause};

/// One thing that a primary relies on.
#[derive(Clone, Copy, Debug)]
struct Sight {
    name: Name,
    gaze: Gaze,
    /// What the gaze showed, moved along by the pass's own writes.
    shown: Option<State>,
    /// Changes after this place in the name's history can be news.
    since: usize,
    /// Whether an earlier pass left it behind.
    inherited: bool,
}

/// What the latest pass of one primary saw and did.
#[derive(Default)]
pub(super) struct Record {
    pub(super) pass: PassId,
    pub(super) uid: u32,
    pub(super) running: bool,
    /// Whether it failed, or asked for another pass.
    pub(super) timed: bool,
    /// Whether the wake rule promises another pass whatever the view.
    owed: bool,
    /// Whether it could not know that no other pass is needed: after a restore, or with writes in no known order.
    pub(super) unsure: bool,
    sights: Vec<Sight>,
    /// The sights of earlier passes, as the view had them when this one started.
    earlier: Vec<Sight>,
    /// The objects that it wrote and got an answer for.
    written: Vec<Name>,
    /// The revisions that it made and got an answer for.
    own: Vec<(Name, usize)>,
}

impl Record {
    /// The record for the next pass of the same primary, which must have a reason to run.
    pub(super) fn next(&self, cause: &Cause, server: &Server, view: &Freshness, tally: &mut Tally) -> Self {
        match cause {
            Cause::Retry | Cause::Schedule => assert!(self.timed, "wasted pass: pass {} set no timer", self.pass),
            Cause::Start | Cause::Change(_) => self.check_wake(server, tally),
        }
        let rebased = |&Sight { name, gaze, .. }: &Sight| Sight {
            name,
            gaze,
            shown: gaze.shows(name, view.view(name)),
            since: view.place(name),
            inherited: true,
        };
        Self { earlier: self.sights.iter().map(rebased).collect(), ..Self::default() }
    }

    fn check_wake(&self, server: &Server, tally: &mut Tally) {
        match self.sights.iter().find_map(|sight| Some((sight, self.news(server, sight)?))) {
            Some((sight, place)) => {
                tally.reach(if sight.gaze.is_at_set() { Case::WokenBySet } else { Case::WokenByObject });
                tally.reach_if(sight.inherited, Case::WokenByEarlierInterest);
                tally.reach_if(server.history(sight.name)[place].author.is_some(), Case::WokenByAnotherPass);
            }
            None if self.owed => {}
            None if self.unsure => tally.reach(Case::WokenToBeSafe),
            None => panic!("wasted pass: all is as pass {} saw it", self.pass),
        }
    }

    /// The place of a change that `sight` can see, and that the pass neither saw nor knowingly made.
    fn news(&self, server: &Server, &Sight { name, gaze, since, .. }: &Sight) -> Option<usize> {
        let shown = |place: usize| gaze.shows(name, server.history(name)[place].state);
        (since + 1..=server.latest(name)).find(|&at| shown(at - 1) != shown(at) && !self.own.contains(&(name, at)))
    }

    pub(super) fn start_over(&mut self) {
        self.sights.clear();
        self.written.clear();
    }

    pub(super) fn saw(&mut self, name: Name, gaze: Gaze, state: Option<State>, since: usize, tally: &mut Tally) {
        let shown = gaze.shows(name, state);
        let contradicted = |sight: &Sight| (sight.name, sight.gaze) == (name, gaze) && sight.shown != shown;
        tally.reach_if(self.sights.iter().any(contradicted), Case::ReadTwiceAndDiffered);
        self.sights.push(Sight { name, gaze, shown, since, inherited: false });
    }

    /// The pass has the answer to `write`, which left its object at `place`.
    pub(super) fn wrote(&mut self, server: &Server, write: Write, place: usize, tally: &mut Tally) {
        let (Write { name, before, .. }, history) = (write, server.history(write.name));
        let after = history[place].state;
        self.written.push(name);
        if history[place].author == Some(self.pass) && before != after {
            self.own.push((name, place));
        }
        // Two writes of one pass to one object at once: their answers do not tell which came first.
        let overlaps =
            |at: usize| history[at].author == Some(self.pass) && (at > place || !self.own.contains(&(name, at)));
        self.unsure |= (0..history.len()).any(overlaps);

        for sight in self.sights.iter_mut().filter(|sight| sight.name == name) {
            let (was, is) = (sight.gaze.shows(name, before), sight.gaze.shows(name, after));
            // A look that ran alongside the write is not known to be the later of the two.
            sight.since = sight.since.min(place);
            if sight.shown != was {
                tally.reach_if(sight.shown != is, Case::WroteOverUnseenChange);
                continue;
            }
            sight.shown = is;
            tally.reach_if(was != is, Case::OwnWriteMovedLook);
            tally.reach_if(sight.gaze.is_at_set() && was.is_some() != is.is_some(), Case::OwnWriteChangedMembership);
            if matches!(sight.gaze, Gaze::Member(_, Depth::Mapped)) && before.is_some() && was.is_none() && is.is_some()
            {
                tally.reach(Case::OwnWriteNewlyMapped);
                self.owed = true;
            }
        }
    }

    /// A pass that ends early keeps the sights of earlier ones on whatever it did not get to.
    pub(super) fn finish(&mut self, complete: bool, view: &Freshness) {
        self.running = false;
        let mut earlier = std::mem::take(&mut self.earlier);
        earlier.retain_mut(|old| {
            let by_name = |sight: &Sight| sight.name == old.name && !sight.gaze.is_at_set();
            let visited = self.written.contains(&old.name) || self.sights.iter().any(by_name);
            if visited {
                old.shown = old.gaze.shows(old.name, view.view(old.name));
            }
            let revisited = if old.gaze.is_at_set() { self.sights.iter().any(|s| s.gaze == old.gaze) } else { visited };
            !complete && !revisited
        });
        self.sights.extend(earlier);
    }

    pub(super) fn check_at_rest(&self, server: &Server, page: State, tally: &mut Tally) {
        let pass = self.pass;
        assert_eq!(self.uid, page.uid, "lost change: no pass has seen the primary {page:?}");
        assert!(!self.owed && !self.timed, "lost change: nothing followed pass {pass}");
        for &Sight { name, gaze, shown, since, .. } in &self.sights {
            let present = gaze.shows(name, server.present(name).state);
            assert_eq!(shown, present, "lost change: pass {pass} relies on {gaze:?} of {name:?}");
            let unread = server.latest(name) > since && server.present(name).author.is_none();
            tally.reach_if(unread && !gaze.is_at_set(), Case::SleptThroughUnreadChange);
        }
        tally.reach_if(!self.own.is_empty(), Case::SleptThroughOwnWrite);
    }
}
